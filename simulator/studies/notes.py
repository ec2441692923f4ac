"""The assumptions and warnings of a prediction, in plain words."""

import math

from simulator.domain.notes import AnyNote
from simulator.engines.llama_cpp.assign import override_warnings
from simulator.engines.loaded import Loaded
from simulator.engines.parser import option_name
from simulator.engines.scheduling import rules_without_flags
from simulator.engines.settings import AUTO
from simulator.fitting.features import unvalidated
from simulator.fitting.fitted import fingerprint
from simulator.fitting.ranges import vram_range_mib
from simulator.physics.memory.buffers import lazy_bytes
from simulator.physics.memory.capacity import desktop_mib, ram_reserve_bytes
from simulator.studies.context_fit import needed_context
from simulator.studies.server_limits import limits_for_ram
from simulator.units import GIB, MIB

_PAGE_BYTES = 4096
_OF_A_REMOTE = ("os", "backend", "gpu", "gpu_size", "gpu_share")  # what its GPUs depend on


def assumptions_of(loaded: Loaded) -> list[AnyNote]:
    job = loaded.job
    machine, workload, context = job.machine, job.workload, loaded.schedule.context
    uses_host = loaded.uses_host
    build = (
        f"as of build b{job.engine.build.number}" if job.engine.build.stated else "a current build"
    )
    cache = f"{workload.depth} tokens" if workload.depth else "no tokens"
    notes = [
        f"The engine is {job.engine.label}, {build}.",
        f"The cache holds {cache} (--depth) and the prompt has {workload.prompt} (--prompt).",
        *job.model.assumptions,
        *job.assumptions,
        *(
            text
            for topic, text in machine.assumed.items()
            if topic != "drive" or loaded.kind == "overflowing"
        ),
        f"The system keeps {ram_reserve_bytes(machine) / GIB:g} GiB of RAM.",
    ]
    if talk := workload.conversation:
        notes.append(
            f"The {talk.name} workload opens with {talk.opening:,} tokens, and has {talk.turns} "
            f"turn{'s' * (talk.turns > 1)} of {talk.prompt:,} in and {talk.reply:,} out."
        )
    if machine.remotes and "remote" not in machine.assumed:
        notes += [
            f"Remote {number}: {text}"
            for number, remote in enumerate(machine.remotes, 1)
            for topic, text in remote.assumed.items()
            if topic in _OF_A_REMOTE or (topic != "drive" and not remote.gpus)
        ]
    if machine.remotes and machine.network:
        latency = machine.network.latency_us
        notes.append(f"A round trip over the network takes {latency:g} microseconds (latency_us).")
    if not job.settings.states("ctx"):
        notes.append(f"No context was given: the engine takes {context.n_ctx} tokens.")
    if context.sequences > workload.parallel:
        notes.append(
            f"Memory is sized for {context.sequences} sequences, "
            f"and {workload.parallel} is decoded (--parallel)."
        )
    if uses_host and not loaded.settings.threads:
        notes.append(f"The CPU runs {loaded.schedule.runtime.threads[0]} threads.")
    first = next((machine.gpus[gpu] for gpu in loaded.gpus if gpu < len(machine.gpus)), None)
    if first and not first.integrated:
        if first.free_mib is None and first.desktop_mib is None:
            desktop = desktop_mib(machine, machine.gpus[0], True)
            notes.append(f"The desktop takes {desktop:g} MiB of the first GPU (desktop_mib).")
        if (uses_host or len(loaded.gpus) > 1) and first.link_is_unknown:
            notes.append(f"The first GPU's link is {machine.link(first)} (--pcie).")
    if lazy := lazy_bytes(loaded.schedule.layout):
        notes.append(
            f"A look-up table of {lazy / GIB:.1f} GiB stays on disk and is read by the row."
        )
    if job.draft:
        length = loaded.settings.draft_tokens
        notes += [
            f"{length} tokens are drafted, and each is accepted {workload.acceptance:.0%} of "
            "the time (--acceptance)."
        ]
        notes += job.draft.assumptions
    if job.corrections:
        is_carried = job.corrections.models and job.model.shapes_name not in job.corrections.models
        notes.append(
            f"Calibrated on {job.corrections.runs} run(s) of this machine"
            + (", with another model, so the range stays wide." if is_carried else ".")
        )
    return notes


def warnings_of(loaded: Loaded) -> list[AnyNote]:
    return prediction_warnings(loaded) + context_warnings(loaded)


def prediction_warnings(loaded: Loaded) -> list[AnyNote]:
    """A prediction has a field for a context that is too short, so that needs no warning."""
    return _memory_warnings(loaded) + general_warnings(loaded)


def context_warnings(loaded: Loaded) -> list[AnyNote]:
    needed, tokens = needed_context(loaded), loaded.schedule.context.n_ctx
    if needed is None:
        return []
    return [f"A context of {tokens:,} tokens is too short; this needs {needed:,}."]


