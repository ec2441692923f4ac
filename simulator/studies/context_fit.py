"""Does the context hold what it is asked to, for every sequence?"""

import numpy as np

from simulator.engines.loaded import Loaded
from simulator.units import Ints


def context_taken(loaded: Loaded, depth: int | Ints) -> Ints:
    """Return the least -c that holds the depth, the prompt and the workload."""
    workload = loaded.job.workload
    tokens = workload.prompt
    if workload.conversation:
        tokens = max(tokens, workload.conversation.tokens)
    return np.asarray(np.maximum(depth, tokens) * _shares(loaded))


def needed_context(loaded: Loaded) -> int | None:
    """Return that as the engine's user states it, or None if the job's context is as long."""
    job, context = loaded.job, loaded.schedule.context
    taken = int(context_taken(loaded, job.workload.depth))
    if taken <= context.n_ctx:
        return None
    return taken // _shares(loaded) if job.engine.takes.context_per_sequence else taken


def _shares(loaded: Loaded) -> int:
    streams = loaded.schedule.context.streams
    return loaded.job.workload.parallel if streams == 1 else streams
