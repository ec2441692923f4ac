"""llama.cpp's layout for settled flags: -ngl and -ts deal out layers, overrides move tensors."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simulator.domain.devices import GROUP, Devices
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
from simulator.domain.schedule import AllReduce, Layout, Where
from simulator.engines.job import Job
from simulator.engines.llama_cpp.devices import group_of, named_device
from simulator.engines.llama_cpp.tensor_split import all_reduce_of, cut_of
from simulator.engines.patterns import matched_by, pattern_text
from simulator.engines.settings import AUTO, Override, Settings
from simulator.errors import RefusedError
from simulator.units import GIB, Floats, Mask

_LAZY_FROM_BYTES = {"on": 0, "auto": 4 * GIB, "off": np.inf}


class _Decided(NamedTuple):
    """All that a layout depends on, so that settings which agree on it share one."""

    devices: Devices
    group: tuple[int, ...]
    home: tuple[int, ...]
    moves: tuple[tuple[Override, int], ...]
    kv_offload: bool
    lazy_mode: str
    uploads_to: int | None
    bulk_from_tokens: int
    repacked: bool
    reads_ram_directly: bool
    pipelined: bool
    cut_weights: tuple[float, ...]  # of the members, if tensors are split
    all_reduce: AllReduce | None


def assign(job: Job, settings: Settings, free_bytes: Floats) -> Layout:
    machine, devices = job.machine, job.machine.devices
    group, is_cut = group_of(machine, settings), settings.splits_tensors
    if is_cut and not group:
        raise RefusedError("tensor parallelism needs a GPU in use")
    home = _homes(job, settings, group, free_bytes)
    # Neither a remote device nor a group with a cut takes the host's weights.
    first_gpu = next(filter(devices.is_local_gpu, group), None)
    has_no_gpu_buffers = first_gpu is None or not settings.pinned_host
    decided = _Decided(
        devices,
        group,
        home,
        moves=tuple(
            (
                rule,
                named_device(machine, settings, rule.device),
            )
            for rule in settings.overrides
        ),
        kv_offload=settings.kv_offload,
        lazy_mode=settings.lazy_mode,
        uploads_to=first_gpu if settings.op_offload and not is_cut else None,
        bulk_from_tokens=settings.upload_from_tokens,
        repacked=settings.run_time_repack or (has_no_gpu_buffers and settings.repack),
        reads_ram_directly=machine.backend == "metal" and all(g.integrated for g in machine.gpus),
        pipelined=len(group) > 1
        and devices.host not in home[: job.model.n_running_blocks]
        and settings.split_mode == "layer"
        and settings.kv_offload
        and not settings.has_overrides
        and not settings.moe_cache_mib,
        cut_weights=split_weights(settings, group, np.ones(devices.size)) if is_cut else (),
        all_reduce=all_reduce_of(machine, group) if is_cut else None,
    )
    return _layout(job.model, decided)


@memoised
def _layout(model: Model, decided: _Decided) -> Layout:
    table, devices, home = model.table, decided.devices, np.array(decided.home)
    tensors = np.array([*decided.home, devices.host])[table.layer]  # the input layer is -1
    for rule, device in reversed(decided.moves):  # the first match wins
        tensors[matched_by(model, rule)] = device
    lazy = _lazy_tables(model, decided.lazy_mode)
    caches = home[:-1] if decided.kv_offload else np.full(model.n_blocks, devices.host)
    return Layout(
        model,
        devices,
        decided.group,
        home,
        stored=Where(np.where(lazy, devices.drive, tensors), caches),
        computed=Where(np.where(lazy, devices.host, tensors), caches),
        tensors_in_place=np.zeros(len(tensors), dtype=bool),
        caches_in_place=np.zeros(len(caches), dtype=bool),
        lazy=lazy,
        uploads_to=decided.uploads_to,
        bulk_from_tokens=decided.bulk_from_tokens,
        repacked=decided.repacked,
        reads_ram_directly=decided.reads_ram_directly,
        pipelined=decided.pipelined,
        cut=decided.all_reduce
        and cut_of(model, devices.size, decided.group, decided.cut_weights, decided.all_reduce),
    )


@memoised
def _lazy_tables(model: Model, mode: str) -> Mask:
    table = model.table
    is_table = table.named("^per_layer_token_embd") & (table.layer < 0)
    return is_table & (table.n_bytes > _LAZY_FROM_BYTES[mode])


def _homes(
    job: Job, settings: Settings, group: tuple[int, ...], free_bytes: Floats
) -> tuple[int, ...]:
    """Each block's device, and the output layer's."""
    n_blocks, host = job.model.n_blocks, job.machine.devices.host
    asked = n_blocks + 1 if settings.n_gpu_layers == AUTO else settings.n_gpu_layers
    count = min(asked, n_blocks + 1) if group else 0
    takes_output_first = job.engine.has("output_layer_first")
    first = n_blocks + 1 - count if takes_output_first else max(n_blocks - count, 0)
    dealt: tuple[int, ...]
    if settings.splits_tensors:
        dealt = (GROUP,) * count
    elif len(group) > 1 and count:
        dealt = _dealt(count, group, split_weights(settings, group, free_bytes))
    else:
        dealt = group * count
    return (host,) * first + dealt + (host,) * (n_blocks + 1 - first - count)


@lru_cache(maxsize=1024)
def _dealt(count: int, group: tuple[int, ...], weights: tuple[float, ...]) -> tuple[int, ...]:
    """In float32, as llama.cpp does it: a layer on a boundary goes by the rounding."""
    bounds = np.array(weights, dtype=np.float32).cumsum(dtype=np.float32)
    positions = np.arange(count, dtype=np.float32) / np.float32(count)
    chosen = np.searchsorted(bounds / bounds[-1], positions, side="right")
    return tuple(group[member] for member in chosen.tolist())


def split_weights(
    settings: Settings, group: tuple[int, ...], free_bytes: Floats
) -> tuple[float, ...]:
    """The weight of each device in use: by -ts, or else by its free memory."""
    stated = (*settings.tensor_split, *[0.0] * len(group))[: len(group)]
    return stated if any(stated) else tuple(max(float(free_bytes[device]), 1) for device in group)


@memoised
def override_warnings(model: Model, overrides: tuple[Override, ...]) -> list[AnyNote]:
    warnings = []
    taken = np.zeros(len(model.table.names), dtype=bool)
    for rule in overrides:
        matches = matched_by(model, rule)
        text = f"-ot {pattern_text(rule)!r}" if rule.flag == "-ot" else rule.flag
        if not matches.any() and rule.end_block != 0:
            spaces = " (its spaces are part of the pattern)" * (" " in rule.pattern)
            warnings.append(f"{text} matches no tensor{spaces}.")
        elif matches.any() and not (matches & ~taken).any():
            warnings.append(f"{text} is shadowed by earlier rules and changes nothing.")
        taken |= matches
    return warnings
