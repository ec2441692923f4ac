"""The flags of llama.cpp that come nearest to a placement by hand."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from simulator.domain.schedule import Layout
from simulator.domain.tensors import EXPERT_PATTERN
from simulator.engines.base import LayOut
from simulator.engines.by_hand import placed_by_hand
from simulator.engines.hand_rules import taken_by
from simulator.engines.job import Job
from simulator.engines.llama_cpp.devices import buffer_name, group_of, visible_gpus
from simulator.engines.llama_cpp.placements import with_layers
from simulator.engines.settings import ALL_LAYERS, HandRule, Override, Settings
from simulator.errors import InputError
from simulator.units import Ints, Mask


def nearest_flags(
    job: Job, settings: Settings, rules: tuple[HandRule, ...], lay_out: LayOut
) -> Settings:
    """Whatever the rules keep off the GPUs, the flags keep in RAM."""
    settings = _with_main_gpu(job, settings, rules)
    plain, host = lay_out(settings), job.machine.devices.host
    wanted = placed_by_hand(plain, rules)
    if (wanted.lazy != plain.lazy).any():
        settings = settings.stating(lazy_mode="off")
    settings = _with_whole_layers_moved(job, settings, rules, wanted, lay_out)
    cached = list({block for blocks in job.model.caches.values() for block in blocks})
    is_off_gpus = np.isin(wanted.stored.caches[cached], (host, wanted.devices.drive))
    if is_off_gpus.all() and (lay_out(settings).stored.caches[cached] != host).any():
        settings = settings.stating(kv_offload=False)

    def devices_of(layout: Layout) -> Ints:
        return np.where(layout.stored.tensors == layout.devices.drive, host, layout.stored.tensors)

    target = devices_of(wanted)
    moved = devices_of(lay_out(settings)) != target
    if wanted.cut:  # the group is one device to llama.cpp, so -ot cannot name a member
        moved &= target == host
    if not moved.any() or not job.engine.takes_overrides:
        return settings
    if not settings.overrides:
        end = int(job.model.table.layer[moved].max()) + 1
        is_every_block = end == job.model.n_running_blocks and all(r.blocks is None for r in rules)
        for short in (Override.cpu_moe(None if is_every_block else end), Override.cpu_ffn(end)):
            trial = settings.stating(overrides=(short,))
            can_say = short.flag != "-ncffn" or job.engine.takes_patterns
            if can_say and (devices_of(lay_out(trial)) == target).all():
                return trial
    if not job.engine.takes_patterns:
        return settings
    overrides = [
        override
        for device in np.unique(target[moved]).tolist()
        for override in _overrides(job, moved & (target == device), _name(job, settings, device))
    ]
    return settings.stating(overrides=(*overrides, *settings.overrides))


def _with_main_gpu(job: Job, settings: Settings, rules: tuple[HandRule, ...]) -> Settings:
    """Under -sm none, it is -mg that puts whole layers on another card."""
    cards = {rule.gpu for rule in rules if (rule.part, rule.tier) == ("all", "gpu")}
    if settings.split_mode != "none" or settings.states("main_gpu") or len(cards) != 1:
        return settings
    offered, card = group_of(job.machine, settings.stating(split_mode="layer")), cards.pop()
    is_for_all = any(
        rule.part == "all" and rule.tier == "gpu" and not rule.blocks for rule in rules
    )
    if not is_for_all or card not in offered[1:]:
        return settings
    return settings.stating(main_gpu=offered.index(card))


def _name(job: Job, settings: Settings, device: int) -> str:
    machine = job.machine
    if machine.devices.is_local_gpu(device) and device not in visible_gpus(machine, settings):
        raise InputError(f"--place names gpu{device}, which is hidden from the engine")
    return buffer_name(machine, settings, device)


def _with_whole_layers_moved(
    job: Job, settings: Settings, rules: tuple[HandRule, ...], wanted: Layout, lay_out: LayOut
) -> Settings:
    """-ngl and -ts, where the layers that `all` moves still follow the devices' order."""
    model, host, home = job.model, wanted.devices.host, wanted.home.copy()
    for rule, tensors, _ in taken_by(rules, model):
        if rule.part == "all" and rule.tier in ("gpu", "ram", "nvme"):
            layers = model.table.layer[tensors]
            home[layers[layers >= 0]] = rule.gpu if rule.tier == "gpu" else host
    home[model.n_running_blocks : -1] = home[model.n_running_blocks - 1]  # they hold nothing
    is_loaded = np.isin(np.arange(len(home)), model.table.layer)
    if (home == wanted.home)[is_loaded].all() or wanted.cut or not job.engine.takes_layers:
        return settings
    counts = [int((home == device).sum()) for device in wanted.group]
    trial = with_layers(settings, counts, settings.overrides)
    if sum(counts) == len(home):
        trial = trial.stating(n_gpu_layers=ALL_LAYERS)
    return trial if (lay_out(trial).home == home).all() else settings


def _overrides(job: Job, moved: Mask, device: str) -> Iterator[Override]:
    """Patterns for just these tensors: one for each run of blocks in which the same ones move."""
    table, n_blocks = job.model.table, job.model.n_blocks
    is_in_block = (table.layer >= 0) & (table.layer < n_blocks)
    if outside := [table.names[row] for row in np.flatnonzero(moved & ~is_in_block)]:
        yield Override(f"^{_any_of(list(map(re.escape, dict.fromkeys(outside))))}", device)

    by_run: dict[tuple[int, int], list[int]] = defaultdict(list)
    for stem in np.unique(table.stem[moved & is_in_block]).tolist():
        rows = np.flatnonzero((table.stem == stem) & is_in_block)
        for is_moved, run in groupby(rows.tolist(), key=moved.__getitem__):
            if is_moved:
                layers = table.layer[list(run)]
                by_run[int(layers[0]), int(layers[-1]) + 1].append(stem)
    for (first, end), stems in by_run.items():
        inside = (table.layer >= first) & (table.layer < end)
        own = inside & np.isin(table.stem, stems)
        if moved[inside].all():
            pattern = r"\."
        elif (own == inside & table.is_expert).all():
            pattern = EXPERT_PATTERN
        else:
            staying = {table.stems[stem].partition(".")[0] for stem in table.stem[inside & ~moved]}
            parts = (table.stems[stem] for stem in stems)
            names = [
                re.escape(p if p.partition(".")[0] in staying else p.partition(".")[0])
                for p in parts
            ]
            pattern = rf"\.{_any_of(list(dict.fromkeys(names)))}\b"
        yield Override(pattern, device, "-ot", end, first)


def _any_of(options: list[str]) -> str:
    return options[0] if len(options) == 1 else f"({'|'.join(options)})"
