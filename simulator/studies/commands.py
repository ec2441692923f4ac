"""The flags and the whole command that run a placement."""

from dataclasses import replace

from simulator.engines.loaded import Loaded


def flags_of(loaded: Loaded) -> list[str]:
    settings = loaded.settings
    if settings.ctx == 0 or not settings.states("ctx"):
        settings = settings.stating(ctx=loaded.schedule.context.n_ctx)
    return loaded.job.engine.arguments(settings)


def command_of(loaded: Loaded, shell: str) -> str | None:
    job, engine = replace(loaded.job, settings=loaded.settings), loaded.job.engine
    if not engine.has_command:
        return None
    words = [*flags_of(loaded), *engine.other_words(job), *job.other_flags]
    return engine.command(job, words, shell)
