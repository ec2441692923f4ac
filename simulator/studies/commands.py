"""The flags and the whole command that run a placement."""

from dataclasses import replace

from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.settings import Settings


def flags_of(loaded: Loaded) -> list[str]:
    return loaded.job.engine.arguments(_with_context_stated(loaded))


def command_of(loaded: Loaded, shell: str) -> str | None:
    engine = loaded.job.engine
    if not engine.about.program or loaded.is_what_if:
        return None
    return engine.command(replace(loaded.job, settings=_with_context_stated(loaded)), shell)


def names_download(job: Job) -> bool:
    """Tell whether its command could be pasted, with no placeholder for the model."""
    return job.model.placeholder not in job.engine.command(job, "posix")


def _with_context_stated(loaded: Loaded) -> Settings:
    settings = loaded.settings
    if settings.ctx == 0 or not settings.states("ctx"):
        return settings.stating(ctx=loaded.schedule.context.n_ctx)
    return settings
