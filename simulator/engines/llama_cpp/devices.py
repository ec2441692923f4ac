"""The devices that llama.cpp sees: their names, and which of them it deals blocks to."""

from simulator.domain.machine import Machine
from simulator.engines.settings import Settings
from simulator.engines.values import DEVICE_NAME
from simulator.errors import InputError

_PREFIX = {"cuda": "CUDA", "rocm": "ROCm", "vulkan": "Vulkan", "metal": "MTL", "sycl": "SYCL"}


def visible_gpus(machine: Machine, settings: Settings) -> list[int]:
    """This computer's GPUs that the engine numbers from 0."""
    count = len(machine.gpus)
    if settings.visible_devices is None:
        return list(range(count))
    return [index for index in dict.fromkeys(settings.visible_devices) if index < count]


def device_name(machine: Machine, settings: Settings, device: int) -> str:
    """As -dev takes it."""
    return f"{_PREFIX[machine.backend]}{visible_gpus(machine, settings).index(device)}"


def buffer_name(machine: Machine, settings: Settings, device: int) -> str:
    """As -ot takes it."""
    return "CPU" if device == machine.devices.host else device_name(machine, settings, device)


def named_device(machine: Machine, settings: Settings, name: str) -> int:
    visible, match = visible_gpus(machine, settings), DEVICE_NAME.fullmatch(name)
    if not match or int(match[2] or 0) >= len(visible):
        raise InputError(
            f"the device {name} is named, but the machine has {len(visible)} visible GPU(s)"
        )
    return visible[int(match[2] or 0)]


def group_of(machine: Machine, settings: Settings) -> tuple[int, ...]:
    """The devices in use, in the order that -ts and -mg count them."""
    if settings.devices is not None:
        group = list(dict.fromkeys(named_device(machine, settings, n) for n in settings.devices))
    else:
        visible = visible_gpus(machine, settings)
        cards = [index for index in visible if not machine.gpus[index].integrated]
        group = cards if cards and len(settings.tensor_split) <= len(cards) else visible
    if settings.split_mode == "none" and group:
        if settings.main_gpu >= len(group):
            raise InputError(
                f"-mg {settings.main_gpu} names a GPU, but only {len(group)} is in use"
            )
        return (group[settings.main_gpu],)
    return tuple(group)
