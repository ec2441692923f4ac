"""Tensor types: their sizes, and the families that cost alike to unpack."""

import importlib.util
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple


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
_CHECKPOINT_TYPES = {"FP8": TensorType(-1, 1, 1), "INT4": TensorType(-2, 256, 133)}
# Values and bytes a block, for the commonest types. Loading the `gguf` package's
# table would be a twentieth of a prediction's start; a test holds these to it.
USUAL_BLOCKS = {
    "F32": (1, 4), "F16": (1, 2), "BF16": (1, 2), "I32": (1, 4), "MXFP4": (32, 17),
    "Q4_0": (32, 18), "Q5_0": (32, 22), "Q5_1": (32, 24), "Q8_0": (32, 34),
    "Q2_K": (256, 84), "Q3_K": (256, 110), "Q4_K": (256, 144), "Q5_K": (256, 176),
    "Q6_K": (256, 210), "IQ4_NL": (32, 18), "IQ4_XS": (256, 136),
}  # fmt: skip


@cache
def types() -> dict[str, TensorType]:
    """The `gguf` package's table. Only its constants are run: the rest would slow every start."""
    package = importlib.util.find_spec("gguf")
    assert package is not None and package.origin is not None
    path = Path(package.origin).with_name("constants.py")
    spec = importlib.util.spec_from_file_location("gguf.constants", path)
    assert spec is not None and spec.loader is not None
    constants = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(constants)
    sizes = constants.GGML_QUANT_SIZES
    listed = {kind.name: TensorType(kind.value, *sizes[kind]) for kind in sizes}
    return listed | _NEWER_TYPES | _CHECKPOINT_TYPES


def is_known(type_name: str) -> bool:
    return type_name in USUAL_BLOCKS or type_name in types()


def block_of(type_name: str) -> tuple[int, int]:
    """Its values and its bytes."""
    return USUAL_BLOCKS.get(type_name) or types()[type_name][1:]


def bits(type_name: str) -> float:
    values, n_bytes = block_of(type_name)
    return 8 * n_bytes / values


@cache
def family(type_name: str) -> Family:
    if type_name.startswith(("F", "BF")) or type_name[1:].isdigit():
        return Family.FLOAT
    if type_name.startswith(("IQ1", "IQ2", "IQ3")):
        return Family.CODEBOOK
    if type_name.startswith(("IQ4", "MXFP4", "NVFP4")):
        return Family.TABLE
    return Family.LINEAR if type_name.endswith(("_0", "_1", "INT4")) else Family.K_QUANT
