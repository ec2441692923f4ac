"""With more users than slots, whose prompts does the server still hold at their next turn?"""

import numpy as np

from simulator.domain.conversation import Conversation
from simulator.engines.loaded import Loaded
from simulator.physics.memory.server_caches import sequence_bytes, server_caches
from simulator.units import Floats


def cached_turns(loaded: Loaded, talk: Conversation) -> int:
    """Count the turns after the first that find their conversation cached.

    The users come round in order and the oldest prompt goes first. So once the conversations have
    outgrown the cache, each is evicted before it is needed again.
    """
    workload, runtime, held = loaded.job.workload, loaded.schedule.runtime, loaded.footprint
    if not workload.users or workload.users == workload.parallel:
        return talk.turns - 1
    if runtime.claimed_share:  # One pool holds the sequences that run, and those that wait.
        pool = held.buffers.context[list(loaded.schedule.layout.group)].sum()
        return int((workload.users * _conversation_bytes(loaded, talk) <= pool).sum())
    room = min(runtime.prompt_cache_bytes, max(held.ram_left, 0))
    return int((set_aside_bytes(loaded, talk) <= room).sum())


def set_aside_bytes(loaded: Loaded, talk: Conversation) -> Floats:
    """Size the prompt cache for each later turn. A slot is saved before its next user is loaded."""
    workload = loaded.job.workload
    waiting = (workload.users or workload.parallel) - workload.parallel
    return (waiting + 1) * _conversation_bytes(loaded, talk)


def _conversation_bytes(loaded: Loaded, talk: Conversation) -> Floats:
    """Each turn so far is taken to have left one checkpoint, where the engine makes them."""
    turns = np.arange(1.0, talk.turns)
    depths = talk.opening + turns * (talk.prompt + talk.reply)
    checkpoints = np.minimum(turns, loaded.settings.checkpoints)
    each = server_caches(loaded.schedule).checkpoint_bytes
    return np.asarray(sequence_bytes(loaded.schedule, depths) + checkpoints * each)
