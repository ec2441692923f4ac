"""Find what may make a prediction wrong, or its load fail."""

import math
from collections.abc import Iterator

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.engines.loaded import Loaded
from simulator.engines.parser import option_name
from simulator.engines.patterns import override_warnings
from simulator.engines.scheduling import engine_warnings, rules_without_flags
from simulator.fitting.features import unvalidated
from simulator.fitting.fitted import fingerprint
from simulator.fitting.memory_errors import vram_range_mib
from simulator.studies.context_fit import needed_context
from simulator.studies.prediction import notes
from simulator.studies.server_limits import limits_for_ram
from simulator.units import GIB, MIB


def warnings_of(loaded: Loaded) -> list[Note]:
    return prediction_warnings(loaded) + context_warnings(loaded)


def prediction_warnings(loaded: Loaded) -> list[Note]:
    """A prediction has a field for a context that is too short, so that needs no warning."""
    return [*_about_vram(loaded), *_about_ram(loaded), *general_warnings(loaded)]


def context_warnings(loaded: Loaded) -> list[Note]:
    needed = needed_context(loaded)
    return [notes.ContextTooShort(loaded.ctx, needed)] if needed else []


def general_warnings(loaded: Loaded) -> list[Note]:
    """Find those that are about neither the memory that is left nor the room in the context."""
    job = loaded.job
    return [
        *job.warnings,
        *job.model.warnings,
        *_about_machine(job.machine),
        *override_warnings(job.model, job.settings.overrides),
        *_about_settings(loaded),
        *_about_evidence(loaded),
    ]


def _about_vram(loaded: Loaded) -> Iterator[Note]:
    footprint, machine = loaded.footprint, loaded.job.machine
    for number, gpu in enumerate(machine.all_gpus):
        short_mib = footprint.short[number] / MIB
        if footprint.spilled[number]:
            yield notes.VramSpills(number, gpu.name, short_mib)
        elif short_mib:
            yield notes.VramShort(number, gpu.name, short_mib, gpu.integrated)
        elif gpu.default_limit_gib and gpu.default_limit_gib < gpu.vram_gib:
            high_gib = vram_range_mib(loaded, number)[1] * MIB / GIB
            if high_gib > gpu.default_limit_gib:
                needed_gib = math.ceil(min(high_gib, gpu.vram_gib))
                os = machine.computers[machine.devices[number].computer].os
                yield notes.LimitToRaise(number, gpu.name, gpu.default_limit_gib, needed_gib, os)


def _about_ram(loaded: Loaded) -> Iterator[Note]:
    footprint, devices = loaded.footprint, loaded.job.machine.devices
    if short := footprint.short[devices.host]:
        yield notes.RamShort(short / GIB, loaded.schedule.runtime.pages, footprint.outcome)
    for host in devices.remote_hosts:
        if short := footprint.short[host]:
            yield notes.RemoteRamShort(devices[host].computer, short / GIB)
    for tier in devices.tiers:
        if short := footprint.short[tier]:
            yield notes.TierShort(devices[tier].name, short / GIB)
    if footprint.outcome == "ok" and (limits := limits_for_ram(loaded)):
        flags = " ".join(f"{option_name(name)} {value}" for name, value in limits.items())
        if not loaded.job.engine.takes.gguf:  # and so has none of llama.cpp's flags
            lowered = loaded.settings.only_stating(()).stating(**limits)
            flags = " ".join(loaded.job.engine.arguments(lowered))
        yield notes.ServerCachesTooLarge(max(footprint.ram_left, 0) / GIB, flags)


def _about_machine(machine: Machine) -> Iterator[Note]:
    yield from machine.warnings
    if "remote" not in machine.assumed:
        for number, remote in enumerate(machine.remotes, 1):
            yield from (notes.OfRemote(number, warning) for warning in remote.warnings)
    for gpu in machine.all_gpus:
        if gpu.free_mib and gpu.free_mib > gpu.vram_gib * 1024 and not gpu.integrated:
            yield notes.MoreFreeThanSize(gpu.name, gpu.free_mib, gpu.vram_gib)


def _about_settings(loaded: Loaded) -> Iterator[Note]:
    job, settings, cpu = loaded.job, loaded.settings, loaded.job.machine.cpu
    if settings.ubatch > settings.batch:
        yield notes.UbatchCapped(settings.batch)
    if loaded.schedule.context.cells > job.model.longest_context + 255:
        yield notes.ContextBeyondModel(job.model.training_context)
    cpus = min(cpu.threads * cpu.sockets, cpu.quota or math.inf)
    if settings.threads > cpus and "cpu" not in job.machine.assumed and loaded.kind != "gpu":
        yield notes.ThreadsWait(settings.threads, cpus)
    if settings.split_mode == "row" and len(loaded.gpus) > 1:
        yield notes.RowSplitAsLayers()
    if job.model.passes.max() > 1 and len(set(loaded.schedule.layout.home.tolist())) > 1:
        yield notes.LoopedBlocksDealt()
    yield from _about_hot_experts(loaded)
    yield from engine_warnings(job, settings)
    asks_for_layers = job.settings.n_gpu_layers and not job.settings.leaves_layers_open
    if asks_for_layers and not job.machine.has_more_than_host:
        yield notes.NoGpuForLayers()
    if settings.by_hand:
        rules = tuple(rule.text for rule in rules_without_flags(job, settings))
        yield notes.NoFlagsForRules(job.engine.label, rules)


def _about_hot_experts(loaded: Loaded) -> Iterator[Note]:
    job, settings, hot = loaded.job, loaded.settings, loaded.schedule.hot
    if loaded.hot_set_lacks_flags:
        yield notes.NoFlagsForHotSet(job.engine.about.title)
    elif settings.moe_cache_mib and loaded.expert_hit_rate is None:
        yield notes.ExpertCacheUnused()
    elif settings.hot_experts and loaded.expert_hit_rate is None:
        has_gpu = loaded.schedule.layout.first_gpu is not None
        yield notes.HotSetUnused(bool(job.model.n_experts), has_gpu)
    is_sized = settings.states("hot_experts") or (hot is not None and any(hot.shares))
    if settings.states("expert_policy") and not is_sized:
        yield notes.PolicyWithoutShare()


def _about_evidence(loaded: Loaded) -> Iterator[Note]:
    about, corrections = loaded.job.engine.about, loaded.job.corrections
    if about.basis:
        yield notes.RestsOnRuns(about.name, about.basis)
    if features := unvalidated(loaded):
        yield notes.Unvalidated(tuple(features))
    if corrections and corrections.constants not in ("", fingerprint()):
        yield notes.CalibrationOutdated()
    if corrections and corrections.on(loaded.job.machine) is not corrections:
        yield notes.CalibrationOfOtherHost(corrections.cpu)
