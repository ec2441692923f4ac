"""Every request must have a known host name and the page's own origin, and be small enough."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from simulator.units import MIB

MOST_BYTES = MIB // 2
_MOST_BYTES_BY_PATH = {  # JSON and Base64 make a file longer.
    "/api/diagnose": 6 * MIB,
    "/api/text": 3 * MIB,
    "/api/header": 24 * MIB,
    "/api/trace": 24 * MIB,
    "/api/config": 3 * MIB,
}
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
_HEADERS = [
    (b"content-security-policy", f"{_POLICY}; base-uri 'none'; frame-ancestors 'none'".encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _name_in(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""


class Guard:
    def __init__(self, app: ASGIApp, names: Collection[str], is_public: bool):
        self.app, self.names, self.is_public = app, {name.lower() for name in names}, is_public

    def _knows(self, name: str) -> bool:
        """Only a name can be pointed at this server by another site, so any number will do."""
        is_number = not name.strip("0123456789.") or ":" in name
        is_public_number = self.is_public and is_number and name != ""
        return is_loopback(name) or name in self.names or is_public_number

    def _refusal(self, scope: Scope, most_bytes: int) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host, origin, length = (headers.get(n, "") for n in ("host", "origin", "content-length"))
        if not self._knows(_name_in(f"//{host}")):
            return 400, "the Host header names another server; --allow-host adds a name"
        is_own = origin.partition("://")[2] == host or _name_in(origin) in self.names
        if origin and not is_own:
            return 403, "requests from other sites' pages are refused"
        if length.isdecimal() and int(length) > most_bytes:
            return _too_large(most_bytes)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        most_bytes = _MOST_BYTES_BY_PATH.get(scope["path"], MOST_BYTES)
        refusal, body, is_open = self._refusal(scope, most_bytes), bytearray(), True
        while is_open and not refusal:
            message = await receive()
            body += message.get("body", b"")
            is_open = message.get("more_body", False)
            refusal = _too_large(most_bytes) if len(body) > most_bytes else None
        if refusal:
            status, reason = refusal
            return await JSONResponse({"error": reason}, status)(scope, receive, with_headers)
        waiting = [{"type": "http.request", "body": bytes(body)}]

        async def replayed() -> Message:
            return waiting.pop() if waiting else await receive()

        # Every body is JSON, also from a client such as curl that calls it a form.
        others = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        await self.app(scope, replayed, with_headers)


def _too_large(most_bytes: int) -> tuple[int, str]:
    return 413, f"the request is over the limit of {most_bytes // 1024:,} KiB"
