"""The one formula: the seconds of each term of a step. The devices take turns, so they add."""

import numpy as np

from simulator.timing import gpu as on_gpu
from simulator.timing.constants import Constants
from simulator.timing.host import host_seconds
from simulator.timing.rates import Rates
from simulator.timing.transfers import handover_seconds, spill_seconds, upload_seconds
from simulator.traffic.records import Traffic
from simulator.units import Quantity

TERMS = {
    "vram": "reading weights from GPU memory",
    "gpu_compute": "GPU arithmetic",
    "gpu_attention": "attention on the GPU",
    "gpu_overhead": "the GPU's fixed cost per layer",
    "ram": "reading weights from system RAM",
    "cpu_compute": "CPU arithmetic",
    "cpu_attention": "attention on the CPU",
    "handover": "hand-overs between devices",
    "pcie": "uploading weights over PCIe",
    "shared_memory": "reading spilled VRAM from shared memory",
    "nvme": "paging weights in from the drive",
    "sampling": "sampling and serving",
    "draft": "running the draft model",
}
GPU_TERMS = ("vram", "gpu_compute", "gpu_attention", "gpu_overhead")
HOST_TERMS = ("ram", "cpu_compute", "cpu_attention")
TIERS = {
    "gpu": (*GPU_TERMS, "draft"),
    "host": HOST_TERMS,
    "link": ("pcie", "handover"),
    "shared": ("shared_memory",),
    "nvme": ("nvme",),
    "sampling": ("sampling",),
}


def step_seconds(traffic: Traffic, rates: Rates, c: Constants) -> dict[str, Quantity]:
    """Traffic, rates and constants may each hold arrays; the terms take their common shape."""
    seconds: dict[str, Quantity] = dict.fromkeys(TERMS, 0.0)
    tokens = traffic.tokens
    overlap = 1 + (traffic.pipeline_depth - 1) * c["pipeline_share"]
    for work, gpu in zip(traffic.gpus, rates.gpus, strict=True):
        scale = gpu.slowdown / overlap
        own = {
            "vram": on_gpu.reading_seconds(work, gpu, c) * scale,
            "gpu_compute": on_gpu.arithmetic_seconds(work, tokens, gpu, rates, c) * scale,
            "gpu_attention": on_gpu.attention_seconds(work, tokens, gpu, rates, c)
            * gpu.attention_slowdown
            / overlap,
            "gpu_overhead": on_gpu.fixed_seconds(work, tokens, gpu, rates, c) * scale,
            "pcie": upload_seconds(work, gpu, rates, c) * rates.link_slowdown,
            "shared_memory": spill_seconds(work, gpu, rates, c) * rates.overflow_slowdown,
        }
        seconds |= {term: seconds[term] + value for term, value in own.items()}
    seconds |= host_seconds(traffic.host, tokens, rates, c)
    hidden = traffic.link_overlaps_gpu * sum(seconds[term] for term in GPU_TERMS)
    hidden = hidden + traffic.link_overlaps_cpu * sum(seconds[term] for term in HOST_TERMS)
    seconds["pcie"] = np.maximum(seconds["pcie"] - hidden, 0)
    seconds["handover"] = handover_seconds(traffic, rates, c) * rates.overhead_slowdown
    seconds["nvme"] = (
        traffic.disk_bytes / (rates.host.disk * c["fault_share"]) * rates.overflow_slowdown
    )
    seconds["sampling"] = (
        rates.serves * traffic.outputs * c["sampling_ms"] / 1000 * rates.overhead_slowdown
    )
    return seconds
