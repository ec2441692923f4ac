"""The flags of llama.cpp that come nearest to a placement by hand."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np

from simulator.domain.schedule import Layout
from simulator.domain.tensors import EXPERT_PATTERN
from simulator.engines.base import Takes
from simulator.engines.by_hand import placed_by_hand
from simulator.engines.devices import buffer_name, group_of, visible_gpus
from simulator.engines.hand_rules import taken_by
from simulator.engines.placements import with_layers
from simulator.engines.settings import ALL_LAYERS, Override, Settings
from simulator.engines.task import Task
from simulator.errors import InputError
from simulator.units import Ints, Mask

LayOut = Callable[[Settings], Layout]


def nearest_flags(task: Task, settings: Settings, takes: Takes, lay_out: LayOut) -> Settings:
    """Whatever the rules keep off the GPUs, the flags keep in RAM."""
    settings, rules = _with_main_gpu(task, settings), settings.by_hand
    plain, host = lay_out(settings), task.machine.devices.host
    wanted = placed_by_hand(plain, rules)
    if (wanted.lazy != plain.lazy).any():
        settings = settings.stating(lazy_mode="off")
    if takes.layers and not wanted.cut:
        settings = _with_whole_layers_moved(task, settings, wanted, lay_out)
    cached = list({block for blocks in task.model.caches.values() for block in blocks})
    is_off_gpus = np.isin(wanted.stored.caches[cached], (host, *wanted.devices.storage))
    if is_off_gpus.all() and (lay_out(settings).stored.caches[cached] != host).any():
        settings = settings.stating(kv_offload=False)

    def devices_of(layout: Layout) -> Ints:
        stored = layout.stored.tensors
        return np.where(np.isin(stored, layout.devices.storage), host, stored)

    target = devices_of(wanted)
    moved = devices_of(lay_out(settings)) != target
    if wanted.cut:  # the group is one device to llama.cpp, so -ot cannot name a member
        moved &= target == host
    if not moved.any() or not takes.overrides:
        return settings
    if not settings.overrides:
        end = int(task.model.table.layer[moved].max()) + 1
        is_every_block = end == task.model.n_running_blocks and all(r.blocks is None for r in rules)
        for short in (Override.cpu_moe(None if is_every_block else end), Override.cpu_ffn(end)):
            trial = settings.stating(overrides=(short,))
            can_say = short.flag != "-ncffn" or takes.patterns
            if can_say and (devices_of(lay_out(trial)) == target).all():
                return trial
    if not takes.patterns:
        return settings
    overrides: list[Override] = []
    for device in np.unique(target[moved]).tolist():
        overrides += _overrides(task, moved & (target == device), _name(task, settings, device))
    return settings.stating(overrides=(*overrides, *settings.overrides))


def _with_main_gpu(task: Task, settings: Settings) -> Settings:
    """Under -sm none, it is -mg that puts whole layers on another card."""
    whole = [rule for rule in settings.by_hand if (rule.part, rule.tier) == ("all", "gpu")]
    cards = {rule.gpu for rule in whole}
    if settings.split_mode != "none" or settings.states("main_gpu") or len(cards) != 1:
        return settings
    offered, card = group_of(task.machine, settings.stating(split_mode="layer")), cards.pop()
    if all(rule.blocks for rule in whole) or card not in offered[1:]:
        return settings
    return settings.stating(main_gpu=offered.index(card))


def _name(task: Task, settings: Settings, device: int) -> str:
    machine = task.machine
    if machine.devices.is_local_gpu(device) and device not in visible_gpus(machine, settings):
        raise InputError(f"--place names gpu{device}, which is hidden from the engine")
    return buffer_name(machine, settings, device)


def _with_whole_layers_moved(
    task: Task, settings: Settings, wanted: Layout, lay_out: LayOut
) -> Settings:
    """Set -ngl and -ts, where the layers that `all` moves still follow the devices' order."""
    model, host, home = task.model, wanted.devices.host, wanted.home.copy()
    for rule, tensors, _ in taken_by(settings.by_hand, model):
        if rule.part == "all" and rule.tier not in ("stream", "shared"):
            layers = model.table.layer[tensors]
            home[layers[layers >= 0]] = rule.gpu if rule.tier == "gpu" else host
    home[model.n_running_blocks : -1] = home[model.n_running_blocks - 1]  # they hold nothing
    is_loaded = np.isin(np.arange(len(home)), model.table.layer)
    if (home == wanted.home)[is_loaded].all():
        return settings
    counts = [int((home == device).sum()) for device in wanted.group]
    trial = with_layers(settings, counts, settings.overrides)
    if sum(counts) == len(home):
        trial = trial.stating(n_gpu_layers=ALL_LAYERS)
    return trial if (lay_out(trial).home == home).all() else settings


def _overrides(task: Task, moved: Mask, device: str) -> Iterator[Override]:
    """Match just these tensors, with one rule for each run of blocks where the same ones move."""
    table, n_blocks = task.model.table, task.model.n_blocks
    is_in_block = (table.layer >= 0) & (table.layer < n_blocks)
    outside = [re.escape(table.names[row]) for row in np.flatnonzero(moved & ~is_in_block)]
    if outside:
        yield Override(f"^{_any_of(outside)}", device)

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
            names = []
            for stem in stems:
                short_name = table.stems[stem].partition(".")[0]
                names.append(re.escape(table.stems[stem] if short_name in staying else short_name))
            pattern = rf"\.{_any_of(names)}\b"
        yield Override(pattern, device, "-ot", end, first)


def _any_of(options: list[str]) -> str:
    options = list(dict.fromkeys(options))
    return options[0] if len(options) == 1 else f"({'|'.join(options)})"
