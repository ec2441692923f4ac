"""Tell what kind of routing a source is, and give it to a model."""

import re
from collections.abc import Hashable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from simulator.domain import quantities
from simulator.domain.derived import routed
from simulator.domain.model import Model
from simulator.domain.model_notes import StatedSkew
from simulator.domain.notes import Note
from simulator.domain.routing import Analytical, Routing
from simulator.domain.sandbox import current_sandbox
from simulator.domain.store import cached
from simulator.errors import InputError
from simulator.readers.files import MAX_TEXT_BYTES, PathLike, decode, reason

MAX_SKEW = 10
_STATED = re.compile(r"\s*(?:(uniform)\s*|zipf\s*(?:[:=](.*))?)", re.IGNORECASE)
_SOURCES = "a trace (.npz or .npy), an imatrix file, a CSV of counts, uniform, or zipf:S"


def is_routing_file(source: PathLike) -> bool:
    return not _STATED.fullmatch(str(source))


def with_routing(model: Model, source: PathLike) -> Model:
    """Give the model `uniform`, `zipf:S`, or the routing in a file."""
    if stated := _STATED.fullmatch(str(source)):
        return with_skew(model, 0 if stated[1] else _exponent(stated[2] or ""))
    require_experts(model)
    if current_sandbox():
        raise InputError("this server opens no file by its path; routing can be uniform or zipf:S")
    path = Path(source).expanduser()
    try:
        status = path.stat()
        version = path.resolve(), status.st_size, status.st_mtime_ns
        routing, doubts = _read(model, path, version)
    except OSError as error:
        raise InputError(f"cannot read {source}: {reason(error)}. Routing is {_SOURCES}") from None
    return routed(model, routing, str(source), doubts)


@cached
def with_routing_in(model: Model, name: str, content: bytes) -> Model:
    """Give the model the routing in a file's bytes."""
    require_experts(model)
    routing, doubts = _from_file(model, Path(name), BytesIO(content))
    return routed(model, routing, name, doubts)


def with_skew(model: Model, skew: float) -> Model:
    require_experts(model)
    if not 0 <= skew <= MAX_SKEW:
        raise InputError(f"Zipf's exponent is {skew:g}; it goes from 0 (uniform) to {MAX_SKEW}")
    source = f"zipf:{skew:g}" if skew else "uniform"
    return routed(model, Analytical(skew, note=StatedSkew(skew)), source)


def require_experts(model: Model) -> None:
    if not model.n_experts or not model.moe_blocks:
        raise InputError(f"{model.name} is a dense model: it has no experts to route to")


def _exponent(text: str) -> float:
    try:
        return quantities.number(text)
    except InputError as error:
        raise InputError(f"zipf needs an exponent, as in zipf:0.8: {error}") from None


@cached
def _read(model: Model, path: Path, _version: Hashable) -> tuple[Routing, list[Note]]:
    with path.open("rb") as file:
        return _from_file(model, path, file)


def _from_file(model: Model, path: Path, file: BinaryIO) -> tuple[Routing, list[Note]]:
    """The first bytes decide, since llama.cpp writes GGUF under any suffix."""
    # Most predictions have no such file, and need not import its readers.
    from simulator.readers.routing import counts, traces

    start = file.read(256)
    file.seek(0)
    if start.startswith(b"GGUF"):
        return counts.from_imatrix(model, path, file)
    if path.suffix.lower() in (".pt", ".pth", ".pkl") or re.match(rb"\x80[\x02-\x05]", start):
        raise InputError(
            f"{path} is a pickle, which could run code and is never opened; "
            "save its array with numpy.savez, or its counts as CSV"
        )
    if start.startswith((b"PK", b"\x93NUMPY")):
        return traces.from_arrays(model, path, file)
    if re.match(rb"(?s).{4}.\0\0\0(blk\.|output|token_embd)", start):
        raise InputError(
            f"{path} is an imatrix in the old .dat format, which does not keep the experts' "
            "counts, even if converted. Run llama.cpp's llama-imatrix again, with -o imatrix.gguf"
        )
    text = decode(file.read(MAX_TEXT_BYTES + 1), str(path))
    if traces.MOE_TRACE_ROW.match(text):
        return traces.from_moe_trace(model, path, text)
    return counts.from_table(model, path, text)
