"""The one formula: the seconds of each term of a step. The devices take turns, so they add."""

from simulator.domain.arrays import either, larger, smaller
from simulator.physics.timing import transfers
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.gpu import gpu_seconds
from simulator.physics.timing.host import host_seconds, ram_rate
from simulator.physics.timing.rates import DriveRates, GpuRates, HostRates, Rates, TierRates
from simulator.physics.traffic.records import Overlap, Traffic, Work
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
    "tier": "reading from a tier",
}
GPU_TERMS = ("vram", "gpu_compute", "gpu_attention", "gpu_overhead")
HOST_TERMS = ("ram", "tier", "cpu_compute", "cpu_attention")
RESOURCES = {
    "gpu": (*GPU_TERMS, "draft"),
    "host": HOST_TERMS,
    "link": ("pcie", "handover", "activations", "all_reduce", "network"),
    "shared": ("shared_memory",),
    "nvme": ("nvme",),
    "sampling": ("sampling",),
}


def step_seconds(traffic: Traffic, rates: Rates, c: Constants) -> dict[str, Quantity]:
    """Give the seconds of each term. Traffic, rates and constants may hold arrays."""
    ram = ram_rate(rates.host, c)
    turns = _device_seconds(traffic.in_turn, traffic, ram, rates, c)
    if traffic.together:  # The cards then fetch from RAM at the same time, and share it.
        working = sum([smaller(work.kernels.matrices, 1) for work in traffic.together])
        members = _device_seconds(traffic.together, traffic, ram / larger(working, 1), rates, c)
        turns.append(_slowest(members))

    seconds: dict[str, Quantity] = dict.fromkeys(TERMS, 0.0)
    for turn in turns:
        for term, value in turn.items():
            seconds[term] = seconds[term] + value
    for term, value in transfers.crossing_seconds(traffic, rates, c).items():
        seconds[term] = value * rates.overhead_slowdown
    sampling = traffic.outputs * c["sampling_ms"] / 1000 * rates.overhead_slowdown
    seconds["sampling"] = either(rates.runtime.samples, sampling, 0.0)
    if not any(isinstance(device, TierRates) for device in rates.devices):
        return seconds | _not_hidden(seconds, traffic.overlap, rates)

    # Uploads from a tier hide as any others do. Of the rest, it is charged with its share.
    added, held_back = transfers.tier_upload_seconds(traffic, rates, c)
    uploading = seconds["pcie"] = larger(seconds["pcie"] + added, held_back)
    seconds |= _not_hidden(seconds, traffic.overlap, rates)
    charged = seconds["pcie"] * held_back / either(uploading > 0, uploading, 1.0)
    return seconds | {"pcie": seconds["pcie"] - charged, "tier": seconds["tier"] + charged}


def _not_hidden(
    seconds: dict[str, Quantity], overlap: Overlap, rates: Rates
) -> dict[str, Quantity]:
    """Give what is left of the two terms that can hide behind other work.

    While the CPU computes a block's misses, the GPU uploads its own and then reads its experts.
    Early uploads hide behind whatever work then leaves the link idle.
    """
    early = seconds["pcie"] * overlap.early_share
    on_cpu = seconds["ram"] + seconds["tier"] + seconds["cpu_compute"]
    # An upload from memory that is not pinned holds up the thread that would start the CPU's work.
    beside_uploads = either(rates.runtime.pinned, on_cpu * overlap.uploading_share, 0.0)
    uploading = smaller(seconds["pcie"] - early, beside_uploads)
    reading = smaller(seconds["vram"] * overlap.vram_share, on_cpu * overlap.host_share - uploading)
    working = sum([seconds[term] for term in (*GPU_TERMS, *HOST_TERMS)])
    early = smaller(early, working - uploading - reading)
    return {
        "pcie": larger(seconds["pcie"] - uploading - early, 0.0),
        "vram": seconds["vram"] - reading,
    }


def _device_seconds(
    works: tuple[Work, ...], traffic: Traffic, ram: Quantity, rates: Rates, c: Constants
) -> list[dict[str, Quantity]]:
    """Give each device's terms. A tier's are part of its host's."""
    overlap = transfers.pipeline_overlap(traffic, c)
    pairs = list(zip(works, rates.devices, strict=True))
    turns = []
    for work, device in pairs:
        piped: dict[str, Quantity] = {}
        terms: dict[str, Quantity] = {}
        if isinstance(device, GpuRates):
            piped = gpu_seconds(work, traffic.tokens, device, rates, c)
            sent_bytes = work.sent_bytes + work.cache.mask_bytes  # from buffers that are pinned
            sending = sent_bytes / (device.link * c["link_share"])
            uploading = transfers.upload_seconds(work, traffic.tokens, device, ram, rates, c)
            in_place = transfers.shared_seconds(work, device, ram, c)
            piped["activations"] = sending * rates.link_slowdown
            terms["pcie"] = uploading * rates.link_slowdown
            terms["shared_memory"] = in_place * rates.overflow_slowdown
        elif isinstance(device, HostRates) and device.is_remote:
            piped = host_seconds(work, device, [], rates, c)
        elif isinstance(device, HostRates):
            tiers = [(held, tier) for held, tier in pairs if isinstance(tier, TierRates)]
            terms = host_seconds(work, device, tiers, rates, c)
        elif isinstance(device, DriveRates):
            reading = transfers.drive_seconds(work, device, rates, c)
            terms["nvme"] = reading * rates.overflow_slowdown
        for term, value in piped.items():
            terms[term] = value / overlap
        turns.append(terms)
    return turns


def _slowest(members: list[dict[str, Quantity]]) -> dict[str, Quantity]:
    """Pick the terms of the member that the others wait for."""
    slowest = members[0]
    for member in members[1:]:
        is_slower = sum(member.values()) > sum(slowest.values())
        slowest = {
            term: either(is_slower, member.get(term, 0.0), slowest.get(term, 0.0))
            for term in slowest | member
        }
    return slowest
