"""Read a GGUF header: metadata and the tensor list, never the vocabulary or the weights."""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from simulator.domain.tensors import MAX_NAME_LENGTH
from simulator.errors import InputError
from simulator.units import MIB

MAX_HEADER_BYTES = 128 * MIB
MAX_KEYS = 100_000
MAX_TENSORS = 100_000
MAX_ARRAY_LENGTH = 10_000_000
MAX_TENSOR_VALUES = 2**42
_KEPT_ARRAY_LENGTH = 4096  # longer arrays belong to the tokeniser
_KEPT_VALUES = 1_000_000
# The struct module's code for each of GGUF's value types.
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9

# Given an offset and a length, it returns about so many bytes, and none where the file ends.
# Each call starts where the last one ended.
Fetch = Callable[[int, int], bytes]


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type_id: int
    offset: int


class Header(NamedTuple):
    metadata: dict[str, Any]  # a skipped array stands as its length
    tensors: list[TensorInfo]
    data_start: int


def read_header(fetch: Fetch, origin: str) -> Header:
    return _Reader(fetch, origin).header()


class _Reader:
    def __init__(self, fetch: Fetch, origin: str):
        self._fetch = fetch
        self._origin = origin
        self._buffer = bytearray(fetch(0, MIB))
        self._position = 0
        self._order = "<"
        self._kept_values = 0

    def header(self) -> Header:
        if self._buffer[:4] != b"GGUF":
            raise InputError(f"{self._origin} {_what_it_is(bytes(self._buffer[:512]))}")
        self._position = 4
        version = self._scalar("I")
        if version in (2 << 24, 3 << 24):
            self._order = ">"
        elif version not in (2, 3):
            raise InputError(f"{self._origin} is GGUF version {version}; moesim reads 2 and 3")
        n_tensors = self._length("tensor count", MAX_TENSORS)
        n_keys = self._length("metadata count", MAX_KEYS)
        metadata = {self._string(): self._value(self._scalar("I")) for _ in range(n_keys)}
        tensors = [self._tensor() for _ in range(n_tensors)]
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or not 1 <= alignment <= MIB:
            raise self._damaged(f"general.alignment is {str(alignment)[:40]}")
        return Header(metadata, tensors, math.ceil(self._position / alignment) * alignment)

    def _damaged(self, what: str) -> InputError:
        return InputError(f"{self._origin} has a damaged GGUF header: {what}")

    def _require(self, end: int) -> None:
        if end > MAX_HEADER_BYTES:
            raise self._damaged(f"its length is over the limit of {MAX_HEADER_BYTES // MIB} MiB")
        while (have := len(self._buffer)) < end:
            more = self._fetch(have, max(end - have, min(have, 4 * MIB)))
            if not more:
                raise InputError(
                    f"{self._origin} is cut short: it ends inside its header, at byte {have}"
                )
            self._buffer += more

    def _advance(self, size: int) -> int:
        start = self._position
        self._position += size
        self._require(self._position)
        return start

    def _scalar(self, code: str) -> Any:
        start = self._advance(struct.calcsize(code))
        return struct.unpack_from(self._order + code, self._buffer, start)[0]

    def _length(self, what: str, limit: int) -> int:
        length: int = self._scalar("Q")
        if length > limit:
            raise self._damaged(f"{what} {length} is over the limit of {limit}")
        return length

    def _string(self) -> str:
        start = self._advance(self._length("string length", MAX_HEADER_BYTES))
        return self._buffer[start : min(self._position, start + 1024)].decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind == _ARRAY:
            return self._array()
        return self._scalar(self._code(kind))

    def _code(self, kind: int) -> str:
        if kind not in _SCALARS:
            raise self._damaged(f"value type {kind} is not one that llama.cpp reads")
        return _SCALARS[kind]

    def _array(self) -> list[Any] | int:
        kind = self._scalar("I")
        length = self._length("array length", MAX_ARRAY_LENGTH)
        if kind == _STRING:
            self._skip_strings(length)
            return length
        layout = f"{self._order}{length}{self._code(kind)}"
        start = self._advance(struct.calcsize(layout))
        if length > _KEPT_ARRAY_LENGTH:
            return length
        self._kept_values += length
        if self._kept_values > _KEPT_VALUES:
            raise self._damaged(f"its metadata holds over {_KEPT_VALUES} values")
        return list(struct.unpack_from(layout, self._buffer, start))

    def _skip_strings(self, length: int) -> None:
        # The one hot loop: a vocabulary and its merges are half a million strings.
        unpack = struct.Struct(self._order + "Q").unpack_from
        buffer, position = self._buffer, self._position
        last_start = len(buffer) - 8
        for _ in range(length):
            if position > last_start:
                self._require(position + 8)
                last_start = len(buffer) - 8
            position += 8 + unpack(buffer, position)[0]
        self._advance(position - self._position)

    def _tensor(self) -> TensorInfo:
        name = self._string()
        rank = self._scalar("I")
        if len(name) > MAX_NAME_LENGTH:
            raise self._damaged(
                f"tensor {name[:60]!r} has a name of over {MAX_NAME_LENGTH} letters"
            )
        if rank > 4:
            raise self._damaged(f"tensor {name[:60]!r} has {rank} dimensions")
        shape = tuple(self._scalar("Q") for _ in range(rank)) or (1,)
        if not 0 < math.prod(shape) <= MAX_TENSOR_VALUES:
            raise self._damaged(f"tensor {name[:60]!r} has the impossible shape {shape}")
        return TensorInfo(name, shape, self._scalar("I"), self._scalar("Q"))


def _what_it_is(start: bytes) -> str:
    """Name the usual things that get mistaken for a GGUF file."""
    if not start:
        return "is empty"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model: run `git lfs pull`"
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        return "is an HTML web page, not a GGUF file: use the download link, not the page's"
    if start[8:9] == b"{" and start[5:8] == b"\0\0\0":
        return "is a safetensors file: give the config.json beside it, or a GGUF file"
    if b"GGUF".startswith(start):
        return "is cut short: it ends inside its header"
    return "is not a GGUF file: it does not start with the bytes 'GGUF'"
