"""Read a header or a short text. The Hub's library connects, logs in, waits and tries again."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, TypeVar

from huggingface_hub import errors, is_offline_mode
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    get_session,
    http_stream_backoff,
    httpx,
    parse_ratelimit_headers,
)

from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.files import decode
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.gguf_model import Shard
from simulator.units import MIB

CLIENT = "moesim"  # starts the user agent
TIMEOUT = httpx.Timeout(20, connect=5)
_Read = TypeVar("_Read")
_MOST_TEXT_MIB = 8
_ATTEMPTS = 3
_LONGEST_WAIT_SECONDS = 30
_DROPS = (httpx.ReadError, httpx.ReadTimeout, httpx.RemoteProtocolError)
_REFUSALS = {
    401: "is gated or private: on the Hub, accept its terms and set HF_TOKEN; elsewhere, put the "
    "right user:password@ in the address",
    403: "is gated or forbidden: accept its terms on the Hub, and set HF_TOKEN",
    404: "was not found",
}


class Unreachable(Exception):
    """The network failed, as opposed to the server saying no."""


def read_remote_shard(url: str, is_hub: bool) -> Shard:
    return _with_retries(_RemoteFile.shard, url, is_hub)


def read_remote_text(url: str, is_hub: bool) -> str:
    return _with_retries(_RemoteFile.text, url, is_hub)


def _with_retries(read: Callable[["_RemoteFile"], _Read], url: str, is_hub: bool) -> _Read:
    """The library starts a request again, but not an answer that drops halfway."""
    name = without_secrets(url)
    with reaching(name):
        for _ in range(_ATTEMPTS):
            try:
                return read(_RemoteFile(url, name, is_hub))
            except _DROPS:
                continue
    raise Unreachable("the connection dropped")


@contextmanager
def reaching(name: str) -> Iterator[None]:
    """Limit the library's waits, and turn its errors into ours."""
    try:
        hooks = get_session().event_hooks["response"]
    except (ImportError, ValueError, OSError) as error:
        problem = without_secrets(str(error))
        raise Unreachable(f"the proxy or certificate settings cannot be used: {problem}") from None
    if _refuse_long_wait not in hooks:
        hooks.append(_refuse_long_wait)
    try:
        yield
    except errors.OfflineModeIsEnabled:
        raise Unreachable("HF_HUB_OFFLINE is set") from None
    except (errors.HfHubHTTPError, httpx.HTTPStatusError) as error:
        raise _failure(error.response, name) from None
    except httpx.TransportError:
        raise Unreachable("offline, or no connection") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise InputError(f"cannot fetch {name}: {type(error).__name__}") from None


def _failure(response: httpx.Response, name: str) -> Exception:
    status = response.status_code
    if seconds := _wait_asked_for(response):
        return Unreachable(f"the server asks to try again in {seconds} seconds")
    if status >= 500 or status == 429:
        return Unreachable(f"the server answered HTTP {status}")
    return InputError(f"{name} {_REFUSALS.get(status, 'was refused')} (HTTP {status})")


def _wait_asked_for(response: httpx.Response) -> int:
    limit = parse_ratelimit_headers(response.headers)
    if response.status_code == 429 and limit and limit.remaining == 0:
        return limit.reset_in_seconds
    seconds = response.headers.get("Retry-After", "").strip()
    return int(seconds) if response.is_error and seconds.isdecimal() else 0


def _refuse_long_wait(response: httpx.Response) -> None:
    """The library would sit through any wait. Other users of its session are left alone."""
    is_ours = response.request.headers.get("User-Agent", "").startswith(CLIENT)
    if is_ours and _wait_asked_for(response) > _LONGEST_WAIT_SECONDS:
        response.raise_for_status()


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), None
    return True


# The library says when it tries again, and gives the whole address.
logging.getLogger(http_stream_backoff.__module__).addFilter(_hide_secrets)


class _RemoteFile:
    def __init__(self, url: str, name: str, is_hub: bool):
        self.url, self.name, self.is_hub, self.size = url, name, is_hub, 0

    def shard(self) -> Shard:
        with closing(self._chunks()) as chunks:
            header = read_header(lambda _offset, _length: next(chunks, b""), self.name)
        return Shard(header, self.size)

    def text(self) -> str:
        content = bytearray()
        with closing(self._chunks()) as chunks:
            for chunk in chunks:
                content += chunk
                if len(content) > _MOST_TEXT_MIB * MIB:
                    raise InputError(f"{self.name} is over the limit of {_MOST_TEXT_MIB} MiB")
        return decode(bytes(content), self.name)

    def _chunks(self) -> Generator[bytes, None, None]:
        """Ask for growing ranges. A server that ignores them is read as one stream."""
        offset = 0
        while not self.size or offset < self.size:
            length = min(max(offset, MIB), 4 * MIB)
            with self._get(f"bytes={offset}-{offset + length - 1}") as response:
                if response.status_code == 416:  # the file has ended
                    return
                response.raise_for_status()
                is_whole = response.status_code != 206
                span, _, total = response.headers.get("Content-Range", "").partition("/")
                if is_whole:
                    span, total = "bytes 0-", response.headers.get("Content-Length", "")
                if span and not span.startswith(f"bytes {offset}-"):
                    raise InputError(f"{self.name} answered with the wrong range of bytes")
                self.size = int(total) if total.isdecimal() else 0
                yield from response.iter_bytes(2**16)
                if is_whole or not response.num_bytes_downloaded:
                    return
                offset += response.num_bytes_downloaded

    def _get(self, wanted: str) -> AbstractContextManager[httpx.Response]:
        # The token goes to the Hub alone.
        headers = build_hf_headers(token=None if self.is_hub else False, library_name=CLIENT)
        headers |= {"Range": wanted, "Accept-Encoding": "identity"}
        options: dict[str, Any] = {"headers": headers, "timeout": TIMEOUT, "follow_redirects": True}
        if is_offline_mode() and not self.is_hub:  # which would close other servers too
            return httpx.stream("GET", self.url, **options)
        return http_stream_backoff(
            "GET", self.url, max_retries=_ATTEMPTS - 1, retry_on_exceptions=(), **options
        )
