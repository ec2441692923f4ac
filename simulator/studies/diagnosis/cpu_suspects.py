"""Causes in how the threads meet the cores. Decode waits for its slowest thread; prefill less."""

from collections.abc import Iterator

from simulator.engines.loaded import Loaded
from simulator.physics.timing.step import HOST_TERMS
from simulator.studies.diagnosis.suspect import (
    Severity,
    Suspect,
    on_system,
    option_for,
    slowing,
    with_settings,
)

_SEE_CORES = {
    "windows": "In Task Manager, show the logical processors, and see which are busy.",
    "macos": "In Activity Monitor's CPU history, see which cores are busy.",
    "linux": "In `htop`, see which cores are busy.",
}
_PIN = {"windows": "start it with `start /high /affinity`", "linux": "pin it with `taskset`"}
_SEE_NODES = {
    "windows": "In Task Manager, show the CPU's graph by NUMA node.",
    "linux": "`numastat -p` shows on which nodes its memory is.",
}
_BIND = {
    "windows": "Start it with `start /node 0`, or switch on node interleaving in the firmware.",
    "linux": "Empty the page cache, then start it with `numactl --interleave=all`, or with "
    "`numactl --cpunodebind=0 --membind=0` if it fits on one node.",
}


def _slower_host(*factors: float) -> list[Severity]:
    return slowing("the CPU's work", (*HOST_TERMS, "handover"), factors, prefill_power=0.15)


def cpu_suspects(loaded: Loaded) -> Iterator[Suspect]:
    if not loaded.uses_host:
        return
    job, machine = loaded.job, loaded.job.machine
    cpu, threads = machine.cpu, loaded.schedule.runtime.threads[0]
    cores = int(min(cpu.cores * cpu.sockets, cpu.quota or threads + cpu.cores * cpu.sockets))
    is_named, is_server = "cpu" not in machine.assumed, cpu.kind in ("server", "workstation")
    if threads > cores and is_named:
        yield Suspect(
            "too many threads",
            8,
            _slower_host(1.3, 2, 4, 10, 25),
            f"{threads} threads on {cores} cores",
            f"Try {option_for(job, threads=max(cores // 2, 1))}, which should not be faster.",
            f"Use {option_for(job, threads=max(cores, 1))} or fewer.",
            with_settings(threads=max(cores, 1)),
        )
    elif machine.os == "linux" and not cpu.quota and (is_server or not is_named):
        yield Suspect(
            "a CPU quota",
            1.2 if is_server else 0.1,
            _slower_host(2, 4, 8, 20),
            "containers and rented machines often get fewer CPUs than they see",
            "Read /sys/fs/cgroup/cpu.max, and run `nproc`.",
            f"Stay well below that, as with {option_for(job, threads=threads // 2 or 1)}.",
        )
    fast = cpu.performance_cores * cpu.sockets
    if cpu.performance_cores < cpu.cores and machine.os != "macos":
        yield Suspect(
            "efficiency cores",
            4 if threads > fast else 0.5,
            _slower_host(1.3, 1.8, 2.5),
            f"only {cpu.performance_cores} of {cpu.cores} cores are fast ones",
            on_system(job, _SEE_CORES),
            f"Use {option_for(job, threads=fast)}, and {on_system(job, _PIN)} on the fast cores.",
            with_settings(threads=min(threads, fast)),
        )
    if cpu.sockets > 1 or (is_server and cpu.ccds > 1):
        yield Suspect(
            "NUMA",
            3 if cpu.sockets > 1 else 0.3,
            _slower_host(1.4, 2, 3, 6, 20) if cpu.sockets > 1 else _slower_host(1.4, 2, 3),
            f"{cpu.sockets} sockets" if cpu.sockets > 1 else "the firmware can split it into nodes",
            on_system(job, _SEE_NODES),
            on_system(job, _BIND),
        )
