"""llama.cpp's placement for settled flags: -ngl and -ts give slots, overrides move tensors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simulator.errors import InputError
from simulator.inputs.engine.patterns import compiled
from simulator.inputs.engine.settings import AUTO, CACHE_BITS, Override, Settings
from simulator.inputs.engine.spelling import pattern_text
from simulator.inputs.engine.values import DEVICE_NAME
from simulator.inputs.job import Job
from simulator.inputs.model.model import Model
from simulator.placement.context import Context, context_of
from simulator.units import GIB, Floats, Ints, Mask

LAZY_TABLE_BYTES = 4 * GIB
_DEVICE_PREFIX = {
    "cuda": "CUDA",
    "rocm": "ROCm",
    "vulkan": "Vulkan",
    "metal": "MTL",
    "sycl": "SYCL",
}


@dataclass(frozen=True, eq=False)
class Placement:
    """Devices are numbered as the machine's GPUs, and the host comes last."""

    settings: Settings  # with nothing left for the engine to choose
    context: Context
    gpus: tuple[int, ...]  # those in use, in the engine's order
    host: int
    slot_device: Ints
    tensor_device: Ints
    lazy: Mask  # left on disk and read by the row
    pipelined: bool
    # vLLM: kept in RAM, but multiplied on the slot's GPU. `prefetched` ones cross whole.
    streamed: Mask | None = None
    prefetched: bool = False

    @cached_property
    def in_use(self) -> Mask:
        """By device, whether it is a GPU that the engine uses."""
        return np.array([device in self.gpus for device in range(self.host + 1)])

    @property
    def cache_device(self) -> Ints:
        blocks = self.slot_device[:-1]
        return blocks if self.settings.kv_offload else np.full_like(blocks, self.host)

    @property
    def repacked(self) -> bool:
        without_gpu_buffers = not self.gpus or not self.settings.pinned_host
        return self.settings.run_time_repack or (without_gpu_buffers and self.settings.repack)


def visible_gpus(job: Job, settings: Settings) -> list[int]:
    """The GPUs that the engine numbers from 0."""
    count = len(job.machine.gpus)
    if settings.visible_devices is None:
        return list(range(count))
    return [index for index in dict.fromkeys(settings.visible_devices) if index < count]


def device_name(job: Job, settings: Settings, gpu: int) -> str:
    return f"{_DEVICE_PREFIX[job.machine.backend]}{visible_gpus(job, settings).index(gpu)}"


def _named_gpu(name: str, visible: list[int]) -> int:
    match = DEVICE_NAME.fullmatch(name)
    if not match or int(match[2] or 0) >= len(visible):
        raise InputError(
            f"the device {name} is named, but the machine has {len(visible)} visible GPU(s)"
        )
    return visible[int(match[2] or 0)]


def gpus_in_use(job: Job, settings: Settings) -> tuple[int, ...]:
    visible = visible_gpus(job, settings)
    if settings.devices is not None:
        gpus = list(dict.fromkeys(_named_gpu(name, visible) for name in settings.devices))
    else:
        cards = [index for index in visible if not job.machine.gpus[index].integrated]
        gpus = cards if cards and len(settings.tensor_split) <= len(cards) else visible
    if settings.split_mode == "none" and gpus:
        if settings.main_gpu >= len(gpus):
            raise InputError(f"-mg {settings.main_gpu} names a GPU, but only {len(gpus)} is in use")
        return (gpus[settings.main_gpu],)
    return tuple(gpus)


