"""What would improving each figure of the machine gain?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Unpack

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.workload import PHASES
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.shells import quote
from simulator.fitting.fitted import fitted_for
from simulator.physics.timing.host import ram_rate
from simulator.physics.timing.rates import rates_of
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.readers.machine.figures import with_figures
from simulator.readers.machine.nvlink import linked_at
from simulator.studies.commands import flags_of
from simulator.studies.help_text import with_options_help
from simulator.studies.prediction.assumptions import assumptions_of
from simulator.studies.prediction.warnings import warnings_of
from simulator.studies.result import Noted
from simulator.studies.stages import load, step_of
from simulator.studies.sweeping.notes import FixedPlacement
from simulator.studies.waiting import Leg, ratio_of
from simulator.units import GB

_FACTOR = 1.25


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    decode_gain: float
    prefill_gain: float
    decode_gain_low: float
    decode_gain_high: float
    prefill_gain_low: float
    prefill_gain_high: float


@dataclass(frozen=True, repr=False)
class Sensitivity(Noted):
    """This is the result of `sensitivity`.

    Attributes:
        figures: Each with its `name` and present `value`, and the `decode_gain` and `prefill_gain`
            from improving it alone; 0.1 is 10%. Each gain has an 80% range, such as
            `decode_gain_low` to `decode_gain_high`. The largest gain in decode comes first.
        improvement: By how much each was improved; 0.25 is a quarter.
        flags, decode_tok_s, prefill_tok_s: As the machine is.
    """

    model: str
    machine: str
    improvement: float
    flags: str
    decode_tok_s: float
    prefill_tok_s: float
    figures: list[Figure]
    _assumptions: list[Note]
    _warnings: list[Note]


@with_options_help
def sensitivity(
    model: ModelLike, machine: Machine, flags: Flags = "", **options: Unpack[Options]
) -> Sensitivity:
    """Find the gain from improving each figure of the machine by a quarter.

    Args:
        model: As for `predict`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own. More memory helps only where they leave the placement to it.

    Returns:
        A `Sensitivity`, whose `figures` have the largest gain in decode first.
    """
    return sensitivity_of(make_job(model, machine, flags, **options))


def sensitivity_of(job: Job) -> Sensitivity:
    loaded = load(job)
    held = job.stating(ctx=loaded.ctx) if job.settings.ctx is None else job
    decode, prefill = _tokens(held)
    figures = []
    for name, value, machine in _improved(loaded):
        new_decode, new_prefill = _tokens(replace(held, machine=machine))
        decode_gain, *decode_range = _gain(new_decode, decode)
        prefill_gain, *prefill_range = _gain(new_prefill, prefill)
        figures.append(
            Figure(name, float(value), decode_gain, prefill_gain, *decode_range, *prefill_range)
        )
    figures.sort(key=lambda figure: (-round(figure.decode_gain, 6), -figure.prefill_gain))
    assumptions = assumptions_of(loaded)
    if job.settings.states("n_gpu_layers", "overrides"):
        assumptions = [FixedPlacement(), *assumptions]
    return Sensitivity(
        model=job.model.label,
        machine=job.machine.label,
        improvement=_FACTOR - 1,
        flags=quote(flags_of(loaded)),
        decode_tok_s=float(decode.step.tok_s),
        prefill_tok_s=float(prefill.step.tok_s),
        figures=figures,
        _assumptions=assumptions,
        _warnings=warnings_of(loaded),
    )


def _tokens(job: Job) -> list[Leg]:
    loaded = load(job)
    return [Leg(1, loaded, phase, step_of(loaded, phase)) for phase in PHASES]


def _gain(new: Leg, old: Leg) -> tuple[float, float, float]:
    low, high, _ = ratio_of(new, old)
    gain = old.seconds / new.seconds - 1
    if not gain:
        return 0, 0, 0
    return gain, max(low - 1, min(gain, 0)), high - 1  # A better part is itself never slower.


def read_gbs(loaded: Loaded) -> float:
    """Give the RAM bandwidth that the prediction takes, as a measurement would give it."""
    host = rates_of(loaded.job.machine, loaded.schedule.runtime, "decode").host
    constants = fitted_for(loaded.job.engine.about.speed_family)
    return float(ram_rate(host._replace(reads_remotely=False), constants) / GB)


def _improved(loaded: Loaded) -> Iterator[tuple[str, Any, Machine]]:
    machine = loaded.job.machine
    cpu, network = machine.cpu, machine.network
    plain = {
        "ram_gbs": read_gbs(loaded),
        "ram_gib": machine.ram.size_gib,
        "ram_mts": None if machine.ram.measured_gbs else float(machine.ram.mts),
        "nvme_gbs": float(machine.drive.read_gbs),
        "network_gbs": float(network.bandwidth_gbs) if network and machine.remotes else None,
    }
    for tier in machine.tiers:
        tail = f":{tier.name}" if len(machine.tiers) > 1 else ""
        plain[f"tier_gbs{tail}"] = float(tier.bandwidth_gbs)
        if latency := float(tier.latency_us):
            shorter = with_figures(machine, {f"tier_latency_us{tail}": latency / _FACTOR})
            yield f"tier_latency_us{tail}", latency, shorter
    for name, value in plain.items():
        if value:
            yield name, value, with_figures(machine, {name: value * _FACTOR})
    yield "cpu_ghz", cpu.ghz, replace(machine, cpu=replace(cpu, ghz=cpu.ghz * _FACTOR))
    counts: dict[str, Any] = {
        name: round(getattr(cpu, name) * _FACTOR)
        for name in ("cores", "performance_cores", "threads")
    }
    yield "cpu_cores", cpu.cores, replace(machine, cpu=replace(cpu, **counts))
    if not machine.gpus:
        return
    if machine.nvlinked and (nvlink := machine.gpus[machine.nvlinked[0][0]].nvlink):
        faster = tuple(
            linked_at(gpu, gpu.nvlink.bandwidth_gbs * _FACTOR) if gpu.nvlink else gpu
            for gpu in machine.gpus
        )
        yield "nvlink_gbs", nvlink.bandwidth_gbs, replace(machine, gpus=faster)
    by_card: dict[str, list[dict[str, Any]]] = {
        "vram_gbs": [{"bandwidth_gbs": gpu.bandwidth_gbs} for gpu in machine.gpus],
        "vram_gib": [{"vram_gib": gpu.vram_gib, "free_mib": gpu.free_mib} for gpu in machine.gpus],
        "gpu_tflops": [
            {"fp32_tflops": gpu.fp32_tflops, "matrix_tflops": gpu.matrix_tflops}
            for gpu in machine.gpus
        ],
    }
    if not machine.gpus[0].integrated:
        by_card["pcie_gbs"] = [
            {"pcie_gbs": machine.link_of(gpu).bandwidth_gbs} for gpu in machine.gpus
        ]
    for name, figures in by_card.items():
        cards = (
            replace(gpu, **{field: value * _FACTOR for field, value in own.items() if value})
            for gpu, own in zip(machine.gpus, figures, strict=True)
        )
        yield name, next(iter(figures[0].values())), replace(machine, gpus=tuple(cards))
