"""Causes in how the threads meet the cores."""

from collections.abc import Iterator

from simulator.engines.loaded import Loaded
from simulator.physics.timing.step import HOST_TERMS
from simulator.studies.diagnosis import notes
from simulator.studies.diagnosis.suspect import (
    Severity,
    Suspect,
    option_for,
    slowing,
    with_settings,
)


def _slower_host(*factors: float) -> list[Severity]:
    """Decode waits for its slowest thread, and prefill far less."""
    return slowing((*HOST_TERMS, "handover"), factors, in_prefill=0.15)


def cpu_suspects(loaded: Loaded) -> Iterator[Suspect]:
    if not loaded.uses_host:
        return
    job, machine = loaded.job, loaded.job.machine
    cpu, threads = machine.cpu, loaded.schedule.runtime.threads[0]
    cores = cpu.cores * cpu.sockets
    if cpu.quota:
        cores = int(min(cores, cpu.quota))
    is_named, is_server = "cpu" not in machine.assumed, cpu.kind in ("server", "workstation")
    if threads > cores and is_named:
        enough = max(cores, 1)
        fewer_flags = option_for(job, threads=max(cores // 2, 1))
        fault = notes.TooManyThreads(threads, cores, fewer_flags, option_for(job, threads=enough))
        yield Suspect(fault, 8, _slower_host(1.3, 2, 4, 10, 25), with_settings(threads=enough))
    elif machine.os == "linux" and not cpu.quota and (is_server or not is_named):
        quota = notes.CpuQuota(option_for(job, threads=max(threads // 2, 1)))
        yield Suspect(quota, 1.2 if is_server else 0.1, _slower_host(2, 4, 8, 20))
    if cpu.performance_cores < cpu.cores and machine.os != "macos":
        fast = cpu.performance_cores * cpu.sockets
        yield Suspect(
            notes.EfficiencyCores(cpu.performance_cores, cpu.cores, option_for(job, threads=fast)),
            4 if threads > fast else 0.5,
            _slower_host(1.3, 1.8, 2.5),
            with_settings(threads=min(threads, fast)),
        )
    if cpu.sockets > 1:
        yield Suspect(notes.Numa(cpu.sockets), 3, _slower_host(1.4, 2, 3, 6, 20))
    elif is_server and cpu.ccds > 1:
        yield Suspect(notes.Numa(cpu.sockets), 0.3, _slower_host(1.4, 2, 3))
