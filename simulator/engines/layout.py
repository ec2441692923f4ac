"""The layout that settled settings describe: layers are dealt out, and overrides move tensors."""

from typing import NamedTuple

import numpy as np

from simulator.domain.devices import GROUP, Devices, Place
from simulator.domain.model import Model
from simulator.domain.schedule import AllReduce, Layout, Where
from simulator.domain.store import cached
from simulator.engines.devices import group_of, named_device
from simulator.engines.patterns import matched_by
from simulator.engines.settings import AUTO, Override, Settings
from simulator.engines.task import Task
from simulator.engines.tensor_split import all_reduce_of, cut_of
from simulator.errors import RefusedError
from simulator.units import GIB, Floats

_LAZY_FROM_BYTES = {"on": 0, "auto": 4 * GIB, "off": np.inf}


class _Decided(NamedTuple):
    """All that a layout depends on. Settings that agree on it share one, and what it costs."""

    devices: Devices[Place]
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


def lay_out(
    task: Task, settings: Settings, free_bytes: Floats, output_first: bool = True
) -> Layout:
    """`output_first` says that the output layer is the first to go to a GPU, and not the last."""
    machine, devices = task.machine, task.machine.devices
    group, is_cut = group_of(machine, settings), settings.splits_tensors
    if is_cut and not group:
        raise RefusedError("tensor parallelism needs a GPU in use")
    home = _homes(task, settings, group, free_bytes, output_first)
    # Neither a remote device nor a group with a cut takes the host's weights.
    first_gpu = next((device for device in group if devices.is_local_gpu(device)), None)
    has_no_gpu_buffers = first_gpu is None or not settings.pinned_host
    is_dealt = len(group) > 1 and settings.split_mode == "layer"
    keeps_blocks_whole = (
        settings.kv_offload
        and not settings.has_overrides
        and not settings.moe_cache_mib
        and devices.host not in home[: task.model.n_running_blocks]
    )
    moves = [(rule, named_device(machine, settings, rule.device)) for rule in settings.overrides]
    decided = _Decided(
        devices,
        group,
        home,
        tuple(moves),
        kv_offload=settings.kv_offload,
        lazy_mode=settings.lazy_mode,
        uploads_to=first_gpu if settings.op_offload and not is_cut else None,
        bulk_from_tokens=settings.upload_from_tokens,
        repacked=settings.run_time_repack or (has_no_gpu_buffers and settings.repack),
        reads_ram_directly=machine.backend == "metal" and all(g.integrated for g in machine.gpus),
        pipelined=is_dealt and keeps_blocks_whole,
        cut_weights=split_weights(settings, group, np.ones(devices.size)) if is_cut else (),
        all_reduce=all_reduce_of(machine, group) if is_cut else None,
    )
    return _layout(task.model, decided)


@cached
def _layout(model: Model, decided: _Decided) -> Layout:
    table, devices, home = model.table, decided.devices, np.array(decided.home)
    tensors = np.array([*decided.home, devices.host])[table.layer]  # the input layer is -1
    for rule, device in reversed(decided.moves):  # the first match wins
        tensors[matched_by(model, rule)] = device
    is_table = matched_by(model, Override("^per_layer_token_embd")) & (table.layer < 0)
    lazy = is_table & (table.n_bytes > _LAZY_FROM_BYTES[decided.lazy_mode])
    caches = home[:-1] if decided.kv_offload else np.full(model.n_blocks, devices.host)
    cut = None
    if decided.all_reduce:
        cut = cut_of(model, devices.size, decided.group, decided.cut_weights, decided.all_reduce)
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
        cut=cut,
    )


def _homes(
    task: Task, settings: Settings, group: tuple[int, ...], free_bytes: Floats, output_first: bool
) -> tuple[int, ...]:
    """Return each block's device, and then the output layer's."""
    n_layers = task.model.n_blocks + 1
    asked = n_layers if settings.n_gpu_layers == AUTO else settings.n_gpu_layers
    count = min(asked, n_layers) if group else 0
    dealt: tuple[int, ...]
    if settings.splits_tensors:
        dealt = (GROUP,) * count
    elif len(group) > 1 and count:
        dealt = _dealt(count, group, split_weights(settings, group, free_bytes))
    else:
        dealt = group * count
    on_host = (task.machine.devices.host,) * (n_layers - count)
    return on_host + dealt if output_first else on_host[1:] + dealt + on_host[:1]


@cached
def _dealt(count: int, group: tuple[int, ...], weights: tuple[float, ...]) -> tuple[int, ...]:
    """Deal in float32, as llama.cpp does: a layer on a boundary goes by the rounding."""
    bounds = np.array(weights, dtype=np.float32).cumsum(dtype=np.float32)
    positions = np.arange(count, dtype=np.float32) / np.float32(count)
    chosen = np.searchsorted(bounds / bounds[-1], positions, side="right")
    return tuple(np.array(group)[chosen].tolist())


def split_weights(
    settings: Settings, group: tuple[int, ...], free_bytes: Floats
) -> tuple[float, ...]:
    """Weigh each device in use by -ts, or else by its free memory."""
    stated = (*settings.tensor_split, *[0.0] * len(group))[: len(group)]
    return stated if any(stated) else tuple(max(float(free_bytes[device]), 1) for device in group)
