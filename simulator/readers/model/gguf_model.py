"""Turn the headers of a file or of its shards into a Model."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from simulator.domain import ggml_types
from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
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
    """All shards of a split file, given the name of any one."""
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
    tensors, assumptions = _sized_tensors(shards, file_name)
    metadata = Metadata.stripped(values, architecture)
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
        assumptions=assumptions,
        location=location,
        routing=routing_of(architecture, metadata, tensors),
    )
    _ = model.table, model.caches  # so that a bad header fails on loading, not on first use
    return model


def _commonest_type(tensors: Sequence[Tensor]) -> str:
    totals: dict[str, int] = {}
    for tensor in tensors:
        totals[tensor.type] = totals.get(tensor.type, 0) + tensor.params
    return max(totals, key=totals.__getitem__, default="F16")


def _sized_tensors(shards: Sequence[Shard], origin: str) -> tuple[list[Tensor], tuple[str, ...]]:
    """Known types are sized from their shape, unknown ones from the gap to the next offset."""
    known = {kind.id: name for name, kind in ggml_types.types().items()}
    gaps: list[tuple[TensorInfo, int, bool]] = []
    for header, file_bytes in shards:
        infos = sorted(header.tensors, key=lambda info: info.offset)
        ends = [info.offset for info in infos[1:]] + [file_bytes - header.data_start]
        gaps += [(i, end - i.offset, i is infos[-1]) for i, end in zip(infos, ends, strict=False)]
    # The last gap of a partly downloaded file is too short, so other tensors' density wins.
    density: dict[int, float] = {}
    for info, gap, _ in sorted(gaps, key=lambda g: (not g[2], math.prod(g[0].shape))):
        if 0 < gap <= 8 * math.prod(info.shape) + 4096:
            density[info.type_id] = gap / math.prod(info.shape)
    tensors = []
    for info, _, _ in gaps:
        tensor = Tensor(info.name, info.shape, f"type{info.type_id}", 0)
        if info.type_id in known:
            tensors.append(tensor.as_type(known[info.type_id]))
        elif info.type_id in density:
            tensors.append(tensor._replace(n_bytes=round(density[info.type_id] * tensor.params)))
        else:
            raise InputError(
                f"{origin}: tensor {info.name[:60]!r} has the unknown type {info.type_id}, "
                "and the offsets do not give its size"
            )
    unknown = sorted({info.type_id for info, _, _ in gaps} - set(known))
    note = f"Tensors of unknown type {unknown} are sized from their offsets and timed as K-quants."
    return tensors, (note,) if unknown else ()
