"""The one formula: the seconds of each term of a step. The devices take turns, so they add."""

from collections.abc import Iterator, Sequence

from simulator.domain.arrays import either, larger, smaller
from simulator.physics.timing import gpu as on_gpu
from simulator.physics.timing import transfers
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.host import host_seconds, ram_rate
from simulator.physics.timing.rates import Rates
from simulator.physics.traffic.records import Traffic, Work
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
    "shared_memory": "the GPU's reads of shared memory",
    "nvme": "reading from the drive",
    "sampling": "sampling and serving",
    "draft": "running the draft model",
    "activations": "sending activations over PCIe",
    "all_reduce": "summing the cards' partial results",
    "network": "the network",
}
GPU_TERMS = ("vram", "gpu_compute", "gpu_attention", "gpu_overhead")
HOST_TERMS = ("ram", "cpu_compute", "cpu_attention")
RESOURCES = {
    "gpu": (*GPU_TERMS, "draft"),
    "host": HOST_TERMS,
    "link": ("pcie", "handover", "activations", "all_reduce", "network"),
    "shared": ("shared_memory",),
    "nvme": ("nvme",),
    "sampling": ("sampling",),
}


def step_seconds(traffic: Traffic, rates: Rates, c: Constants) -> dict[str, Quantity]:
    """Traffic, rates and constants may each hold arrays, which broadcast."""
    seconds: dict[str, Quantity] = dict.fromkeys(TERMS, 0.0)
    overlap = 1 + (traffic.pipeline_depth - 1) * c["pipeline_share"]
    ram = ram_rate(rates.hosts[0], c)
    turns = list(_device_seconds(traffic.in_turn, traffic.tokens, overlap, ram, rates, c))
    if traffic.together:  # the cards then fetch from RAM at the same time, and share it
        working = sum([smaller(work.kernels.matrices, 1) for work in traffic.together])
        shared_ram = ram / larger(working, 1)
        members = _device_seconds(traffic.together, traffic.tokens, overlap, shared_ram, rates, c)
        turns.append(_slowest(list(members)))
    for turn in turns:
        for term, value in turn.items():
            seconds[term] = seconds[term] + value
    hidden = traffic.link_overlaps_gpu * sum([seconds[term] for term in GPU_TERMS])
    hidden = hidden + traffic.link_overlaps_cpu * sum([seconds[term] for term in HOST_TERMS])
    seconds["pcie"] = larger(seconds["pcie"] - hidden, 0.0)
    overhead = rates.overhead_slowdown
    seconds["handover"] = transfers.handover_seconds(traffic.crossings, rates, c) * overhead
    seconds["network"] = transfers.network_seconds(traffic.crossings, rates, c) * overhead
    if traffic.together:
        seconds["all_reduce"] = transfers.all_reduce_seconds(traffic, rates, c) * overhead
    seconds["nvme"] = transfers.drive_seconds(traffic, rates, c) * rates.overflow_slowdown
    seconds["sampling"] = rates.samples * traffic.outputs * c["sampling_ms"] / 1000 * overhead
    return seconds


def _device_seconds(
    works: Sequence[Work],
    tokens: Quantity,
    overlap: Quantity,
    ram: Quantity,
    rates: Rates,
    c: Constants,
) -> Iterator[dict[str, Quantity]]:
    """Each device's terms. A pipeline divides the time of the devices in it by `overlap`."""
    for work, gpu in zip(works, rates.gpus, strict=False):
        scale = gpu.slowdown / overlap
        attention = on_gpu.attention_seconds(work.cache, tokens, gpu, c)
        yield {
            "vram": on_gpu.reading_seconds(work.weights, gpu, c) * scale,
            "gpu_compute": on_gpu.arithmetic_seconds(work, tokens, gpu, rates, c) * scale,
            "gpu_attention": attention * gpu.attention_slowdown / overlap,
            "gpu_overhead": on_gpu.fixed_seconds(work, tokens, gpu, rates, c) * scale,
            "pcie": transfers.upload_seconds(work, gpu, ram, rates, c) * rates.link_slowdown,
            "activations": transfers.activation_seconds(work, gpu, c)
            * rates.link_slowdown
            / overlap,
            "shared_memory": transfers.shared_seconds(work, gpu, ram, c) * rates.overflow_slowdown,
        }
    local, *remote = zip(works[len(rates.gpus) :], rates.hosts, strict=True)
    yield host_seconds(local[0], local[1], rates, c)
    for work, host in remote:
        own = host_seconds(work, host, rates, c)
        yield {term: value / overlap for term, value in own.items()}


def _slowest(members: Sequence[dict[str, Quantity]]) -> dict[str, Quantity]:
    """The terms of the member that the others wait for."""
    slowest = members[0]
    for member in members[1:]:
        is_slower = sum(member.values()) > sum(slowest.values())
        slowest = {
            term: either(is_slower, member.get(term, 0.0), slowest.get(term, 0.0))
            for term in slowest | member
        }
    return slowest
