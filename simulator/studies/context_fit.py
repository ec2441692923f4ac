"""Does the context hold what it is asked to, for every sequence?"""

from simulator.fitting.pipeline import Loaded


def needed_context(loaded: Loaded) -> int | None:
    """The least -c that would hold the depth, the prompt and the workload, or None if it does."""
    workload, context = loaded.job.workload, loaded.schedule.context
    tokens = max(workload.depth, workload.prompt)
    if workload.conversation:
        tokens = max(tokens, workload.conversation.tokens)
    sharing = workload.parallel if context.streams == 1 else 1
    if tokens * sharing <= context.cells:
        return None
    return tokens * sharing * context.streams
