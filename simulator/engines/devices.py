"""The devices that an engine sees: their names, and which of them it deals blocks to."""

from collections.abc import Iterator, Mapping

from simulator.domain.backends import BACKEND_VENDOR
from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.engines import notes
from simulator.engines.settings import Settings
from simulator.engines.values import DEVICE_NAME, RPC_NAME
from simulator.errors import InputError

_PREFIX = {"cuda": "CUDA", "rocm": "ROCm", "vulkan": "Vulkan", "metal": "MTL", "sycl": "SYCL"}
_ORDER = "CUDA_DEVICE_ORDER"


def visible_gpus(machine: Machine, settings: Settings) -> list[int]:
    """List this computer's GPUs that the engine numbers from 0."""
    count = len(machine.gpus)
    if settings.visible_devices is None:
        return list(range(count))
    return [index for index in dict.fromkeys(settings.visible_devices) if index < count]


def _numbered(machine: Machine, settings: Settings) -> dict[int, int]:
    """Find the GPU that each number names. A backend counts its own maker's cards from 0."""
    vendor = BACKEND_VENDOR.get(machine.backend)
    gpus = sorted(visible_gpus(machine, settings), key=lambda n: machine.gpus[n].vendor != vendor)
    numbers = list(range(len(gpus) + 1))
    numbers.remove(_unused_number(machine, settings, len(gpus)))
    return dict(zip(numbers, gpus, strict=True))


def _unused_number(machine: Machine, settings: Settings, count: int) -> int:
    """Vulkan also numbers a CPU's own GPU, which few list. A number one too high shows that."""
    if machine.backend != "vulkan" or machine.has_integrated_gpu:
        return count
    named = _named_numbers(settings)
    if count not in named:
        return count
    return min(set(range(count)) - named, default=count)


def _named_numbers(settings: Settings) -> set[int]:
    names = (*(settings.devices or ()), *(rule.device for rule in settings.overrides))
    return {int(match[2] or 0) for match in map(DEVICE_NAME.fullmatch, names) if match}


def order_variables(machine: Machine) -> dict[str, str]:
    """CUDA would put the fastest card first, while nvidia-smi and `detect` go by the bus."""
    are_unlike = len({(gpu.name, gpu.vram_gib) for gpu in machine.gpus}) > 1
    return {_ORDER: "PCI_BUS_ID"} if machine.backend == "cuda" and are_unlike else {}


def naming_notes(
    machine: Machine, settings: Settings, variables: Mapping[str, str]
) -> Iterator[Note]:
    """Say which card each name stands for, wherever the engine might number them otherwise."""
    is_vulkan = machine.backend == "vulkan" and bool(_named_numbers(settings))
    if not is_vulkan and len({gpu.name for gpu in machine.gpus}) < 2:
        return
    numbered = _numbered(machine, settings)
    if not numbered or settings.devices == ():
        return
    prefix = _PREFIX[machine.backend]
    cards = tuple((f"{prefix}{n}", machine.gpus[gpu].name) for n, gpu in numbered.items())
    if order_variables(machine) and _ORDER not in variables:
        yield notes.DeviceNames(cards, "bus order")
    elif len(numbered) in numbered:
        yield notes.DeviceNames(cards, "number left out")
    else:
        yield notes.DeviceNames(cards, "integrated gpu" if is_vulkan else "other order")


def _served_by(machine: Machine, computer: int) -> list[int]:
    """An RPC server offers its GPUs, or else its CPU."""
    return machine.devices.gpus_in(computer) or [machine.devices.hosts[computer]]


def _remote_devices(machine: Machine) -> list[int]:
    computers = range(1, len(machine.remotes) + 1)
    return [device for computer in computers for device in _served_by(machine, computer)]


def device_name(machine: Machine, settings: Settings, device: int) -> str:
    """Name a device as -dev takes it."""
    if machine.devices[device].computer:
        return f"RPC{_remote_devices(machine).index(device)}"
    numbers = {gpu: number for number, gpu in _numbered(machine, settings).items()}
    return f"{_PREFIX[machine.backend]}{numbers[device]}"


def buffer_name(machine: Machine, settings: Settings, device: int) -> str:
    """Name a device as -ot takes it, which counts a remote device within its own server."""
    if computer := machine.devices[device].computer:
        return f"RPC{_served_by(machine, computer).index(device)}[{settings.rpc[computer - 1]}]"
    return "CPU" if device == machine.devices.host else device_name(machine, settings, device)


def named_device(machine: Machine, settings: Settings, name: str) -> int:
    if name == "CPU":
        return machine.devices.host
    if remote := RPC_NAME.fullmatch(name):
        number, address = int(remote[1] or 0), remote[2]
        offered = [] if address else _remote_devices(machine)
        if address in settings.rpc:
            offered = _served_by(machine, settings.rpc.index(address) + 1)
        if number >= len(offered):
            raise InputError(f"the device {name} is named, but no server of --rpc offers it")
        return offered[number]
    visible, match = _numbered(machine, settings), DEVICE_NAME.fullmatch(name)
    if not match or int(match[2] or 0) not in visible:
        raise InputError(
            f"the device {name} is named, but the machine has {len(visible)} visible GPU(s)"
        )
    return visible[int(match[2] or 0)]


def group_of(machine: Machine, settings: Settings) -> tuple[int, ...]:
    """List the devices in use, in the order that -ts and -mg count them."""
    if settings.devices is not None:
        if "CPU" in settings.devices:
            raise InputError("-dev takes GPUs, not CPU; -dev none uses the CPU alone")
        group = list(dict.fromkeys(named_device(machine, settings, n) for n in settings.devices))
    else:
        visible, remote = visible_gpus(machine, settings), _remote_devices(machine)
        cards = [index for index in visible if not machine.gpus[index].integrated]
        local = cards if cards and len(settings.tensor_split) <= len(cards + remote) else visible
        # Remote devices take the first blocks, so that the output layer stays here.
        group = local + remote if settings.splits_tensors else remote + local
    if settings.split_mode == "none" and group:
        if settings.main_gpu >= len(group):
            raise InputError(
                f"-mg {settings.main_gpu} names a GPU, but only {len(group)} is in use"
            )
        return (group[settings.main_gpu],)
    return tuple(group)
