"""Causes in the cards, their software and their links."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.backends import usual_backend
from simulator.domain.machine import Pcie
from simulator.engines.loaded import Loaded
from simulator.physics.timing.step import GPU_TERMS, HOST_TERMS
from simulator.studies.diagnosis import notes
from simulator.studies.diagnosis.placement import arguments_of, replanned
from simulator.studies.diagnosis.suspect import (
    Severity,
    Suspect,
    slowing,
    with_job,
    with_machine_figures,
    with_settings,
)

_NARROW_LINKS = (Pcie(3, 8), Pcie(3, 4), Pcie(2, 4), Pcie(3, 1))


def gpu_suspects(loaded: Loaded) -> Iterator[Suspect]:
    yield from _exchanges(loaded)
    job, machine = loaded.job, loaded.job.machine
    cards = [machine.gpus[gpu] for gpu in loaded.gpus if machine.devices.is_local_gpu(gpu)]
    if not cards or loaded.kind == "cpu":
        return
    first = cards[0]
    link_gbs = machine.link_of(first).bandwidth_gbs
    narrower = [link for link in _NARROW_LINKS if link.gbs < 0.7 * link_gbs]
    if first.link_is_unknown and narrower:
        severities = [Severity(link, with_machine_figures(pcie=link)) for link in narrower]
        yield Suspect(notes.NarrowLink(machine.pcie_of(first), first.vendor), 1.5, severities)
    is_mobile = first.kind == "laptop" or machine.cpu.kind == "mobile"
    # Published speeds of one Intel card differ threefold with the driver and the backend's age.
    is_erratic = is_mobile or first.vendor == "Intel"
    yield Suspect(
        notes.Throttled(first.vendor, is_mobile),
        1 if is_erratic else 0.4,
        slowing(GPU_TERMS + HOST_TERMS if is_mobile else GPU_TERMS, (1.3, 1.8, 3, 6)),
    )
    native = usual_backend(cards, machine.os)
    if machine.backend != native:
        yield Suspect(
            notes.UnsuitableBackend(machine.backend, native),
            3 if first.vendor == "NVIDIA" else 0.5,
            slowing((*GPU_TERMS, "handover"), (1.5, 3, 6, 12), in_prefill=0.4),
            with_job(lambda own: replace(own, machine=replace(own.machine, backend=native))),
        )
    elif "backend" in machine.assumed and job.engine.takes.gguf and not job.engine.is_benchmark:
        yield Suspect(notes.GpuNotInUse(native), 0.1, [Severity(0, with_settings(devices=()))])
    if not job.engine.about.is_reference and job.may_set_layers and job.settings.fit:
        yield from _layers_left(loaded)


def _layers_left(loaded: Loaded) -> Iterator[Suspect]:
    """The fix is a whole placement, since the layers may fit only with experts in RAM."""
    job, about = loaded.job, loaded.job.engine.about
    layers = min(loaded.settings.n_gpu_layers, job.model.n_blocks + 1)
    fewer = sorted({int(layers * share) for share in (0.9, 0.75, 0.5, 0.25)})
    if placed := replanned(loaded):
        fault = notes.LayersLeft(about.title, about.status_command, arguments_of(placed))
        severities = [Severity(n, with_settings(n_gpu_layers=n)) for n in fewer]
        yield Suspect(fault, 4, severities, lambda _: placed)


def _exchanges(loaded: Loaded) -> Iterator[Suspect]:
    network = loaded.job.machine.network
    if network and loaded.settings.rpc:
        fault = notes.SlowNetwork(network.name, network.latency_us)
        yield Suspect(fault, 4, slowing(["network"], (2, 5, 15, 40, 100)))
    if loaded.schedule.layout.cut:
        yield Suspect(notes.SlowExchanges(), 3, slowing(["all_reduce"], (2, 4, 10, 25)))
