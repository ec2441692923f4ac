"""-sm tensor: how every block is cut over the group, and how the parts are summed again."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from simulator.domain import ggml_types
from simulator.domain.caches import COMPRESSING, Cache
from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.schedule import AllReduce, Cut
from simulator.domain.store import cached
from simulator.domain.tensors import Tensor
from simulator.units import Floats

# Stems that are cut; every other tensor is copied to each member.
_BY_HEAD = re.compile(r"attn_(q|k|v|qkv|(q|k|v|kv)_b|gate|sinks)\.|attn_output(_a|_b)?\.weight")
_BY_STATE_HEAD = re.compile(r"ssm_(in|out|conv1d\w*|dt|a|d|alpha|beta|ba|beta_alpha|[fg]_b)\b")
_BY_INNER_WIDTH = re.compile(
    r"ffn_(up|gate|gate_up|down(?!\w*\.bias))(|_exps|_shexp)\.(weight|bias)"
)
_CUTS_SHARED_EXPERTS = ("deepseek4", "deepseek41", "glm5-next")
_FASTEST_STEP = 128  # values; a cut falls on a multiple of this and of the type's block
_NCCL_HALF_PRECISION_FROM = {2: 32768, 3: 131072, 4: 262144}  # values, by the number of GPUs


def all_reduce_of(machine: Machine, group: Sequence[int]) -> AllReduce:
    """Use NCCL's ring, or two cards' exchange through pinned RAM, or else copies in pairs."""
    size = len(group)
    owners = [machine.computers[machine.devices[member].computer] for member in group]
    are_local_cards = all(owner is machine for owner in owners)
    if are_local_cards and machine.has_nccl:
        half_from = _NCCL_HALF_PRECISION_FROM.get(min(size, 4), 0)
        return AllReduce(2 * (size - 1) / size, size - 1, half_precision_from=half_from)
    if are_local_cards and machine.backend in ("cuda", "rocm") and size == 2:
        return AllReduce(2, direct_rounds=1, half_precision_from=0)
    rounds = size.bit_length() - 1
    copies = 2**rounds * rounds + 2 * (size - 2**rounds)  # members beyond a power of two fold in
    return AllReduce(2 * copies, driver_exchanges=copies // 2)


@cached
def cut_of(
    model: Model,
    n_devices: int,
    group: tuple[int, ...],
    weights: tuple[float, ...],
    all_reduce: AllReduce,
) -> Cut:
    """Cuts round down, and the member that takes the remainder changes from block to block."""
    table, tensors = model.table, {tensor.name: tensor for tensor in model.tensors}
    copied = np.isin(np.arange(n_devices), group).astype(float)

    def shares(total: int, step: int, rotation: int) -> Floats:
        order = np.roll(np.arange(len(group)), -rotation)
        bounds = np.array(weights)[order].cumsum()
        ends = (total * bounds[:-1] / bounds[-1] + 1e-9) // step * step
        own = np.zeros(n_devices)
        own[np.array(group)[order]] = np.diff([0, *ends, total]) / total
        return own

    rotations = list(_rotations(model))
    mixers = []
    for block, rotation in enumerate(rotations):
        units = _mixer_units(model, tensors, block, len(group))
        mixers.append(shares(*units, rotation) if units else copied)

    def shares_of(name: str, stem: str, layer: int) -> Floats:
        if layer < 0 or (name == "output.weight" and model.architecture not in COMPRESSING):
            return shares(tensors[name].shape[-1], 1, model.n_running_blocks)
        if layer == model.n_blocks:
            return copied
        state_output = tensors.get(f"blk.{layer}.ssm_out.weight")
        fused = _fused_widths(model, stem)
        if state_output and fused:
            step = _step(state_output)
            held = [times * width * shares(width, step, rotations[layer]) for times, width in fused]
            return np.asarray(np.sum(held, axis=0) / np.sum(held))
        if _BY_HEAD.match(stem) or _BY_STATE_HEAD.match(stem):
            return mixers[layer]
        part = _BY_INNER_WIDTH.fullmatch(stem)
        if not part or (part[2] == "_shexp" and model.architecture not in _CUTS_SHARED_EXPERTS):
            return copied
        down = tensors.get(f"blk.{layer}.ffn_down{part[2]}.weight")
        return shares(down.shape[0], _step(down), rotations[layer]) if down else copied

    def cache_shares(cache: Cache, block: int) -> Floats:
        is_whole = cache.kind in ("MLA", "indexer") or model.architecture in COMPRESSING
        return copied if is_whole else mixers[block]

    stems = [table.stems[stem] for stem in table.stem.tolist()]
    return Cut(
        np.array(list(map(shares_of, table.names, stems, table.layer.tolist()))).T,
        {
            cache: np.array([cache_shares(cache, block) for block in blocks]).T
            for cache, blocks in model.caches.items()
        },
        all_reduce,
    )


def _rotations(model: Model) -> Iterator[int]:
    """Count the earlier blocks of each block's kind, so that no period favours one member."""
    kinds = {
        block: cache.kind
        for cache, blocks in model.caches.items()
        if cache.kind in ("recurrent", "sliding-window")
        for block in blocks
    }
    seen: Counter[str | None] = Counter()
    for block in range(model.n_running_blocks):
        yield seen[kinds.get(block)]
        seen[kinds.get(block)] += 1


def _fused_widths(model: Model, stem: str) -> list[tuple[int, int]]:
    """Qwen3-Next cuts the queries and keys of a fused tensor apart from its values."""
    if model.architecture != "qwen3next" or stem not in ("attn_qkv.weight", "ssm_conv1d.weight"):
        return []
    keys = model.metadata.largest("ssm.state_size") * model.metadata.largest("ssm.group_count")
    values = model.metadata.largest("ssm.inner_size")
    return [(2, keys), (1, values)] if keys and values else []


def _quant_block(tensor: Tensor) -> int:
    return ggml_types.block_of(tensor.type)[0] if ggml_types.is_known(tensor.type) else 256


def _step(tensor: Tensor) -> int:
    return math.lcm(_quant_block(tensor), _FASTEST_STEP)


def _mixer_units(
    model: Model, tensors: dict[str, Tensor], block: int, n_members: int
) -> tuple[int, int] | None:
    """Return the width that a mixer is cut along and the step, or None if it is copied."""
    metadata = model.metadata
    if state_output := tensors.get(f"blk.{block}.ssm_out.weight"):
        head = max(metadata.largest("ssm.state_size"), 1)
        total = head * metadata.largest("ssm.group_count")  # by key heads
        if not total or model.architecture == "qwen3next":
            total = state_output.shape[0]
        return total, math.lcm(_step(state_output), head)
    if model.architecture in COMPRESSING:
        return max(metadata.largest("attention.output_group_count"), 1), 1
    output = tensors.get(f"blk.{block}.attn_output.weight")
    heads = metadata.at("attention.head_count", block)
    if not output or not heads:
        return None
    is_latent = metadata.largest("attention.kv_lora_rank") > 0
    kv_heads = heads if is_latent else metadata.at("attention.head_count_kv", block, heads) or heads
    query_group = max(output.shape[0] // kv_heads, 1)  # whole KV heads, with their queries
    step = _quant_block(output)
    while step < _FASTEST_STEP and step * n_members < query_group:
        step *= 2
    return output.shape[0], math.lcm(query_group, step)
