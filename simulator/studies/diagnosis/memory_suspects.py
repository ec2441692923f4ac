"""Causes in how much memory there is, and in how fast the RAM runs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from simulator.engines.loaded import Loaded
from simulator.physics.memory.capacity import ram_reserve_bytes
from simulator.physics.memory.footprint import COMFORTABLE_RAM, can_spill
from simulator.readers.machine import catalogue
from simulator.studies.diagnosis.placement import flags_text, replanned
from simulator.studies.diagnosis.suspect import (
    Change,
    Severity,
    Suspect,
    on_system,
    with_machine_figures,
    with_settings,
)
from simulator.studies.stages import load_settled
from simulator.units import GIB, MIB

_TAKEN_MIB = (1000, 2000, 3500, 6000)  # of VRAM, by a browser, a game or a second model
_WITHOUT_XMP = {"DDR4": (2133, 2400), "DDR5": (3600, 4800)}  # what modules start at
_FAR_BELOW_USUAL = 0.7
_BUSIEST: dict[str, Any] = {"slowed": ("shared_memory",), "factor": 4}
_SEE_SPILL = {
    "windows": "In Task Manager, look at the GPU's shared memory while it decodes.",
    "linux": "Look at the card's memory and its GTT with `nvtop` while it decodes.",
}
_SEE_DRIVE = {
    "windows": "In Task Manager, the drive should be idle while it decodes.",
    "macos": "In Activity Monitor, the disk should be idle while it decodes.",
    "linux": "In `vmstat 1`, the column bi should stay near 0 while it decodes.",
}
_SEE_MODULES = {
    "windows": "Task Manager's memory page shows the speed and the slots in use.",
    "linux": "`sudo dmidecode -t memory` shows each slot and its configured speed.",
}


def memory_suspects(loaded: Loaded) -> Iterator[Suspect]:
    yield from _spill(loaded)
    if loaded.uses_host and loaded.schedule.runtime.pages:
        yield from _paging(loaded)
    machine = loaded.job.machine
    if not machine.ram.measured_gbs and not machine.ram.type.startswith("LP"):
        yield from _modules(loaded)


def _spare_vram(loaded: Loaded) -> float:
    held = loaded.footprint
    return float(min((held.capacity - held.total)[loaded.gpus], default=math.inf))


def _with_vram_taken(mib: float) -> Change:
    def change(loaded: Loaded) -> Loaded:
        job = loaded.job.with_workload(reserve_mib=loaded.job.workload.reserve_mib + mib)
        return load_settled(job, loaded.settings.stating(managed_memory=True))

    return change


def _spill(loaded: Loaded) -> Iterator[Suspect]:
    job, spare = loaded.job, _spare_vram(loaded) / MIB
    may_spill = can_spill(job.machine, loaded.schedule.runtime)
    is_discrete = any(not job.machine.all_gpus[gpu].integrated for gpu in loaded.gpus)
    taken = [mib for mib in _TAKEN_MIB if mib > spare]
    if not is_discrete or not taken or not (spare < 0 or may_spill or "os" in job.machine.assumed):
        return
    severities = [
        Severity(f"with {mib:,} MiB more of it taken", _with_vram_taken(mib)) for mib in taken
    ]
    # The physics spills an even share. A driver may move what every token reads.
    severities += [
        one._replace(words=f"{one.words} and the busiest weights moved", **_BUSIEST)
        for one in severities
    ]
    fitting = replanned(_with_vram_taken(taken[0])(loaded) if spare > 0 else loaded)
    fix = f"Close other programs that use the GPU, or run with {fitting and flags_text(fitting)}."
    if spare < 0:
        spilling = Severity(change=with_settings(managed_memory=True))
        severities = [
            spilling,
            spilling._replace(words="with the busiest weights moved", **_BUSIEST),
        ]
        fix = f"Run with {fitting and flags_text(fitting)}."
    yield Suspect(
        "spill",
        30 if spare < 0 else (2.5 if may_spill else 0.5) * len(taken) / len(_TAKEN_MIB),
        severities,
        f"{abs(spare):,.0f} MiB of VRAM is predicted {'over' if spare < 0 else 'to spare'}",
        on_system(job, _SEE_SPILL),
        fix if fitting else "Use a shorter context or a smaller quantisation.",
        lambda own: fitting or own,
        is_stated=spare < 0,
        is_certain=spare < 0,
    )


def _with_weights_on_drive(share: float) -> Change:
    def change(loaded: Loaded) -> Loaded:
        machine, held = loaded.job.machine, loaded.footprint
        host = machine.devices.host
        size = held.capacity[host] - held.ram_left - share * held.buffers.weights[host]
        reserve = ram_reserve_bytes(machine) / GIB
        ram = replace(machine.ram, size_gib=size / GIB, reserve_gib=reserve)
        return load_settled(replace(loaded.job, machine=replace(machine, ram=ram)), loaded.settings)

    return change


def _paging(loaded: Loaded) -> Iterator[Suspect]:
    job, left = loaded.job, loaded.footprint.ram_left
    size = job.machine.ram.size_gib

    def missing(*shares: float) -> list[Severity]:
        words = "with {:.0%} of the host's weights not in RAM"
        return [Severity(words.format(share), _with_weights_on_drive(share)) for share in shares]

    if loaded.footprint.short[job.machine.devices.host]:
        needed = math.ceil((size or 0) + (COMFORTABLE_RAM - left) / GIB)
        yield Suspect(
            "paging",
            30,
            [Severity(), *missing(0.6)],
            f"{-left / GIB:.1f} GiB of RAM is predicted short",
            on_system(job, _SEE_DRIVE),
            f"Use a smaller quantisation, or have {needed} GiB of RAM.",
            with_machine_figures(ram_gib=needed),
            is_stated=True,
            is_certain=True,
        )
    elif not size or left < 2 * COMFORTABLE_RAM:
        yield Suspect(
            "paging",
            0.3 if not size or left > COMFORTABLE_RAM else 1.5,
            missing(0.05, 0.15, 0.3, 0.5),
            f"{left / GIB:.1f} GiB of RAM is predicted to spare" if size else "RAM may be short",
            on_system(job, _SEE_DRIVE),
            "Close other programs, or use a smaller quantisation.",
        )
    if not job.engine.is_benchmark:  # which warms up first
        yield Suspect(
            "a cold start",
            0.1,
            missing(0.15, 0.4, 0.7),
            "mapped weights are read from the drive on first use",
            "Send a second request, and time that.",
            "It passes by itself.",
        )


def _modules(loaded: Loaded) -> Iterator[Suspect]:
    job, ram = loaded.job, loaded.job.machine.ram
    mts, channels, check = float(ram.mts), float(ram.channels), on_system(job, _SEE_MODULES)
    is_assumed = not job.machine.assumed.keys().isdisjoint({"ram_channels", "two_channels"})
    if channels > 1 and (is_assumed or ram.modules):
        yield Suspect(
            "memory on one channel",
            1 if is_assumed else 0.3,  # a pair can sit in the wrong slots
            [
                Severity(f"on {n:g}", with_machine_figures(ram_channels=n))
                for n in sorted({max(channels // 4, 1), channels // 2})
            ],
            f"the prediction takes {channels:g} channels",
            check,
            "Put a module on each channel, in the slots that the board's manual names.",
        )
    if job.machine.cpu.kind != "desktop":
        return
    usual = float(catalogue.memory_kinds()[ram.type]["typical_mts"])
    name, fix = "memory below its rated speed", "Switch on XMP or EXPO in the firmware."
    if mts < _FAR_BELOW_USUAL * usual:
        fact = f"{mts:g} MT/s is far below the usual {usual:g}"
        mend = with_machine_figures(ram_mts=usual)
        yield Suspect(name, 10, [Severity()], fact, check, fix, mend, is_stated=True)
    elif slower := [speed for speed in _WITHOUT_XMP.get(ram.type, ()) if speed < mts]:
        severities = [Severity(f"at {n}", with_machine_figures(ram_mts=n)) for n in slower]
        yield Suspect(name, 1, severities, f"the prediction takes {mts:g} MT/s", check, fix)
