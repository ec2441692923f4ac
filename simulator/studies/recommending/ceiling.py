"""A speed that no plan passes. It only spares the planner hopeless work, and is never shown."""

import math

import numpy as np

from simulator.domain.tensors import Role
from simulator.domain.workload import tokens_per_step
from simulator.engines.job import Job
from simulator.engines.runtime import logical_cpus, runtime_of
from simulator.engines.scheduling import capacity_for
from simulator.fitting.fitted import fitted_for
from simulator.physics.timing.gpu import vram_rate
from simulator.physics.timing.host import cores_rate, ram_rate, slower_of
from simulator.physics.timing.rates import GpuRates, HostRates, corrected, rates_of
from simulator.studies.planning.own_head import with_own_head
from simulator.studies.planning.search import DRAFT_LENGTHS
from simulator.units import Floats


def ceiling(job: Job, n_bytes: Floats) -> float:
    """Bound a user's tok/s, for tensors of these sizes. It is 0 if they cannot fit.

    A step must at least read its weights. At best the most used ones are on the cards, and all the
    cards read at once.
    """
    held = n_bytes * (job.model.table.role != Role.LOOKUP)  # The others may stay on the drive.
    if held.sum() > room_for_weights(job):
        return 0.0
    lengths = [0]
    if job.draft or with_own_head(job):
        lengths += [job.settings.draft_tokens, *DRAFT_LENGTHS]
    rates = _best_rates(job)
    return max(
        tokens_per_step(job.workload.acceptance, drafted) / _reading(job, held, 1 + drafted, *rates)
        for drafted in lengths
    )


def _reading(job: Job, held: Floats, tokens: int, gpu_rate: float, host_rate: float) -> float:
    """Give the least seconds in which the weights for so many tokens are read."""
    model = job.model
    experts = model.touched_shares(tokens)[model.table.layer] if tokens > 1 else model.routed_share
    uses = np.where(model.table.is_expert, experts, 1) * model.passes
    read, on_host = held * uses, 0.0
    if not (job.settings.moe_cache_mib or job.settings.states_hot_options):
        order = np.argsort(-uses, kind="stable")
        vram = capacity_for(job).free[job.machine.devices.gpus].clip(0).sum()
        on_host = read.sum() - np.interp(vram, held[order].cumsum(), read[order].cumsum(), left=0)
    return float(on_host / host_rate + (read.sum() - on_host) / max(gpu_rate, host_rate))


def room_for_weights(job: Job) -> float:
    """Add up the free bytes. An integrated GPU's are part of the RAM's."""
    machine = job.machine
    cards = [gpu for gpu in machine.devices.gpus if not machine.all_gpus[gpu].integrated]
    return float(capacity_for(job).free[[*cards, *machine.devices.hosts]].clip(0).sum())


def _best_rates(job: Job) -> tuple[float, float]:
    """Give the bytes a second of all the GPUs together, and of the fastest host."""
    machine, constants = job.machine, fitted_for(job.engine.about.speed_family)
    runtime = runtime_of(job, job.settings, logical_cpus(machine), job.engine.is_benchmark)
    rates, luck = rates_of(machine, runtime, "decode"), 1.0
    if job.corrections:
        rates = corrected(rates, machine, job.corrections, "decode")
        luck = math.prod(min(factor, 1) for factor in job.corrections.effects.values())
    gpus = hosts = 0.0
    for device in rates.devices:
        if isinstance(device, GpuRates):
            slowdown = device.slowdown * constants["engine_reading"]
            gpus += float(vram_rate(device, constants) / slowdown)
        elif isinstance(device, HostRates):
            ram = ram_rate(device._replace(reads_remotely=False), constants)
            per_byte = slower_of(1 / ram, 1 / cores_rate(device, constants))
            slowdown = device.slowdown * constants["engine_slowdown"]
            hosts = max(hosts, float(1 / (per_byte * slowdown)))
    return gpus / luck, hosts / luck
