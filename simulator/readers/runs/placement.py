"""Infer the placement that an engine's output leaves out, or warn that it is unknown."""

import math
from dataclasses import replace

import numpy as np

from simulator.domain.machine import MAX_REMOTES, Machine
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.readers.runs import notes
from simulator.readers.runs.found import Found
from simulator.readers.runs.record import Run, job_of
from simulator.units import GIB, MIB


def placed_job(run: Run, found: Found, model: Model, machine: Machine, warnings: list[Note]) -> Job:
    job = job_of(run, model, machine)
    if found.has_rpc and not job.settings.rpc:
        servers = _servers_needed(job)
        warnings.append(notes.RpcServersAssumed(servers))
        if servers:
            addresses = ",".join(f"remote{number + 1}" for number in range(servers))
            flags = f"--rpc {addresses} {run.flags_text}"
            job = job_of(run.model_copy(update={"flags": flags}), job.model, job.machine)
    if (
        len(found.backends) > 1
        and "backend" in job.machine.assumed
        and job.settings.devices is None
    ):
        warnings.append(notes.BackendHidden(found.backends, job.machine.backend))
    vram_gib = sum(gpu.vram_gib for gpu in job.machine.all_gpus)
    if found.may_hide_n and _is_all_on_gpus(job) and 0 < vram_gib < job.model.file_bytes / GIB:
        warnings.append(notes.CpuExpertsHidden())
    is_placed = job.settings.states("n_gpu_layers", "overrides") or not machine.gpus
    if found.hides_placement and not is_placed and run.outcome == "ok":
        warnings.append(notes.PlacementHidden(job.engine.about.is_reference))
    if run.gpu_weights_mib and job.model.n_experts and _is_all_on_gpus(job):
        return _with_inferred_experts(job, run.gpu_weights_mib)
    return job


def _is_all_on_gpus(job: Job) -> bool:
    return not (job.settings.has_overrides or 0 <= job.settings.n_gpu_layers < job.model.n_blocks)


def _servers_needed(job: Job) -> int:
    """The output names no servers, but a model that is too large for this computer shows some."""
    gpus, ram_gib = job.machine.gpus, job.machine.ram.size_gib or math.inf
    room_gib = sum(gpu.vram_gib for gpu in gpus) or ram_gib
    # Stock builds all have RPC, so a model that RAM could take a share of shows nothing.
    beside_gib = ram_gib if any(not gpu.integrated for gpu in gpus) else 0
    size_gib = job.model.file_bytes / GIB
    if not _is_all_on_gpus(job) or size_gib <= room_gib + beside_gib:
        return 0
    return min(math.floor(size_gib / room_gib), MAX_REMOTES)


def _with_inferred_experts(job: Job, gpu_weights_mib: float) -> Job:
    """Only a verbose log lists overrides, but the buffers' sizes show how many experts moved."""
    table, experts = job.model.table, job.model.table.is_expert
    by_block = np.bincount(table.layer[experts], table.n_bytes[experts], job.model.n_blocks)
    moved_bytes = np.concatenate([[0], by_block.cumsum()])  # for each value of --n-cpu-moe
    gpu_bytes = table.n_bytes[table.layer >= 0].sum() - moved_bytes
    n = int(np.abs(gpu_bytes - gpu_weights_mib * MIB).argmin())
    if n == 0:
        return job
    assumptions = (*job.assumptions, notes.CpuExpertsInferred(n))
    return replace(job, settings=job.settings.with_n_cpu_moe(n), assumptions=assumptions)
