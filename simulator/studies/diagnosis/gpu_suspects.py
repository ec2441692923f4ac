"""Causes in the cards, their software and their links."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.backends import usual_backend
from simulator.domain.machine import Pcie
from simulator.engines.loaded import Loaded
from simulator.physics.timing.step import GPU_TERMS, HOST_TERMS
from simulator.studies.diagnosis.suspect import (
    Severity,
    Suspect,
    on_system,
    option_for,
    slowing,
    with_job,
    with_machine_figures,
    with_settings,
)

_NARROW_LINKS = (Pcie(3, 8), Pcie(3, 4), Pcie(2, 4), Pcie(3, 1))
_SEE_LINK = {
    "windows": "GPU-Z shows the bus interface; look while it works.",
    "linux": "While it works, `sudo lspci -vv` shows the card's LnkSta.",
}
_SEE_POWER = {
    "windows": "Watch its clocks and power in GPU-Z while it works.",
    "macos": "Watch `sudo powermetrics --samplers gpu_power` while it works.",
    "linux": "Watch its clocks and power in `nvtop` while it works.",
}


def gpu_suspects(loaded: Loaded) -> Iterator[Suspect]:
    yield from _exchanges(loaded)
    job, machine = loaded.job, loaded.job.machine
    cards = [machine.gpus[gpu] for gpu in loaded.gpus if gpu < len(machine.gpus)]
    if not cards or loaded.kind == "cpu":
        return
    first, smi = cards[0], "While it works, run `nvidia-smi -q{}." * (cards[0].vendor == "NVIDIA")
    narrower = [link for link in _NARROW_LINKS if link.gbs < 0.7 * machine.link_gbs(first)]
    if first.link_is_unknown and narrower:
        yield Suspect(
            "a narrow link",
            1.5,
            [Severity(f"on {link}", with_machine_figures(pcie=link)) for link in narrower],
            f"the prediction takes {machine.link(first)}",
            smi.format("`, and look under GPU Link Info") or on_system(job, _SEE_LINK),
            "Put the first GPU in the board's widest slot, without a riser.",
        )
    is_mobile = first.kind == "laptop" or machine.cpu.kind == "mobile"
    yield Suspect(
        "a throttled GPU or a slow backend",
        1 if is_mobile else 0.4,
        slowing("its work", GPU_TERMS + HOST_TERMS * is_mobile, (1.3, 1.8, 3, 6)),
        "a power limit, heat or a battery lowers its clocks",
        smi.format(" -d PERFORMANCE`") or on_system(job, _SEE_POWER),
        "Plug it in and choose the fastest power mode." if is_mobile else "Lift its power limit.",
    )
    if machine.backend != (native := usual_backend(cards, machine.os)):
        yield Suspect(
            "an unsuitable backend",
            3 if first.vendor == "NVIDIA" else 0.5,
            slowing("its work", (*GPU_TERMS, "handover"), (1.5, 3, 6, 12), prefill_power=0.4),
            f"it runs on {machine.backend}",
            f"Run the same with a {native} build.",
            f"Use a {native} build.",
            with_job(lambda own: replace(own, machine=replace(own.machine, backend=native))),
        )
    elif "backend" in machine.assumed and not job.engine.is_benchmark:
        yield Suspect(
            "the GPU not in use",
            0.1,
            [Severity("on the CPU alone", with_settings(devices=()))],
            "a build without the GPU's backend runs all the same",
            "The card's memory should fill when the model loads.",
            f"Install a {native} build, and the card's driver.",
        )
    if not job.engine.is_reference and job.engine.leaves_layers_open(job.settings):
        yield _layers_left(loaded)


def _layers_left(loaded: Loaded) -> Suspect:
    job = loaded.job
    layers = min(loaded.settings.n_gpu_layers, job.model.n_blocks + 1)
    return Suspect(
        "layers left on the CPU",
        4,
        [
            Severity(f"with {n} on the GPU", with_settings(n_gpu_layers=n))
            for n in sorted({int(layers * share) for share in (0.9, 0.75, 0.5, 0.25)})
        ],
        f"{job.engine.title} chooses how many layers go to the GPU, and is cautious",
        job.engine.how_to_see_layers,
        f"Set {option_for(job, n_gpu_layers=layers)}, shorten the context, or use llama.cpp.",
    )


def _exchanges(loaded: Loaded) -> Iterator[Suspect]:
    network = loaded.job.machine.network
    if network and loaded.settings.rpc:
        yield Suspect(
            "a slow network",
            4,
            slowing("the network", ("network",), (2, 5, 15, 40, 100)),
            f"the prediction takes {network.name}, with a round trip of "
            f"{network.latency_us:g} microseconds",
            "Measure it with `ping` and `iperf3`.",
            "Use a cable in place of Wi-Fi.",
        )
    if loaded.schedule.layout.cut:
        yield Suspect(
            "slow exchanges between cards",
            3,
            slowing("the exchanges", ("all_reduce",), (2, 4, 10, 25)),
            "the cards sum their partial results twice a block",
            "On NVIDIA cards, look for NCCL in the build.",
            "Compare with a split by layers.",
        )
