"""Random weights that a model can run on: finite, never denormal, and spreading its routing.

The embedding is large beside all that the blocks add to it, so each router sees mostly the token
itself. A router's rows point in random directions, so every expert is as likely as any other.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simulator.domain import ggml_types
from simulator.domain.tensors import Role, Tensor, split_name
from simulator.units import MIB

Bytes = NDArray[np.uint8]

_GAIN = 0.5  # of a matrix: the size of its outputs over that of its inputs
_POOL_BYTES = 4 * MIB  # a longer tensor repeats itself, which a cache cannot exploit
_LEAST_HALF = float(np.finfo(np.float16).smallest_normal)

# The first pattern that is found in a tensor's name gives all its values.
_CONSTANTS = {
    r"\.bias$|exp_probs_b": 0.0,  # a router's would favour some experts
    r"attn_[qk]_norm": 0.25,  # with larger ones, the softmax of Gemma 4 underflows
    r"norm|scale|rope_f|clip|ssm_d$": 1.0,
    r"ssm_a$": -0.1,  # a recurrent state must decay
}


class _Layout(NamedTuple):
    """Where a block of random bytes needs other values. Positions count bytes."""

    scale_at: int  # of a half-precision number
    spread: float  # the root mean square of the values at a scale of 1
    centre: float = 0.0  # the number after the scale, over the scale, that centres the values
    fixed_at: int = 0
    fixed: bytes = b""  # small sub-scales, where random ones would need a denormal scale


_UNIT_K_SCALES = b"\x01" * 8 + b"\x11" * 4
_LAYOUTS = {
    "Q1_0": _Layout(0, 1.0),
    "Q2_0": _Layout(0, 1.2),
    "Q4_0": _Layout(0, 4.6),
    "Q4_1": _Layout(0, 4.6, -7.5),
    "Q5_0": _Layout(0, 9.2),
    "Q5_1": _Layout(0, 9.2, -15.5),
    "Q8_0": _Layout(0, 74),
    "Q2_K": _Layout(80, 1.1, 1.5, 0, b"\x11" * 16),
    "Q3_K": _Layout(108, 43),
    "Q4_K": _Layout(0, 4.6, 7.5, 4, _UNIT_K_SCALES),
    "Q5_K": _Layout(0, 9.2, 15.5, 4, _UNIT_K_SCALES),
    "Q6_K": _Layout(208, 18, 0, 192, b"\x01" * 16),
    "TQ1_0": _Layout(52, 0.82),
    "TQ2_0": _Layout(64, 1.2),
    "IQ1_S": _Layout(0, 7.4),
    "IQ2_XXS": _Layout(0, 54),
    "IQ2_XS": _Layout(0, 56),
    "IQ2_S": _Layout(0, 57),
    "IQ3_XXS": _Layout(0, 150),
    "IQ3_S": _Layout(0, 145),
    "IQ4_NL": _Layout(0, 68),
    "IQ4_XS": _Layout(0, 68, 0, 2, b"\xaa\xaa" + b"\x11" * 4),
}
_FLOATS = {"F32": "<f4", "F16": "<f2", "BF16": "<f4"}
WRITABLE_TYPES = frozenset({*_LAYOUTS, *_FLOATS, "IQ1_M", "MXFP4", "NVFP4", "F8_E4M3", "I32"})


def random_weights(tensor: Tensor, n_experts: int, rng: np.random.Generator) -> Iterator[Bytes]:
    """Yield a tensor's bytes in pieces."""
    if tensor.type == "I32":
        yield _expert_table(tensor, n_experts, rng)
        return
    block_values, block_bytes = ggml_types.block_of(tensor.type)
    left = tensor.params // block_values
    # Were two rows of a router the same, their experts would always be chosen together.
    pooled = left if tensor.role == Role.ROUTER else min(left, _POOL_BYTES // block_bytes | 1)
    pool = _blocks(tensor, pooled, rng)
    while left > 0:
        yield pool[:left].reshape(-1)
        left -= pooled


def _expert_table(tensor: Tensor, n_experts: int, rng: np.random.Generator) -> Bytes:
    """Some blocks look a token's experts up, in place of routing it."""
    used = tensor.shape[0]
    draws = rng.random((tensor.params // used, max(n_experts, used)), dtype=np.float32)
    return draws.argsort()[:, :used].astype("<i4").reshape(-1).view(np.uint8)


def _blocks(tensor: Tensor, count: int, rng: np.random.Generator) -> Bytes:
    """Make so many of the type's blocks, one in each row."""
    size = 1.0 if tensor.role == Role.LOOKUP else _GAIN / tensor.shape[0] ** 0.5
    if tensor.type in _FLOATS:
        values = _floats(tensor, count, size, rng).astype(_FLOATS[tensor.type])
        as_bytes = values.view(np.uint8).reshape(count, -1)
        return as_bytes[:, 2:].copy() if tensor.type == "BF16" else as_bytes
    block_bytes = ggml_types.block_of(tensor.type)[1]
    blocks = rng.integers(256, size=(count, block_bytes), dtype=np.uint8)
    if tensor.type == "MXFP4":  # the scale is a power of two
        blocks[:, 0] = 127 + round(np.log2(size / 2.9))
    elif tensor.type == "NVFP4":  # its least normal scale is large, so the values stay under 2
        blocks &= 0b1011_1011
        blocks[:, :4] = _e4m3_exponent(size / 0.94)
    elif tensor.type == "F8_E4M3":
        blocks &= 0b1000_0111
        blocks |= _e4m3_exponent(size / 1.5)
    elif tensor.type == "IQ1_M":  # the scale's four nibbles head the last four 16-bit words
        bits = int(np.float16(max(size / 7.4, _LEAST_HALF)).view(np.uint16))
        nibbles = np.array([bits >> shift & 0xF for shift in (0, 4, 8, 12)], dtype=np.uint8)
        blocks[:, 49::2] = blocks[:, 49::2] & 0xF | nibbles << 4
    else:
        _set_scales(blocks, _LAYOUTS[tensor.type], size, rng)
    return blocks


def _floats(
    tensor: Tensor, count: int, size: float, rng: np.random.Generator
) -> NDArray[np.float32]:
    stem = split_name(tensor.name)[1]
    for pattern, value in _CONSTANTS.items():
        if re.search(pattern, stem):
            return np.full(count, value, dtype=np.float32)
    values = rng.standard_normal(count, dtype=np.float32) * np.float32(size)
    values[np.abs(values) < _LEAST_HALF] = 0
    return values


def _e4m3_exponent(scale: float) -> int:
    return max(7 + round(float(np.log2(scale))), 1) << 3


def _set_scales(blocks: Bytes, layout: _Layout, size: float, rng: np.random.Generator) -> None:
    scale = max(size / layout.spread, _LEAST_HALF)
    fields = [scale, scale * layout.centre] if layout.centre else [scale]
    # Random signs cancel what mean is left, which would push every token the same way.
    signs = rng.choice([-1, 1], size=(len(blocks), 1))
    halves = (signs * fields).astype("<f2").view(np.uint8)
    blocks[:, layout.scale_at : layout.scale_at + halves.shape[1]] = halves
    blocks[:, layout.fixed_at : layout.fixed_at + len(layout.fixed)] = list(layout.fixed)
