"""What each device and link can do, from specifications alone. Any field may be an array."""

import math
from typing import NamedTuple, TypeAlias

from simulator.domain.arrays import smaller
from simulator.domain.corrections import Corrections, GpuCorrection
from simulator.domain.devices import Device, DeviceKind, LinkKind
from simulator.domain.machine import Gpu, Machine
from simulator.domain.schedule import Runtime
from simulator.domain.store import cached_per_object
from simulator.domain.workload import Phase
from simulator.physics.traffic.cpu_kernels import ISAS
from simulator.units import GB, MICROSECOND, TERA, Choice, Condition, Quantity

# The kernels that run a GPU: its backend, and for some its generation or maker.
STACKS = ("cuda", "old_cuda", "blackwell", "rocm", "vulkan", "intel_vulkan", "metal", "sycl")
REFERENCE_HERTZ = 4e9
# Their FP32 figure counts a second pipe, which the integer work of unpacking cannot use.
_DOUBLE_FP32 = ("Ampere", "Ada Lovelace", "Blackwell", "Hopper", "RDNA 3", "RDNA 3.5", "RDNA 4")
_BEFORE_AMPERE = ("Maxwell", "Pascal", "Volta", "Turing")
_WITHOUT_BF16 = ("Apple M1", "Apple M2")
_TIMED_AS = {"amx": "avx512", "sse4": "avx2"}
# An efficiency core's worth in fast ones. These three have half the vector width and a slow clock.
_WEAK_EFFICIENCY_CORES = ("Alder Lake", "Raptor Lake", "Meteor Lake")
_WEAK_CORE, _EFFICIENCY_CORE = 0.3, 0.75
_WITHOUT_AVX = 5.0  # a judgement: half the width, and no fused or byte-wise products


class GpuRates(NamedTuple):
    bandwidth: Quantity  # bytes a second
    vector: Quantity  # operations a second
    matrix: Quantity  # the same on matrix units, or 0
    link: Quantity  # bytes a second, in one direction
    shared: Quantity  # reading RAM in place
    is_integrated: Condition
    is_hbm: Condition
    stack: Choice
    is_cuda: Condition
    is_windows: Condition
    lacks_bf16: Condition
    has_two_dies: Condition
    # A calibration's factors on time.
    slowdown: Quantity = 1.0
    attention_slowdown: Quantity = 1.0


class HostRates(NamedTuple):
    peak: Quantity  # of the DIMMs
    read_cap: Quantity  # of the CCD links or fabric; infinite if there is none
    measured: Quantity  # 0 if not measured
    threads: Quantity
    cores: Quantity  # that the threads can have
    worth: Quantity  # of those, in fast cores
    logical_cpus: Quantity
    hertz: Quantity
    isa: Choice
    narrowness: Quantity  # a factor on cycles
    reads_remotely: Condition  # several sockets share one copy of the weights
    is_server: Condition
    is_mesh: Condition
    has_dies: Condition
    uses_weak_cores: Condition
    is_windows: Condition
    is_remote: bool
    slowdown: Quantity = 1.0
    attention_slowdown: Quantity = 1.0


class TierRates(NamedTuple):
    bandwidth: Quantity  # bytes a second
    latency: Quantity  # seconds a read


class DriveRates(NamedTuple):
    bandwidth: Quantity  # bytes a second, of all the drives together


DeviceRates: TypeAlias = GpuRates | HostRates | TierRates | DriveRates


class Rates(NamedTuple):
    devices: tuple[DeviceRates, ...]  # the type of each says its kind
    network: Quantity  # bytes a second
    network_latency: Quantity  # seconds, one way
    nvlink: Quantity  # bytes a second, in one direction
    is_vulkan: Condition
    runtime: Runtime
    # A calibration's factors on time.
    link_slowdown: Quantity = 1.0
    overhead_slowdown: Quantity = 1.0
    overflow_slowdown: Quantity = 1.0

    @property
    def host(self) -> HostRates:
        """This computer's CPU and RAM."""
        return next(one for one in self.devices if isinstance(one, HostRates) and not one.is_remote)


@cached_per_object
def rates_of(machine: Machine, runtime: Runtime, phase: Phase) -> Rates:
    """Turn each device's and link's figures into bytes, operations and seconds."""
    threads = runtime.prefill_threads if phase == "prefill" else runtime.threads
    devices: list[DeviceRates] = []
    network: Quantity = math.inf
    latency = 0.0
    for device in machine.devices:
        computer, link = machine.computers[device.computer], device.link
        if device.kind is DeviceKind.GPU:
            devices.append(_gpu_rates(device, machine.all_gpus[device.index], computer))
        elif device.kind is DeviceKind.HOST:
            devices.append(_host_rates(device, computer, threads[device.computer], runtime))
        elif device.kind is DeviceKind.TIER:
            devices.append(TierRates(device.bandwidth_gbs * GB, device.latency_us * MICROSECOND))
        else:
            devices.append(DriveRates(device.bandwidth_gbs * GB))
        if link and link.kind is LinkKind.NETWORK:  # All computers share one.
            network, latency = link.bandwidth_gbs * GB, link.latency_us * MICROSECOND / 2
    nvlink: Quantity = math.inf
    for number, gpu in enumerate(machine.gpus):
        if gpu.nvlink and machine.devices[number].nvlinked:  # The slowest stands for all.
            nvlink = smaller(nvlink, gpu.nvlink.bandwidth_gbs * GB)
    return Rates(tuple(devices), network, latency, nvlink, machine.backend == "vulkan", runtime)


