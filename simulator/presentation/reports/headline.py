"""One sentence leads an answer: does it fit, how fast is it, and what holds it back?"""

from simulator.presentation.blocks import figure
from simulator.presentation.wording.pasted import listed
from simulator.readers.pasted.notes import Beside
from simulator.studies.prediction.record import Prediction
from simulator.studies.prediction.speed import Speed
from simulator.studies.waiting import SharedWaiting

OUTCOMES = {
    "ok": "fits",
    "spill": "spills into shared GPU memory",
    "paging": "pages from the drive",
    "oom": "does not fit",
}
_BOTTLENECKS = {
    "vram": "VRAM bandwidth",
    "gpu_compute": "GPU arithmetic",
    "gpu_attention": "attention",
    "gpu_overhead": "GPU overhead",
    "ram": "RAM bandwidth",
    "cpu_compute": "CPU arithmetic",
    "cpu_attention": "attention on the CPU",
    "handover": "hand-overs between devices",
    "pcie": "the PCIe link",
    "shared_memory": "shared memory",
    "nvme": "the drive",
    "sampling": "sampling",
    "draft": "the draft model",
    "activations": "the PCIe link",
    "all_reduce": "the cards' exchanges",
    "network": "the network",
}


def headline(result: Prediction, verdict: str | None = None) -> str:
    """A plan passes a `verdict` of its own where it asks more than that the model loads."""
    verdict = verdict or verdict_on(result)
    for note in result._warnings:
        if isinstance(note, Beside):
            verdict = f"With {listed(note.entries)} loaded, {verdict[0].lower()}{verdict[1:]}"
    if result.what_if:
        verdict = f"What if the engine could do this? {verdict}"
    speeds = f"decode {_speed(result.decode)}, prefill {_speed(result.prefill)}"
    if isinstance(shared := result.workload, SharedWaiting):
        each = _ranged(shared.user_tok_s, shared.user_low, shared.user_high)
        whom = "1 user" if shared.users == 1 else f"each of {shared.users} users"
        if shared.slots < shared.users:
            whom = f"{shared.slots} of {shared.users} users at a time"
        speeds = f"decode {each} for {whom}, {figure(shared.throughput_tok_s)} tok/s in all"
    elif (sequences := result._loaded.job.workload.parallel) > 1:
        speeds += f" for {sequences} sequences together"
    if result.outcome == "oom":
        return f"{verdict}; enough memory would give {speeds}."
    return f"{verdict}: {speeds}, held back by {bottleneck_of(result)}."


def bottleneck_of(result: Prediction) -> str:
    names = _BOTTLENECKS | {"tier": " and ".join(result.decode._explanation.tiers)}
    return names[result.decode.bottleneck]


def verdict_on(result: Prediction) -> str:
    if result.verdict == "short_context":
        return f"It does not fit this use, which needs -c {result.needed_context}"
    if result.verdict != "tight":
        return f"It {OUTCOMES[result.outcome]}"
    chance = f"a {result.fit_chance:.0%} chance"
    if result.outcome == "ok":
        return f"It is tight, with {chance} to fit"
    return f"It is tight, and probably {OUTCOMES[result.outcome]} ({chance} to fit)"


def _speed(speed: Speed) -> str:
    return _ranged(speed.tok_s, speed.low, speed.high)


def _ranged(tok_s: float, *ends: float) -> str:
    low, high = (f"{end:,.0f}" if end >= 10 else f"{end:.2g}" for end in ends)
    return f"{figure(tok_s)} tok/s ({low}-{high})"
