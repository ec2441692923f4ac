"""Keep the latest traces in memory, so that a slider need not send one with every move.

A worker that lacks one says so, and the page sends it again.
"""

from hashlib import sha256

from simulator.errors import InputError
from simulator.presentation.web.reading import MissingError
from simulator.presentation.web.schema import MOST_TRACE_BYTES, Dropped
from simulator.units import MIB

_MOST_KEPT = 8
_kept: dict[str, bytes] = {}


def keep(dropped: Dropped) -> str:
    if len(dropped.content) > MOST_TRACE_BYTES:
        raise InputError(f"{dropped.name} is over the limit of {MOST_TRACE_BYTES // MIB} MiB")
    digest = sha256(dropped.content).hexdigest()[:32]
    _kept[digest] = dropped.content
    for old in list(_kept)[:-_MOST_KEPT]:
        _kept.pop(old, None)
    return digest


def kept(digest: str, name: str) -> bytes:
    content = _kept.get(digest)
    if content is None:
        raise MissingError("trace", f"a link does not hold {name}; drop it here again")
    return content
