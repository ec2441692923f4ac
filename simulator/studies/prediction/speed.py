"""A step's time as a speed, and the moments of a run at which a prediction gives one."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.physics.step import Step
from simulator.physics.timing.step import GPU_TERMS
from simulator.studies.prediction.notes import Bottleneck
from simulator.studies.result import worded
from simulator.units import MIB, Quantity


@dataclass(frozen=True)
class Speed:
    """The speed of decode or of prefill.

    Attributes:
        tok_s: Tokens a second, summed over sequences.
        low, high: Its 80% range.
        bottleneck: The largest term of `seconds`, with an `explanation` in words.
        seconds: By term, for one step. They add up to `tokens_per_step` / `tok_s`.
        depth: Tokens in the cache.
        gpu_busy: The share of the time in which a GPU works.
        disk_mib_per_token: Read from the drive.
    """

    tok_s: float
    low: float
    high: float
    bottleneck: str
    _explanation: Bottleneck
    seconds: dict[str, float]
    tokens_per_step: float
    depth: int
    gpu_busy: float
    disk_mib_per_token: float

    @property
    def explanation(self) -> str:
        return worded(self._explanation)


class Moment(NamedTuple):
    loaded: Loaded
    phase: Phase
    depth: int


def moments_of(loaded: Loaded) -> list[Moment]:
    """Return decode and prefill at the stated depth, and then both with the context full."""
    job, depth = loaded.job, loaded.job.workload.depth
    full = max(loaded.cells_for_each_user, depth)
    continuing = replace(loaded, job=job.with_workload(prefill_from_empty=False))
    return [
        Moment(loaded, "decode", depth),
        Moment(loaded, "prefill", depth),
        Moment(loaded, "decode", full),
        Moment(continuing, "prefill", max(full - job.workload.prompt, depth)),
    ]


def speed_of(loaded: Loaded, step: Step, depth: int, low: Quantity, high: Quantity) -> Speed:
    devices, held = loaded.job.machine.devices, loaded.footprint.total
    tiers = tuple(devices[tier].name for tier in devices.tiers if held[tier])
    seconds = {term: float(value) for term, value in step.seconds.items()}
    largest = max(seconds, key=seconds.__getitem__)
    return Speed(
        tok_s=float(step.tok_s),
        low=float(low),
        high=float(high),
        bottleneck=largest,
        _explanation=Bottleneck(largest, float(seconds[largest] / step.total), tiers),
        seconds=seconds,
        tokens_per_step=float(step.tokens),
        depth=depth,
        gpu_busy=float(gpu_busy(step)),
        disk_mib_per_token=float(step.disk_bytes / step.tokens / MIB),
    )


def gpu_busy(step: Step) -> Quantity:
    """Return the share that a GPU monitor shows, which counts waits on shared memory too."""
    return sum(step.seconds[term] for term in (*GPU_TERMS, "shared_memory", "draft")) / step.total
