"""The model spec file: metadata, tensor shapes and published quantisations in TOML."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

import tomli_w
from pydantic import BeforeValidator, Field

from simulator.domain import ggml_types
from simulator.domain.blocks import block_ranges, parse_blocks
from simulator.domain.metadata import Metadata
from simulator.domain.model import MAX_BLOCKS, Model
from simulator.domain.store import cached_per_object
from simulator.domain.tensors import MAX_NAME_LENGTH, Tensor, split_name
from simulator.domain.validation import Gibibytes, PositiveCount, Validated, check_version
from simulator.errors import InputError
from simulator.readers.files import PathLike, read_toml
from simulator.readers.model.gguf_header import MAX_TENSOR_VALUES, MAX_TENSORS

OUTSIDE_BLOCKS = "model"
MTP_VARIANT = "mtp"  # a spec has it where only some publishers keep the head
# Blocks ("model", "0-35", "3-39/4", "0,2,5"), then a tensor's name, then what is said of it.
ByBlocks = dict[str, dict[str, str]]
_SHAPE = re.compile(r"(\d{1,14}(?:x\d{1,14}){0,3})(?: +(\w+))?(?: +(\d{1,15}))?", re.ASCII)


def _with_dotted_keys(values: Any) -> Any:
    """TOML reads `attention.head_count = 32` as a table, unless the key is in quotes."""
    if not isinstance(values, dict):
        return values
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in _with_dotted_keys(value).items()}
        else:
            flat[key] = value
    return flat


_Scalar = bool | int | float | str
_Values = Annotated[dict[str, _Scalar | list[_Scalar]], BeforeValidator(_with_dotted_keys)]


class Variant(Validated):
    """Some files differ from the usual layout, such as by an MTP block."""

    metadata: _Values = Field(default_factory=dict)
    without: list[str] = Field(default_factory=list)  # metadata keys, tensor names and "blk.N"
    tensors: ByBlocks = Field(default_factory=dict)


class PublishedFile(Validated):
    label: str
    size_gib: Gibibytes
    publisher: str = ""
    source: str = ""
    variant: str = ""
    default: bool = False
    type_counts: dict[str, PositiveCount] = Field(default_factory=dict)
    types: ByBlocks = Field(default_factory=dict)  # where they differ from the standard recipe


class ModelSpec(Validated):
    version: int = 1
    name: str = Field(min_length=1)
    aliases: list[str] = Field(default_factory=list)
    architecture: str
    vocab_size: PositiveCount
    default_quant: str = "Q4_K_M"
    lean_mixes: bool = False
    sources: list[str] = Field(default_factory=list)
    guessed: list[str] = Field(default_factory=list)  # from a config of an unknown model_type
    ignored_keys: list[str] = Field(default_factory=list)  # of that config
    metadata: _Values
    tensors: ByBlocks
    variants: dict[str, Variant] = Field(default_factory=dict)
    files: list[PublishedFile] = Field(default_factory=list)

    @cached_per_object
    def layout(self, variant: str = "") -> tuple[Metadata, tuple[Tensor, ...]]:
        """Return metadata and tensors. A type is empty where the quantisation decides it."""
        metadata, tensors = Metadata(self.metadata), _tensors(self.tensors)
        if variant:
            if variant not in self.variants:
                raise InputError(f"{self.name} has no variant {variant!r}")
            change = self.variants[variant]
            metadata = metadata.without(*change.without) | change.metadata
            kept = {
                name: one for name, one in tensors.items() if not _is_among(name, change.without)
            }
            tensors = kept | _tensors(change.tensors)
        return metadata, tuple(tensors.values())


def _is_among(name: str, listed: list[str]) -> bool:
    block, stem = split_name(name)
    return stem in listed or f"blk.{block}" in listed


def read_spec(path: PathLike) -> ModelSpec:
    data = read_toml(path)
    check_version(data, path)
    return ModelSpec.parse(data, str(path))


def by_name(groups: ByBlocks) -> dict[str, str]:
    """Expand the block ranges into full tensor names."""
    found: dict[str, str] = {}
    for blocks, entries in groups.items():
        prefixes = [""] if blocks == OUTSIDE_BLOCKS else [f"blk.{i}." for i in _blocks(blocks)]
        if len(found) + len(prefixes) * len(entries) > MAX_TENSORS:
            raise InputError(f"the model spec has over {MAX_TENSORS} tensors")
        found |= {prefix + stem: text for prefix in prefixes for stem, text in entries.items()}
    return found


def by_blocks(texts: Mapping[str, str]) -> ByBlocks:
    """Undo `by_name`."""
    blocks: dict[tuple[str, str], list[int]] = defaultdict(list)
    groups: ByBlocks = defaultdict(dict)
    for name, text in texts.items():
        block, stem = split_name(name)
        if block is None:
            groups[OUTSIDE_BLOCKS][stem] = text
        else:
            blocks[stem, text].append(block)
    for (stem, text), numbers in blocks.items():
        groups[block_ranges(numbers)][stem] = text
    return dict(groups)


def _blocks(text: str) -> list[int]:
    blocks = parse_blocks(text, MAX_BLOCKS)
    if blocks[-1] >= MAX_BLOCKS:
        raise InputError(f"{text!r} is not a list of blocks below {MAX_BLOCKS}, such as 0-35")
    return blocks


def _tensors(groups: ByBlocks) -> dict[str, Tensor]:
    described: dict[str, Tensor] = {}  # blocks repeat a few descriptions
    tensors = {}
    for name, text in by_name(groups).items():
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(f"tensor {name[:60]!r} has a name of over {MAX_NAME_LENGTH} letters")
        if text not in described:
            try:
                described[text] = _described(text)
            except InputError as error:
                raise InputError(f"tensor {name}: {error}") from None
        tensors[name] = Tensor(name, *described[text][1:])
    return tensors


def _described(text: str) -> Tensor:
    match = _SHAPE.fullmatch(text.strip().lower())
    tensor = Tensor("", tuple(map(int, match[1].split("x"))) if match else (0,), "", 0)
    if not match or not 0 < tensor.params <= MAX_TENSOR_VALUES:
        raise InputError(f"{text!r} is not a shape such as '2880x4096' or '64 F32'")
    if not match[2]:
        return tensor
    if match[3]:
        known = ggml_types.is_known(match[2].upper())
        return tensor._replace(type=match[2].upper() if known else match[2], n_bytes=int(match[3]))
    return tensor.as_type(known_type(match[2]))


def known_type(name: str) -> str:
    if not ggml_types.is_known(name.upper()):
        raise InputError(f"unknown tensor type {name!r}; use one of {', '.join(ggml_types.TYPES)}")
    return name.upper()


def untyped_spec_text(spec: ModelSpec, quant: str | None = None) -> str:
    """Write the spec as it is, so that it loads in any quantisation."""
    fields = {"version": spec.version} | spec.model_dump(exclude_defaults=True)
    return tomli_w.dumps(fields | ({"default_quant": quant} if quant else {}))


def spec_text(model: Model) -> str:
    """Write a spec that loads as this very model, every tensor's type included."""

    def describe(tensor: Tensor) -> str:
        exact = ggml_types.is_known(tensor.type) and tensor.as_type(tensor.type) == tensor
        size = "" if exact else f" {round(tensor.n_bytes)}"
        return f"{'x'.join(map(str, tensor.shape))} {tensor.type}{size}"

    return tomli_w.dumps(
        {
            "version": 1,
            "name": model.name,
            "architecture": model.architecture,
            "vocab_size": model.vocab_size,
            "default_quant": model.quant,
            "metadata": dict(model.metadata),
            "tensors": by_blocks({tensor.name: describe(tensor) for tensor in model.tensors}),
        }
    )
