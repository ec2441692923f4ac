"""Causes in how much memory there is, and in how fast the RAM runs."""

import math
from collections.abc import Iterator
from dataclasses import replace

from simulator.engines.loaded import Loaded
from simulator.physics.memory.capacity import ram_reserve_bytes
from simulator.physics.memory.footprint import COMFORTABLE_RAM, can_spill
from simulator.readers.machine import catalogue
from simulator.studies.diagnosis import notes
from simulator.studies.diagnosis.placement import arguments_of, replanned
from simulator.studies.diagnosis.suspect import (
    AS_DESCRIBED,
    Change,
    Severity,
    Suspect,
    with_machine_figures,
    with_settings,
)
from simulator.studies.stages import load_settled
from simulator.units import GIB, MIB

_TAKEN_MIB = (1000, 2000, 3500, 6000)  # of VRAM, by a browser, a game or a second model
_WITHOUT_XMP = {"DDR4": (2133, 2400), "DDR5": (3600, 4800)}  # what modules start at
_FAR_BELOW_USUAL = 0.7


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
    job, spare_mib = loaded.job, _spare_vram(loaded) / MIB
    if all(job.machine.all_gpus[gpu].integrated for gpu in loaded.gpus):
        return
    may_spill = can_spill(job.machine, loaded.schedule.runtime)
    taken = [mib for mib in _TAKEN_MIB if mib > spare_mib]
    is_over = spare_mib < 0
    if is_over:
        prior, severities = 30.0, [Severity(change=with_settings(managed_memory=True))]
    elif taken and (may_spill or "os" in job.machine.assumed):
        prior = (2.5 if may_spill else 0.5) * len(taken) / len(_TAKEN_MIB)
        # An engine that places the model avoids VRAM that is taken. On Windows it spills anyway.
        if job.machine.os != "windows" and (loaded.is_self_placed or job.may_set_layers):
            prior /= 5
        severities = [Severity(mib, _with_vram_taken(mib)) for mib in taken]
    else:
        return
    # The physics spills an even share. A driver may move what every token reads.
    severities += [one._replace(slowed=["shared_memory"], factor=4) for one in severities]
    fitting = replanned(loaded if is_over else _with_vram_taken(taken[0])(loaded))
    fault = notes.Spill(spare_mib, arguments_of(fitting) if fitting else None)
    yield Suspect(
        fault, prior, severities, lambda own: fitting or own, is_stated=is_over, is_certain=is_over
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


def _missing(*shares: float) -> list[Severity]:
    return [Severity(share, _with_weights_on_drive(share)) for share in shares]


def _paging(loaded: Loaded) -> Iterator[Suspect]:
    job, left = loaded.job, loaded.footprint.ram_left
    size_gib = job.machine.ram.size_gib
    if loaded.footprint.short[job.machine.devices.host]:
        needed_gib = math.ceil((size_gib or 0) + (COMFORTABLE_RAM - left) / GIB)
        fault, mend = (
            notes.Paging(-left / GIB, needed_gib),
            with_machine_figures(ram_gib=needed_gib),
        )
        severities = [AS_DESCRIBED, *_missing(0.6)]
        yield Suspect(fault, 30, severities, mend, is_stated=True, is_certain=True)
    elif not size_gib or left < 2 * COMFORTABLE_RAM:
        prior = 1.5 if size_gib and left <= COMFORTABLE_RAM else 0.3
        tight = notes.TightRam(left / GIB if size_gib else None)
        yield Suspect(tight, prior, _missing(0.05, 0.15, 0.3, 0.5))
    if not job.engine.is_benchmark:  # which warms up first
        yield Suspect(notes.ColdStart(), 0.1, _missing(0.15, 0.4, 0.7))


def _modules(loaded: Loaded) -> Iterator[Suspect]:
    machine, ram = loaded.job.machine, loaded.job.machine.ram
    mts, channels = float(ram.mts), float(ram.channels)
    is_assumed = "ram_channels" in machine.assumed or "two_channels" in machine.assumed
    if channels > 1 and (is_assumed or ram.modules):  # a pair can sit in the wrong slots
        fewer = sorted({max(channels // 4, 1), channels // 2})
        severities = [Severity(n, with_machine_figures(ram_channels=n)) for n in fewer]
        yield Suspect(notes.OneChannel(channels), 1 if is_assumed else 0.3, severities)
    if machine.cpu.kind != "desktop":
        return
    usual = float(catalogue.memory_kinds()[ram.type]["typical_mts"])
    if mts < _FAR_BELOW_USUAL * usual:
        mend = with_machine_figures(ram_mts=usual)
        yield Suspect(notes.SlowModules(mts, usual), 10, [AS_DESCRIBED], mend, is_stated=True)
    elif slower := [speed for speed in _WITHOUT_XMP.get(ram.type, ()) if speed < mts]:
        severities = [Severity(n, with_machine_figures(ram_mts=n)) for n in slower]
        yield Suspect(notes.SlowModules(mts), 1, severities)
