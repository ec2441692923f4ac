"""Tensor types: their sizes, and the families that cost alike to unpack."""

from enum import IntEnum
from typing import NamedTuple

from gguf.constants import GGML_QUANT_SIZES


class TensorType(NamedTuple):
    id: int
    block_values: int
    block_bytes: int


class Family(IntEnum):
    FLOAT = 0
    LINEAR = 1  # a scale per block: Q4_0, Q8_0
    K_QUANT = 2  # scales within super-blocks
    TABLE = 3  # a 16-entry look-up: IQ4_XS, MXFP4
    CODEBOOK = 4  # a lattice look-up: IQ1 to IQ3


# Those that llama.cpp has, and older releases of the `gguf` package lack.
_NEWER_TYPES = {
    "NVFP4": TensorType(40, 64, 36),
    "Q1_0": TensorType(41, 128, 18),
    "Q2_0": TensorType(42, 64, 18),
    "F8_E4M3": TensorType(43, 1, 1),
}
# Formats of safetensors checkpoints. INT4 has a scale and zero per 128 values.
_CHECKPOINT_TYPES = {
    "FP8": TensorType(-1, 1, 1),
    "INT4": TensorType(-2, 256, 133),
    "MXFP8": TensorType(-3, 32, 33),
}
AFFINE_BITS, AFFINE_GROUPS = (2, 3, 4, 5, 6, 8), (32, 64, 128)


def affine(width: int, group: int) -> str:
    """Name the type that has a 16-bit scale and offset for each group of values."""
    return f"AFFINE{width}_G{group}"


_CHECKPOINT_TYPES |= {
    affine(width, group): TensorType(-4, group, group * width // 8 + 4)
    for width in AFFINE_BITS
    for group in AFFINE_GROUPS
}
_LISTED_TYPES = {
    kind.name: TensorType(kind.value, *size) for kind, size in GGML_QUANT_SIZES.items()
}
TYPES = _LISTED_TYPES | _NEWER_TYPES | _CHECKPOINT_TYPES
UNKNOWN_PREFIX = "type"  # before the number of a type that has no name here


def is_known(type_name: str) -> bool:
    return type_name in TYPES


def block_of(type_name: str) -> tuple[int, int]:
    """Return the values and the bytes in one block of this type."""
    return TYPES[type_name][1:]


def bits(type_name: str) -> float:
    values, n_bytes = block_of(type_name)
    return 8 * n_bytes / values


def family(type_name: str) -> Family:
    if type_name.startswith(("F", "BF")) or type_name[1:].isdigit():
        return Family.FLOAT
    if type_name.startswith(("IQ1", "IQ2", "IQ3")):
        return Family.CODEBOOK
    if type_name.startswith(("IQ4", "MXFP4", "NVFP4")):
        return Family.TABLE
    is_linear = type_name.startswith("AFFINE") or type_name.endswith(("_0", "_1", "INT4", "FP8"))
    return Family.LINEAR if is_linear else Family.K_QUANT
