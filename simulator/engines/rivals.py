"""Where MLX runs a job whose user named no engine."""

from dataclasses import replace

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.engines.job import Job
from simulator.engines.mlx import checkpoints
from simulator.engines.mlx.engine import Mlx, runs_on
from simulator.engines.mlx.options import MlxSettings

_OF_ANY_ENGINE = {"ctx", "fit_target"}


def engine_for(model: Model, machine: Machine, usual: Engine) -> Engine:
    """On a Mac, one of MLX's quantisations says which engine is meant."""
    return Mlx() if checkpoints.is_for_mlx(model) and runs_on(machine) else usual


def rival_of(job: Job) -> Job | None:
    """Give the job to MLX in its nearest quantisation, unless the user tied it to llama.cpp."""
    model, settings, engine = job.model, job.settings, Mlx()
    is_tied = model.location or job.other_flags or job.draft or job.corrections
    if not job.is_engine_open or is_tied or settings.model_fields_set - _OF_ANY_ENGINE:
        return None
    is_loaded = model.requantise and model.architecture in checkpoints.ARCHITECTURES
    if not is_loaded or not runs_on(job.machine):
        return None
    held = checkpoints.nearest_to(model)
    if held.quant == checkpoints.LAST_RESORT:  # which is no match for a GGUF file of its size
        return None
    stated = {name: getattr(settings, name) for name in settings.model_fields_set}
    own = engine.apply_defaults(MlxSettings.model_construct(**stated))
    return replace(job, engine=engine, model=held, settings=own, is_engine_open=False)