def corrected(rates: Rates, machine: Machine, corrections: Corrections, phase: Phase) -> Rates:
    """Put a calibration's factors on the devices and links that they were learnt for."""
    learnt, is_prefill = corrections.on(machine), phase == "prefill"
    devices = []
    for device, own in zip(machine.devices, rates.devices, strict=True):
        if isinstance(own, GpuRates):
            card = learnt.gpus.get(device.name) or GpuCorrection()
            factor = card.prefill if is_prefill else card.decode
            attention = card.prefill_attention if is_prefill else card.attention
            own = own._replace(slowdown=factor or 1.0, attention_slowdown=attention or 1.0)
        elif isinstance(own, HostRates):
            host = corrections.on(machine.computers[device.computer])
            factor = host.host_prefill if is_prefill else host.host_memory
            attention = host.host_prefill_attention if is_prefill else host.host_attention
            own = own._replace(slowdown=factor or 1.0, attention_slowdown=attention or 1.0)
        devices.append(own)
    return rates._replace(
        devices=tuple(devices),
        link_slowdown=learnt.link or 1.0,
        overhead_slowdown=learnt.overhead or 1.0,
        overflow_slowdown=learnt.overflow or 1.0,
    )


def _gpu_rates(device: Device, gpu: Gpu, computer: Machine) -> GpuRates:
    assert device.link is not None
    link, stack = device.link.bandwidth_gbs * GB, computer.backend
    if stack == "cuda" and gpu.architecture in _BEFORE_AMPERE:
        stack = "old_cuda"
    elif stack == "cuda" and gpu.architecture == "Blackwell":
        stack = "blackwell"
    elif stack == "vulkan" and gpu.vendor == "Intel":
        stack = "intel_vulkan"
    pipes = 2 if gpu.architecture in _DOUBLE_FP32 else 1
    return GpuRates(
        bandwidth=device.bandwidth_gbs * GB,
        vector=gpu.fp32_tflops * TERA / pipes,
        matrix=gpu.matrix_tflops * TERA,
        link=link,
        shared=link if gpu.shared_gbs is None else gpu.shared_gbs * GB,
        is_integrated=device.link.kind is LinkKind.UNIFIED,
        is_hbm=gpu.memory_type.startswith("HBM"),
        stack=STACKS.index(stack),
        is_cuda=computer.backend == "cuda",
        is_windows=computer.os in ("windows", "wsl"),
        lacks_bf16=gpu.architecture in _WITHOUT_BF16,
        has_two_dies=gpu.vendor == "Apple" and "Ultra" in gpu.name,
    )


def _host_rates(device: Device, computer: Machine, threads: int, runtime: Runtime) -> HostRates:
    cpu, ram = computer.cpu, computer.ram
    sockets = 1 if runtime.uses_one_socket else cpu.sockets
    cores: float = cpu.cores * sockets
    fast: float = cpu.performance_cores * sockets
    logical = cpu.threads * sockets
    if "cpu" in computer.assumed and threads > cores:  # whoever set them probably has the cores
        cores, fast, logical = threads, threads, 2 * threads
    if runtime.uses_one_socket:
        threads = min(threads, logical)
    quota = cpu.quota or math.inf
    cores, fast = min(threads, cores, quota), min(threads, fast, quota)
    is_weak = cpu.architecture in _WEAK_EFFICIENCY_CORES
    is_mesh = cpu.vendor == "Intel" and cpu.channels > 2
    measured_gbs = 0.0 if ram.measured_gbs is None else ram.measured_gbs
    return HostRates(
        peak=device.bandwidth_gbs * GB * sockets / cpu.sockets,
        read_cap=(cpu.read_cap_gbs or math.inf) * GB * sockets,
        measured=measured_gbs * GB * sockets / cpu.sockets,
        threads=threads,
        cores=cores,
        worth=fast + (cores - fast) * (_WEAK_CORE if is_weak else _EFFICIENCY_CORE),
        logical_cpus=min(logical, quota),
        hertz=cpu.ghz * 1e9,
        isa=ISAS.index(_TIMED_AS.get(cpu.isa, cpu.isa)),
        narrowness=_WITHOUT_AVX if cpu.isa == "sse4" else 1.0,
        reads_remotely=sockets > 1 and not runtime.copies_to_each_socket,
        is_server=cpu.kind in ("server", "workstation"),
        is_mesh=is_mesh,
        has_dies=is_mesh or cpu.ccds > 1,
        uses_weak_cores=is_weak and cores > fast,
        is_windows=computer.os == "windows",
        is_remote=device.computer != 0,
    )
