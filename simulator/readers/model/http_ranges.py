"""Read the start of a remote file by range requests."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime

import requests

from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.gguf_model import Shard

_TIMEOUT_SECONDS = (5, 20)
ATTEMPTS = 3
_LONGEST_WAIT_SECONDS = 30
_CHUNK_BYTES = 2**16
_REFUSALS = {
    401: "is gated or private: on the Hub, accept its terms and set HF_TOKEN; elsewhere, put the "
    "right user:password@ in the address",
    403: "is gated or forbidden: accept its terms on the Hub, and set HF_TOKEN",
    404: "was not found",
}


class Unreachable(Exception):
    """The network failed, as opposed to the server saying no."""


class Throttled(Unreachable):
    """Trying again soon would not help."""


def wait_as_told(headers: Mapping[str, str]) -> None:
    """Sleep for Retry-After, in seconds or as a date, unless that is too long to sit through."""
    reset = re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))  # the Hub's way to say it
    text = headers.get("Retry-After", reset[1] if reset else "").strip()
    try:
        seconds = (
            float(text)
            if text.isdecimal()
            else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except ValueError:
        return
    if seconds > _LONGEST_WAIT_SECONDS:
        raise Throttled(f"the server asks to try again in {seconds:.0f} seconds")
    time.sleep(max(seconds, 0))


def check_reachable(url: str) -> None:
    """Any answer will do."""
    try:
        requests.head(url, timeout=_TIMEOUT_SECONDS)
    except (requests.RequestException, ValueError):
        raise Unreachable("offline, or the Hub is down") from None


@contextmanager
def _opened(url: str, headers: Mapping[str, str]) -> Iterator["_RemoteFile"]:
    with requests.Session() as session, closing(_RemoteFile(session, url)) as file:
        session.headers.update({**headers, "Accept-Encoding": "identity"})
        yield file


def read_remote_shard(url: str, headers: Mapping[str, str]) -> Shard:
    with _opened(url, headers) as file:
        return Shard(read_header(file.fetch, file.name), file.size)


def remote_size(url: str, headers: Mapping[str, str]) -> int:
    with _opened(url, headers) as file:
        file.fetch(0, 1)
        return file.size


class _RemoteFile:
    """Reads run forwards only, so a server that ignores ranges can be read as one stream."""

    def __init__(self, session: requests.Session, url: str):
        self.session, self.url, self.size = session, url, 0
        self.name = without_secrets(url)
        self._response: requests.Response | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._position = 0  # of the next chunk
        self._is_stream = False

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response, self._is_stream = None, False

    def fetch(self, offset: int, length: int) -> bytes:
        if self.size and offset >= self.size:
            return b""
        for _ in range(ATTEMPTS):
            try:
                if not self._is_stream:
                    self._open(offset, length)
                return self._read(offset, length)
            except Throttled:
                raise
            except (
                requests.ConnectionError,
                requests.Timeout,
                requests.exceptions.ChunkedEncodingError,
                Unreachable,
            ) as error:
                was_open = self._response is not None
                problem = (
                    str(error)
                    if isinstance(error, Unreachable)
                    else "the connection dropped"
                    if was_open
                    else "offline, or no connection"
                )
                self.close()
            except (requests.RequestException, ValueError) as error:
                if isinstance(error, InputError):
                    raise
                raise InputError(f"cannot fetch {self.name}: {type(error).__name__}") from None
        raise Unreachable(problem)

    def _open(self, offset: int, length: int) -> None:
        self.close()
        wanted = {"Range": f"bytes={offset}-{offset + length - 1}"}
        self._response = response = self.session.get(
            self.url, headers=wanted, stream=True, timeout=_TIMEOUT_SECONDS
        )
        status = response.status_code
        if status >= 500 or status == 429:
            wait_as_told(response.headers)
            raise Unreachable(f"the server answered HTTP {status}")
        if status not in (200, 206, 416):
            raise InputError(f"{self.name} {_REFUSALS.get(status, 'was refused')} (HTTP {status})")
        part = re.match(r"bytes (\d+)-\d+/(\d+)?", response.headers.get("Content-Range", ""))
        self._position = int(part[1]) if part else offset if status == 206 else 0
        if self._position > offset:
            raise InputError(f"{self.name} answered with the wrong range of bytes")
        self._is_stream = status == 200
        self.size = int(
            (part and part[2])
            or (self._is_stream and response.headers.get("Content-Length"))
            or self.size
        )
        self._chunks = iter(()) if status == 416 else response.iter_content(_CHUNK_BYTES)

    def _read(self, offset: int, length: int) -> bytes:
        """At least `length` bytes unless the file ends, and perhaps a little more."""
        data = bytearray()
        for chunk in self._chunks:
            data += chunk[max(offset - self._position, 0) :]
            self._position += len(chunk)
            if len(data) >= length:
                break
        return bytes(data)
