"""80% ranges: cross-validated errors by kind of placement, widened by what was assumed."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from simulator.inputs.runs.shipped import fitted
from simulator.studies.components import learnt_share
from simulator.studies.pipeline import Loaded, Step
from simulator.timing.step import GPU_TERMS, HOST_TERMS
from simulator.units import Quantity

# For each kind of placement, the bounds of log(measured / predicted).
RangeTable: TypeAlias = Mapping[str, Sequence[float]]
CALIBRATED = "calibrated"

# How much each guess adds, in quadrature and in units of the plain range, when the terms that it
# touches fill the step. These are judgements; the percentiles are taken after dividing by them.
_DOUBTS = {
    "cpu": (0.8, (*HOST_TERMS, "handover", "pcie")),
    "ram_speed": (0.6, HOST_TERMS),
    "ram_channels": (0.8, HOST_TERMS),
    "gpu": (0.8, GPU_TERMS),
    "drive": (1.0, ("nvme",)),
}
_SMALL_DOUBT = 0.12  # any guess, whatever it touches
_UNVALIDATED_DOUBT = 1.5
_OTHER_ENGINE_DOUBT = 0.7
_RUNS_FOR_FULL_TRUST = 3


def unvalidated(loaded: Loaded) -> list[str]:
    """What this prediction relies on that few or no measurements check."""
    job, footprint = loaded.job, loaded.footprint
    uses_host = loaded.kind not in ("gpu", "unified")
    in_use = [job.machine.gpus[index] for index in loaded.placement.gpus]
    features = {
        "vLLM": job.engine.name == "vllm",
        "speculative decoding": job.draft is not None,
        "paging": min(footprint.expert_residency, footprint.dense_residency) < 1,
        "several sockets": uses_host and job.machine.cpu.sockets > 1,
        "the expert cache's CPU share": bool(
            footprint.buffers.cache and job.settings.moe_cache_cpu_share
        ),
        "a custom cache width": job.workload.cache_bits is not None,
        "unified memory with a card": len({gpu.integrated for gpu in in_use}) > 1,
    }
    return [name for name, is_used in features.items() if is_used]


def widening(loaded: Loaded, step: Step) -> Quantity:
    job = loaded.job
    variance: Quantity = 1 + _UNVALIDATED_DOUBT**2 * len(unvalidated(loaded))
    variance += _SMALL_DOUBT**2 * (len(job.machine.assumed) + job.model.estimated_mix)
    variance += _OTHER_ENGINE_DOUBT**2 * (job.engine.name != "llama.cpp")
    for topic in _DOUBTS.keys() & job.machine.assumed.keys():
        doubt, terms = _DOUBTS[topic]
        variance = variance + (doubt * sum(step.seconds[term] for term in terms) / step.total) ** 2
    return np.sqrt(variance)


def speed_range(loaded: Loaded, phase: str, step: Step) -> tuple[Quantity, Quantity]:
    """The low and high tok/s. A calibration narrows them as far as it knows the step."""
    table: RangeTable = fitted()["ranges"][phase]
    wide = widening(loaded, step)
    runs = loaded.job.corrections.runs if loaded.job.corrections else 0
    trust = learnt_share(loaded, phase, step) * np.sqrt(min(runs / _RUNS_FOR_FULL_TRUST, 1))
    trust = trust * (loaded.kind != "overflowing" and not unvalidated(loaded))
    low, high = (
        step.tok_s * np.exp((1 - trust) * plain * wide + trust * calibrated)
        for plain, calibrated in zip(table[loaded.kind], table[CALIBRATED], strict=True)
    )
    return low, high


def vram_range_mib(total_mib: float) -> tuple[float, float]:
    """Errors come from the desktop, the runtime and the mix, so they hardly grow with size."""
    below, above = fitted()["ranges"]["vram_mib"]
    return (max(total_mib + below, 0.0), total_mib + above) if total_mib else (0.0, 0.0)
