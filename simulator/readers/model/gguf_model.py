"""Turn the headers of a file or of its shards into a Model."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from simulator.domain import ggml_types
from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.domain.model_notes import UnknownTensorTypes
from simulator.domain.notes import Note
from simulator.domain.tensors import Tensor
from simulator.errors import InputError
from simulator.readers.model.gguf_header import Header, TensorInfo
from simulator.readers.model.labels import label_in
from simulator.readers.model.routing import routing_of

MAX_SHARDS = 5000
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf.*)", re.IGNORECASE | re.DOTALL)


class Shard(NamedTuple):
    header: Header
    file_bytes: int


def shard_names(name: str) -> list[str]:
    """List all shards of a split file, given the name of any one."""
    match = _SHARD.fullmatch(name)
    if not match:
        return [name]
    stem, _, total, ending = match.groups()
    if not 1 <= int(total) <= MAX_SHARDS:
        raise InputError(f"{name} claims {int(total)} shards; the limit is {MAX_SHARDS}")
    return [f"{stem}-{number:05}-of-{total}{ending}" for number in range(1, int(total) + 1)]


def model_from_shards(shards: Sequence[Shard], file_name: str, location: str) -> Model:
    values = shards[0].header.metadata
    expected = values.get("split.count", 1)
    if isinstance(expected, int) and expected > len(shards):
        raise InputError(
            f"{file_name} is one of {expected} shards and the others are missing; "
            "they must keep their names, which end in -0000N-of-0000M.gguf"
        )
    architecture = values.get("general.architecture")
    if not isinstance(architecture, str):
        raise InputError(f"{file_name} has no general.architecture, so it is not a model")
    if architecture == "clip":
        raise InputError(f"{file_name} is a vision projector; give the language model beside it")
    tensors = _sized_tensors(shards, file_name)
    prefix = f"{architecture}."
    metadata = Metadata(
        {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}
    )
    embedding = next((t for t in tensors if t.name == "token_embd.weight"), None)
    name = re.sub(r"(-\d{5}-of-\d{5})?\.gguf.*$", "", file_name, flags=re.IGNORECASE)
    if name.startswith("sha256"):
        name = str(values.get("general.name", architecture))
    model = Model(
        name=name,
        quant=label_in(name) or _commonest_type(tensors),
        architecture=architecture,
        metadata=metadata,
        vocab_size=embedding.shape[-1] if embedding else metadata.largest("vocab_size"),
        tensors=tuple(tensors),
        assumptions=notes_on_types(tensors),
        location=location,
        routing=routing_of(architecture, metadata, tensors),
    )
    _ = model.table, model.caches  # so that a bad header fails on loading, not on first use
    return model


def notes_on_types(tensors: Sequence[Tensor]) -> tuple[Note, ...]:
    """The tensors themselves show an unknown type, so a saved or cached spec has the note too."""
    numbers = {tensor.type.removeprefix(ggml_types.UNKNOWN_PREFIX) for tensor in tensors}
    unknown = tuple(sorted(int(number) for number in numbers if number.isdecimal()))
    return (UnknownTensorTypes(unknown),) if unknown else ()


def _commonest_type(tensors: Sequence[Tensor]) -> str:
    totals: Counter[str] = Counter()
    for tensor in tensors:
        totals[tensor.type] += tensor.params
    return max(totals, key=totals.__getitem__, default="F16")


class _Stored(NamedTuple):
    is_inner: bool  # another tensor follows it in its shard
    params: int
    gap: int  # the bytes up to that one, or to the shard's end
    info: TensorInfo


def _stored(shard: Shard) -> list[_Stored]:
    infos = sorted(shard.header.tensors, key=lambda info: info.offset)
    ends = [info.offset for info in infos[1:]] + [shard.file_bytes - shard.header.data_start]
    return [
        _Stored(info is not infos[-1], math.prod(info.shape), end - info.offset, info)
        for info, end in zip(infos, ends, strict=False)
    ]


def _sized_tensors(shards: Sequence[Shard], origin: str) -> list[Tensor]:
    """Known types are sized from their shape, unknown ones from the gap to the next offset."""
    known = {kind.id: name for name, kind in ggml_types.TYPES.items()}
    stored = [one for shard in shards for one in _stored(shard)]
    # The largest inner tensor wins, since the last gap of a partly downloaded file is too short.
    bytes_per_value: dict[int, float] = {}
    for one in sorted(stored, key=lambda one: (one.is_inner, one.params)):
        if 0 < one.gap <= 8 * one.params + 4096:
            bytes_per_value[one.info.type_id] = one.gap / one.params
    tensors = []
    for one in stored:
        name, shape, type_id, _ = one.info
        if type_id in known:
            tensors.append(Tensor(name, shape, "", 0).as_type(known[type_id]))
        elif type_id in bytes_per_value:
            n_bytes = round(bytes_per_value[type_id] * one.params)
            tensors.append(Tensor(name, shape, f"{ggml_types.UNKNOWN_PREFIX}{type_id}", n_bytes))
        else:
            raise InputError(
                f"{origin}: tensor {name[:60]!r} has the unknown type {type_id}, "
                "and the offsets do not give its size"
            )
    return tensors
