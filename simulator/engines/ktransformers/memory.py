"""How SGLang divides a card: a fixed share is for weights and cache, and the rest for its work."""

import math

from simulator.domain.schedule import Runtime, Schedule
from simulator.engines.ktransformers.settings import KTransformersSettings
from simulator.engines.servers.server import cards_of, needed_cache_bytes
from simulator.engines.task import Task
from simulator.physics.memory.buffers import buffers_of
from simulator.physics.memory.compute import scratch_bytes
from simulator.units import MIB

# Below so many GiB: a chunk's tokens, and the largest batch with a graph on few cards and on many.
_BY_VRAM = (
    (20, 2048, 8, 8),
    (35, 2048, 24, 80),
    (60, 4096, 32, 160),
    (160, 8192, 256, 512),
    (math.inf, 16384, 512, 512),
)
_MANY_CARDS = 4
_LARGE_CARD_MIB, _LARGE_RESERVE_MIB = 60 * 1024, 10 * 1024
_STATE_RATIO = 0.9  # a hybrid model's states get so many bytes for each one of its tokens' cache


def _card_mib(task: Task, settings: KTransformersSettings) -> float:
    cards = cards_of(task, settings)[: settings.n_cards]
    return 1024 * min((task.machine.gpus[card].vram_gib for card in cards), default=1)


def _by_vram(card_mib: float) -> tuple[float, int, int, int]:
    return next(row for row in _BY_VRAM if card_mib < 1024 * row[0])


def usual_chunk(task: Task, settings: KTransformersSettings) -> int:
    return _by_vram(_card_mib(task, settings))[1]


def static_share(task: Task, settings: KTransformersSettings) -> float:
    """Give --mem-fraction-static. By default it leaves room for a chunk and for the graphs."""
    if settings.static_share:
        return settings.static_share
    card_mib = _card_mib(task, settings)
    _, _, on_few, on_many = _by_vram(card_mib)
    graph_batch = on_few if settings.tensor_parallel < _MANY_CARDS else on_many
    reserve = 512 + 1.5 * max(settings.ubatch, 2048) + 2 * graph_batch + 128 * settings.n_cards
    if card_mib > _LARGE_CARD_MIB:
        reserve = max(reserve, _LARGE_RESERVE_MIB)
    return max(round(1 - reserve / card_mib, 3), 0.001)


def with_cache_pool(task: Task, settings: KTransformersSettings, schedule: Schedule) -> Runtime:
    """The cache takes what the weights leave of their share of the memory that was free."""
    capacity, machine = task.capacity(), task.machine
    cards, buffers = list(schedule.layout.group), buffers_of(schedule, machine)
    free = (capacity.size - capacity.overhead)[cards]
    unclaimed = free.min() * (1 - static_share(task, settings))
    working = buffers.compute[cards].max() + scratch_bytes(schedule, machine.backend)
    pool = (free - buffers.weights[cards]).min() - unclaimed

    needed = least = needed_cache_bytes(task, schedule)
    most = math.inf
    if settings.cache_tokens:
        most = needed * max(settings.cache_tokens / schedule.context.n_ctx, 1)
    if any(cache.state_values for cache in task.model.caches):
        least = needed * (1 + _STATE_RATIO)
        most += max(pool, 0) * _STATE_RATIO / (1 + _STATE_RATIO)
    spare = unclaimed - working
    if spare < 0:  # The cache is made first, so it is the work that then finds no room.
        least = max(least, min(pool, most))
    return schedule.runtime._replace(
        claimed_share=max(1 - max(spare, 0) / capacity.size[cards].min(), MIB / free.min()),
        least_cache_bytes=least,
        most_cache_bytes=most,
    )
