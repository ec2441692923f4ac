"""The usual reasons for a slow run, each with its evidence and a way to check it.

A cause scores its weight, times how much of the lost time its resource is blamed for, times how
well the size of the slowdown suits it. The weights are judgements, and only set the order.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from simulator.fitting.pipeline import Loaded
from simulator.physics.memory.footprint import can_spill
from simulator.units import GIB, MIB

_LEAST_SCORE = 0.03


@dataclass(frozen=True)
class Cause:
    name: str
    evidence: str
    check: str


class Clues(NamedTuple):
    loaded: Loaded  # the slowest run
    slowdowns: Mapping[str, float]  # by resource
    blame: Mapping[str, float]  # each resource's share of the lost time
    has_cliff: bool  # a run with more on the GPU was slower
    reprocesses: bool
    prefill_only: bool


class _Suspect(NamedTuple):
    weight: float
    resource: str  # empty if it can slow any
    usual: tuple[float, float]  # the slowdowns that it tends to cause
    cause: Cause


def ranked_causes(clues: Clues) -> list[Cause]:
    def score(suspect: _Suspect) -> float:
        slowdown = clues.slowdowns.get(suspect.resource) or max(clues.slowdowns.values(), default=1)
        low, high = suspect.usual
        outside = math.log(max(low / slowdown, slowdown / high, 1))
        blame = clues.blame.get(suspect.resource, 0) if suspect.resource else 1
        return suspect.weight * blame * math.exp(-2 * outside)

    suspects = [
        *_memory_suspects(clues),
        *_cpu_suspects(clues),
        *_split_suspects(clues),
        *_other_suspects(clues),
    ]
    return [s.cause for s in sorted(suspects, key=score, reverse=True) if score(s) >= _LEAST_SCORE]


def _memory_suspects(clues: Clues) -> Iterator[_Suspect]:
    job, footprint, ram = clues.loaded.job, clues.loaded.footprint, clues.loaded.job.machine.ram
    spare = min((footprint.capacity - footprint.total)[clues.loaded.gpus], default=math.inf)
    may_spill = can_spill(job.machine, clues.loaded.schedule.runtime) or "os" in job.machine.assumed
    host = job.machine.devices.host
    is_over = footprint.short[:host].any()
    if is_over or (may_spill and (clues.has_cliff or spare < 1.5 * GIB)):
        evidence = (
            f"{abs(spare) / MIB:,.0f} MiB of VRAM is predicted "
            f"{'over' if spare < 0 else 'to spare'}"
        )
        evidence += ", and speed falls as more is put on the GPU" * clues.has_cliff
        check = (
            "Raise --n-cpu-moe by 2: if speed rises, it spilled. On Windows, "
            "watch shared GPU memory."
        )
        weight = 5 if is_over or clues.has_cliff else 0.7
        yield _Suspect(weight, "", (1, 30), Cause("spill", evidence, check))
    if footprint.total[host] > GIB and (footprint.ram_left < 6 * GIB or not ram.size_gib):
        is_short = footprint.short[host] > 0
        evidence = (
            f"{abs(footprint.ram_left) / GIB:.1f} GiB of RAM is predicted "
            f"{'short' if footprint.ram_left < 0 else 'to spare'}"
        )
        cause = Cause(
            "paging",
            evidence if ram.size_gib else "the size of the RAM is not known",
            "Watch the drive while it decodes: it should be idle.",
        )
        yield (
            _Suspect(5, "", (1, 100), cause)
            if is_short
            else _Suspect(0.8 if ram.size_gib else 0.3, "host", (2, 100), cause)
        )
    if not ram.measured_gbs:
        check = (
            f"Run `moesim detect` and compare its measured bandwidth with {ram.peak_gbs:.0f} GB/s; "
        )
        yield _Suspect(
            0.8,
            "host",
            (1.15, 1.7),
            Cause(
                "memory below its rated speed",
                f"the prediction takes {ram.mts:g} MT/s",
                check + "switch on XMP or EXPO.",
            ),
        )
        if ram.channels > 1:
            yield _Suspect(
                0.7,
                "host",
                (1.6, max(2.3, float(ram.channels) / 2)),
                Cause(
                    "memory on one channel",
                    f"the prediction takes {ram.channels:g} channels",
                    check + "look at which slots are filled.",
                ),
            )


def _cpu_suspects(clues: Clues) -> Iterator[_Suspect]:
    machine = clues.loaded.job.machine
    cpu, threads = machine.cpu, clues.loaded.schedule.runtime.threads[0]
    cores, is_server = cpu.cores * cpu.sockets, cpu.kind == "server" or "cpu" in machine.assumed
    is_over = threads > cores or threads > 48
    check = f"Try -t {max(min(cores, threads, 64) // 2, 1)} and -t {max(min(cores - 1, 48), 1)}."
    yield _Suspect(
        1.5 if is_over else 0.3,
        "host",
        (1.1, 8),
        Cause("too many threads", f"{threads} threads on {cores} cores", check),
    )
    if cpu.performance_cores < cpu.cores:
        evidence = f"only {cpu.performance_cores} of {cpu.cores} cores are fast ones"
        check = f"Use -t {cpu.performance_cores}, and pin the process to the performance cores."
        yield _Suspect(
            1.4 if threads > cpu.performance_cores else 0.6,
            "host",
            (1.15, 3),
            Cause("efficiency cores", evidence, check),
        )
    evidence = "containers and rented machines often get fewer CPUs than they see"
    yield _Suspect(
        1.6 if is_server else 0.2,
        "host",
        (2.5, 100),
        Cause("a CPU quota", evidence, "Read /sys/fs/cgroup/cpu.max, and keep -t below it."),
    )
    if cpu.sockets > 1 or cpu.kind == "server":
        check = "Run `numactl -H`; then try --numa distribute, or bind the process to one node."
        yield _Suspect(
            1.7 if cpu.sockets > 1 else 0.4,
            "host",
            (1.3, 4),
            Cause("NUMA", f"{cpu.sockets} socket(s) of a server CPU", check),
        )


def _split_suspects(clues: Clues) -> Iterator[_Suspect]:
    """Either can be many times slower than assumed, so even a small share of the step counts."""
    step = clues.loaded.step("prefill" if clues.prefill_only else "decode")
    network = clues.loaded.job.machine.network
    if network and (share := float(step.seconds["network"] / step.total)):
        cause = Cause(
            "a slow network",
            f"{share:.0%} of the predicted step is on {network.name}, "
            f"with a round trip of {network.latency_us:g} microseconds",
            "Measure it with `ping` and `iperf3`, and use a cable in place of Wi-Fi.",
        )
        yield _Suspect(1 + 4 * share, "", (1, 100), cause)
    if share := float(step.seconds["all_reduce"] / step.total):
        cause = Cause(
            "slow exchanges between cards",
            f"{share:.0%} of the predicted step sums their partial results",
            "Compare with -sm layer. On NVIDIA cards, look for NCCL in the build.",
        )
        yield _Suspect(0.7 + 2 * share, "", (1.2, 10), cause)


def _other_suspects(clues: Clues) -> Iterator[_Suspect]:
    job = clues.loaded.job
    if cards := [gpu for gpu in clues.loaded.gpus if gpu < len(job.machine.gpus)]:
        link = job.machine.link(job.machine.gpus[cards[0]])
        check = (
            "Under load, run `nvidia-smi -q -d PCIE` or `lspci -vv`; "
            "the first GPU needs the widest slot."
        )
        yield _Suspect(
            1.5, "link", (1.4, 30), Cause("a narrow link", f"the prediction takes {link}", check)
        )
        check = "Watch its clocks and power draw under load, and try another backend or driver."
        yield _Suspect(
            0.8,
            "gpu",
            (1.2, 5),
            Cause(
                "a throttled GPU or a slow backend", f"the backend is {job.machine.backend}", check
            ),
        )
    if clues.loaded.settings.mmap and not job.engine.is_benchmark:
        cause = Cause(
            "a cold start",
            "mapped weights are read from the drive on first use",
            "Send the same request again, and time that.",
        )
        yield _Suspect(0.6 if clues.prefill_only else 0.25, "", (1.2, 10), cause)
    forgets = any(cache.kind in ("recurrent", "sliding-window") for cache in job.model.caches)
    if clues.reprocesses or (forgets and clues.prefill_only and not job.engine.is_benchmark):
        evidence = (
            "the log says so" if clues.reprocesses else "this model's cache cannot be rolled back"
        )
        check = (
            "Look for 'full prompt re-processing' in the log, "
            "and keep the start of the prompt unchanged."
        )
        yield _Suspect(
            6 if clues.reprocesses else 0.7,
            "",
            (1, 100),
            Cause("a prompt being reprocessed", evidence, check),
        )
    build = job.engine.build
    if not build.stated or build.age_years > 0.4:
        evidence = (
            f"it is {build.age_years * 12:.0f} months old"
            if build.stated
            else "the prediction takes a current one"
        )
        yield _Suspect(
            0.5 if build.stated else 0.3,
            "",
            (1.1, 2),
            Cause("an old build", evidence, "Run `llama-server --version`, and update."),
        )
