"""The assumptions and warnings of a prediction, in plain words."""

import math

from simulator.engines.llama_cpp.assign import override_warnings
from simulator.engines.parser import option_name
from simulator.engines.scheduling import rules_without_flags
from simulator.engines.settings import AUTO
from simulator.fitting.features import unvalidated
from simulator.fitting.fitted import fingerprint
from simulator.fitting.pipeline import Loaded
from simulator.physics.memory.buffers import lazy_bytes
from simulator.physics.memory.capacity import desktop_mib, ram_reserve_bytes
from simulator.physics.memory.footprint import can_spill
from simulator.studies.server_limits import limits_for_ram
from simulator.units import GIB, MIB

_TIGHT_VRAM = 256 * MIB
_OF_A_REMOTE = ("os", "backend", "gpu", "gpu_size", "gpu_share")  # what its GPUs depend on


def assumptions_of(loaded: Loaded) -> list[str]:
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


def warnings_of(loaded: Loaded) -> list[str]:
    return _memory_warnings(loaded) + general_warnings(loaded)


def general_warnings(loaded: Loaded) -> list[str]:
    """Those that are not about how much memory is left."""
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


def _memory_warnings(loaded: Loaded) -> list[str]:
    job, footprint, found = loaded.job, loaded.footprint, []
    runtime, devices = loaded.schedule.runtime, job.machine.devices
    for index, gpu in enumerate(job.machine.all_gpus):
        name, short = f"GPU {index} ({gpu.name})", footprint.short[index] / MIB
        left = footprint.capacity[index] - footprint.total[index]
        if footprint.spilled[index]:
            found.append(
                f"{name} spills {short:,.0f} MiB into shared memory, which is slow; "
                "move more to the CPU."
            )
        elif short:
            advice = " Its share of the memory can be raised (gpu_share)." * gpu.integrated
            found.append(f"{name} is {short:,.0f} MiB short.{advice}")
        elif gpu.default_limit_gib and footprint.total[index] > gpu.default_limit_gib * GIB:
            found.append(
                f"{name} needs more than its default {gpu.default_limit_gib:g} GiB: "
                "raise the driver's limit."
            )
        elif left < _TIGHT_VRAM and not runtime.claimed_share:
            risk = (
                "spill"
                if can_spill(job.machine.computers[devices.computer[index]], runtime)
                else "fail to load"
            )
            found.append(f"{name} has only {left / MIB:,.0f} MiB to spare, so it may {risk}.")
    if short := footprint.short[devices.host] / GIB:
        paging = ": weights page in from the drive" * (footprint.outcome != "oom")
        effect = paging if runtime.pages else ": without mmap it cannot load"
        found.append(f"RAM is {short:,.1f} GiB short{effect}.")
    for number, short in enumerate(footprint.short[devices.host + 1 : devices.drive] / GIB, 1):
        found += [f"The RAM of remote {number} is {short:,.1f} GiB short."] * bool(short)
    if footprint.outcome != "oom" and (limits := limits_for_ram(loaded)):
        words = " ".join(f"{option_name(name)} {value}" for name, value in limits.items())
        found.append(
            "The server's prompt cache and checkpoints can outgrow the "
            f"{max(footprint.ram_left, 0) / GIB:.1f} GiB of RAM that is left, and it would then "
            f"slow down; {words} would keep them within it."
        )
    if footprint.outcome == "oom":
        found.append("It does not fit. The speeds are those that enough memory would give.")
    return found


def _setting_warnings(loaded: Loaded) -> list[str]:
    job, settings, context = loaded.job, loaded.settings, loaded.schedule.context
    cpu, found = job.machine.cpu, []
    if (conversation := job.workload.conversation) and conversation.tokens > context.cells:
        found.append(
            f"The workload reaches {conversation.tokens} tokens, beyond the context of "
            f"{context.cells}; raise -c."
        )
    elif job.workload.depth > context.cells:
        found.append(
            f"The depth of {job.workload.depth} is beyond the context of {context.cells}; raise -c."
        )
    elif context.streams == 1 and job.workload.depth * job.workload.parallel > context.cells:
        found.append(
            f"The sequences share {context.cells} tokens, too few at this depth; raise -c."
        )
    if job.workload.prompt > context.cells:
        found.append(f"The prompt is longer than the context of {context.cells}; raise -c.")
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