def assign(job: Job, settings: Settings, free_bytes: Floats) -> Placement:
    model, host = job.model, len(job.machine.gpus)
    gpus = gpus_in_use(job, settings)
    slot_device = _slot_devices(job, settings, gpus, free_bytes)
    tensor_device = np.append(slot_device, host)[model.table.slot]  # the input slot is -1
    visible = visible_gpus(job, settings)
    for rule in reversed(settings.overrides):  # the first match wins
        device = host if rule.device == "CPU" else _named_gpu(rule.device, visible)
        tensor_device[matched_by(model, rule)] = device
    lazy = _lazy_tables(model, settings)
    tensor_device[lazy] = host

    all_on_gpus = not (slot_device[: model.n_running_blocks] == host).any()
    has_sinks = "attn_sinks.weight" in model.stems.get(0, ())
    sinks_disable_it = (
        has_sinks and bool(gpus) and not all_on_gpus and not job.engine.has("lean_buffers")
    )
    if CACHE_BITS[settings.cache_type_v] < 16 and not settings.states("flash_attn"):
        settings = settings.with_defaults(flash_attn="on")
    flash_attn = settings.flash_attn == "on" or (
        settings.flash_attn == "auto" and not sinks_disable_it
    )
    pipelined = (
        len(gpus) > 1
        and all_on_gpus
        and settings.split_mode == "layer"
        and settings.kv_offload
        and not settings.has_overrides
        and not settings.moe_cache_mib
    )
    context = context_of(job, settings, flash_attn)
    return Placement(settings, context, gpus, host, slot_device, tensor_device, lazy, pipelined)


def _slot_devices(job: Job, settings: Settings, gpus: tuple[int, ...], free_bytes: Floats) -> Ints:
    n_blocks = job.model.n_blocks
    devices = np.full(n_blocks + 1, len(job.machine.gpus), dtype=np.int64)
    count = (
        n_blocks + 1 if settings.n_gpu_layers == AUTO else min(settings.n_gpu_layers, n_blocks + 1)
    )
    if not gpus or not count:
        return devices
    first = (
        n_blocks + 1 - count if job.engine.has("output_layer_first") else max(n_blocks - count, 0)
    )
    bounds = split_shares(settings, gpus, free_bytes, np.float32).cumsum(dtype=np.float32)
    positions = np.arange(count, dtype=np.float32) / np.float32(count)
    chosen = np.searchsorted(bounds / bounds[-1], positions, side="right")
    devices[first : first + count] = np.array(gpus)[chosen]
    return devices


def split_shares(
    settings: Settings, gpus: tuple[int, ...], free_bytes: Floats, dtype: type = float
) -> Floats:
    """The weight of each GPU in use: by -ts, or else by its free memory."""
    shares: Floats = np.zeros(len(gpus), dtype=dtype)
    stated = settings.tensor_split[: len(gpus)]
    shares[: len(stated)] = stated
    if not shares.any():
        shares[:] = np.maximum(free_bytes[list(gpus)], 1)
    return shares


def matched_by(model: Model, rule: Override) -> Mask:
    key = ("matches", rule.pattern)
    if key not in model.memo:
        search = compiled(rule.pattern).search
        model.memo[key] = np.array([search(name) is not None for name in model.table.names])
    matches: Mask = model.memo[key]
    if rule.end_block is None:
        return matches
    slot = model.table.slot
    return matches & (slot >= rule.first_block) & (slot < min(rule.end_block, model.n_blocks))


def _lazy_tables(model: Model, settings: Settings) -> Mask:
    smallest = {"on": 0, "auto": LAZY_TABLE_BYTES, "off": np.inf}[settings.lazy_mode]
    return matched_by(model, Override("^per_layer_token_embd")) & (model.table.n_bytes > smallest)


def override_warnings(model: Model, settings: Settings) -> list[str]:
    warnings = []
    taken = np.zeros(len(model.table.names), dtype=bool)
    for rule in settings.overrides:
        matches = matched_by(model, rule)
        text = f"-ot {pattern_text(rule)!r}" if rule.flag == "-ot" else rule.flag
        if not matches.any() and rule.end_block != 0:
            spaces = " (its spaces are part of the pattern)" * (" " in rule.pattern)
            warnings.append(f"{text} matches no tensor{spaces}.")
        elif matches.any() and not (matches & ~taken).any():
            warnings.append(f"{text} is shadowed by earlier rules and changes nothing.")
        taken |= matches
    return warnings
