"""Does the context hold what it is asked to, for every sequence?"""

import numpy as np

from simulator.engines.loaded import Loaded
from simulator.units import Ints


def context_taken(loaded: Loaded, depth: int | Ints) -> Ints:
    """Return the least -c that holds the depth, the prompt and the workload."""
    workload, context = loaded.job.workload, loaded.schedule.context
    tokens = workload.prompt
    if workload.conversation:
        tokens = max(tokens, workload.conversation.tokens)
    shares = workload.parallel if context.streams == 1 else context.streams
    return np.asarray(np.maximum(depth, tokens) * shares)


def needed_context(loaded: Loaded) -> int | None:
    """Return that for the job's own depth, or None if its context is as long."""
    taken = int(context_taken(loaded, loaded.job.workload.depth))
    return taken if taken > loaded.schedule.context.n_ctx else None
