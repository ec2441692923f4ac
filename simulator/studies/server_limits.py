"""Limits that keep a server's prompt cache and checkpoints within the RAM that is left."""

from collections.abc import Set

from simulator.engines.loaded import Loaded
from simulator.physics.memory.server_caches import server_caches
from simulator.units import MIB

_STEP_MIB = 256


def limits_for_ram(loaded: Loaded, kept: Set[str] = frozenset()) -> dict[str, int]:
    """Return the settings to lower. Checkpoints get half the room, or what the prompts leave."""
    caches, room = server_caches(loaded.schedule), max(loaded.footprint.ram_left, 0)
    if caches.total <= room or not loaded.job.machine.ram.size_gib:
        return {}
    settings, limits = loaded.settings, dict[str, int]()
    per_setting = caches.checkpoint_bytes * caches.checkpoints / max(settings.checkpoints, 1)
    count = settings.checkpoints
    if per_setting and "checkpoints" not in kept:
        count = min(count, int(max(room / 2, room - caches.prompt_bytes) // per_setting))
        if count < settings.checkpoints:
            limits["checkpoints"] = count
    left = max(room - count * per_setting, 0)
    if left < caches.prompt_bytes and "cache_ram_mib" not in kept:
        limits["cache_ram_mib"] = int(left / MIB // _STEP_MIB * _STEP_MIB)
    return limits