def general_warnings(loaded: Loaded) -> list[AnyNote]:
    """Those that are about neither the memory that is left nor the room in the context."""
    job = loaded.job
    found = [*job.warnings, *job.model.warnings, *job.machine.warnings]
    for number, remote in enumerate(job.machine.remotes * ("remote" not in job.machine.assumed), 1):
        found += [f"Remote {number}: {warning}" for warning in remote.warnings]
    found += [
        f"{gpu.name} is said to have {gpu.free_mib:,.0f} MiB free, which is more than its "
        f"{gpu.vram_gib:g} GiB; that figure is used."
        for gpu in job.machine.all_gpus
        if gpu.free_mib and gpu.free_mib > gpu.vram_gib * 1024 and not gpu.integrated
    ]
    found += override_warnings(job.model, job.settings.overrides) + _setting_warnings(loaded)
    if loaded.settings.by_hand:
        rules = ", ".join(rule.text for rule in rules_without_flags(job, loaded.settings))
        found.append(
            f"{job.engine.label} has no flags for --place {rules}. Those shown come nearest, "
            "and will not give these figures."
        )
    if job.engine.basis:
        found.append(
            f"{job.engine.name} rests on measured runs, not on its source: {job.engine.basis}."
        )
    if features := unvalidated(loaded):
        found.append(
            f"Unvalidated, with few or no measurements and so a wider range: {', '.join(features)}."
        )
    if job.corrections and job.corrections.constants not in ("", fingerprint()):
        found.append(
            "The calibration was made for older constants, and holds no runs to refit; "
            "it applies as it is. `moesim measure` makes a new one."
        )
    if job.corrections and job.corrections.on(job.machine) is not job.corrections:
        found.append(
            f"The calibration's host is {job.corrections.cpu}, so only its GPU corrections apply."
        )
    return found


def _memory_warnings(loaded: Loaded) -> list[AnyNote]:
    found = _gpu_warnings(loaded)
    footprint, devices = loaded.footprint, loaded.job.machine.devices
    if short := footprint.short[devices.host] / GIB:
        effect = ""
        if not loaded.schedule.runtime.pages:
            effect = ": without mmap it cannot load"
        elif footprint.outcome != "oom":
            effect = ": weights page in from the drive"
        found.append(f"RAM is {short:,.1f} GiB short{effect}.")
    for number, short in enumerate(footprint.short[devices.host + 1 : devices.drive] / GIB, 1):
        if short:
            found.append(f"The RAM of remote {number} is {short:,.1f} GiB short.")
    if footprint.outcome == "ok" and (limits := limits_for_ram(loaded)):
        words = " ".join(f"{option_name(name)} {value}" for name, value in limits.items())
        found.append(
            f"The server's caches can outgrow the {max(footprint.ram_left, 0) / GIB:.1f} GiB "
            f"of RAM that is left; add {words}."
        )
    return found


def _gpu_warnings(loaded: Loaded) -> list[AnyNote]:
    footprint, machine, found = loaded.footprint, loaded.job.machine, []
    for index, gpu in enumerate(machine.all_gpus):
        name, short = f"GPU {index} ({gpu.name})", footprint.short[index] / MIB
        if footprint.spilled[index]:
            found.append(f"{name} spills {short:,.0f} MiB into shared memory, which is slow.")
        elif short:
            advice = " Its share of the memory can be raised (gpu_share)." if gpu.integrated else ""
            found.append(f"{name} is {short:,.0f} MiB short.{advice}")
        elif needed_gib := _raised_limit_gib(loaded, index):
            os = machine.computers[machine.devices.computer[index]].os
            found.append(
                f"{name} may take {gpu.default_limit_gib:g} GiB by default. "
                f"Raise that to {needed_gib} GiB first, {_how_to_raise(os, needed_gib)}."
            )
    return found


def _raised_limit_gib(loaded: Loaded, gpu: int) -> int | None:
    """What an integrated GPU's limit must be raised to, or None if its default surely does."""
    card = loaded.job.machine.all_gpus[gpu]
    if not card.default_limit_gib or card.default_limit_gib >= card.vram_gib:
        return None
    high_gib = vram_range_mib(loaded, gpu)[1] * MIB / GIB
    if high_gib <= card.default_limit_gib:
        return None
    return math.ceil(min(high_gib, card.vram_gib))


def _how_to_raise(os: str, gib: int) -> str:
    if os == "linux":
        return f"with the kernel parameter ttm.pages_limit={gib * GIB // _PAGE_BYTES}"
    return "in the graphics driver's settings or the BIOS"


def _setting_warnings(loaded: Loaded) -> list[AnyNote]:
    job, settings, context = loaded.job, loaded.settings, loaded.schedule.context
    cpu, found = job.machine.cpu, []
    if settings.ubatch > settings.batch:
        found.append(f"-ub is capped at -b, which is {settings.batch}; raise that too.")
    if context.cells > job.model.longest_context + 255:
        found.append(
            f"The context is beyond the {job.model.training_context} tokens that the model states."
        )
    available = min(cpu.threads * cpu.sockets, cpu.quota or math.inf)
    if settings.threads > available and "cpu" not in job.machine.assumed and loaded.kind != "gpu":
        found.append(f"{settings.threads} threads on {available:g} CPUs wait for each other.")
    if settings.split_mode == "row" and len(loaded.gpus) > 1:
        found.append("-sm row is not modelled; this is -sm layer.")
    if job.model.passes.max() > 1 and len(set(loaded.schedule.layout.home.tolist())) > 1:
        found.append(
            "llama.cpp counts a looped block once for each pass when it deals out layers, which "
            "is not modelled; each device's share may differ."
        )
    if settings.moe_cache_mib and loaded.footprint.buffers.cache is None:
        found.append(
            "The expert cache is unused: it is too small, or no block has all its experts on "
            "the host."
        )
    found += job.engine.warnings(job, settings)
    if not job.machine.has_more_than_host and job.settings.n_gpu_layers not in (0, AUTO):
        found.append("The machine has no GPU, so -ngl does nothing.")
    return found
