"""What each device and link can do, from specifications alone. Any field may be an array."""

import math
from typing import NamedTuple

from simulator.domain.corrections import Corrections, GpuCorrection
from simulator.domain.machine import Gpu, Machine
from simulator.domain.memo import memoised
from simulator.domain.schedule import Runtime
from simulator.domain.workload import Phase
from simulator.units import GB, MICROSECOND, TERA, Choice, Condition, Quantity

# The kernels that run a GPU: its backend, and for some its generation or maker.
STACKS = ("cuda", "old_cuda", "blackwell", "rocm", "vulkan", "intel_vulkan", "metal", "sycl")
ISAS = ("avx2", "avx512", "neon")
REFERENCE_HERTZ = 4e9
# Their FP32 figure counts a second pipe, which the integer work of unpacking cannot use.
_DOUBLE_FP32 = ("Ampere", "Ada Lovelace", "Blackwell", "Hopper", "RDNA 3", "RDNA 3.5", "RDNA 4")
_CUDA_STACKS = {"Blackwell": "blackwell"} | dict.fromkeys(
    ("Maxwell", "Pascal", "Volta", "Turing"), "old_cuda"
)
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
    slowdown: Quantity = 1.0


class Rates(NamedTuple):
    gpus: tuple[GpuRates, ...]
    hosts: tuple[HostRates, ...]  # this computer's first
    disk: Quantity
    network: Quantity  # bytes a second
    network_latency: Quantity  # seconds, one way
    is_vulkan: Condition
    age_years: Quantity
    fuses_recurrent: Condition
    samples: Condition
    has_random_tokens: Condition
    pinned: Condition
    graphs: Condition
    link_slowdown: Quantity = 1.0
    overhead_slowdown: Quantity = 1.0
    overflow_slowdown: Quantity = 1.0

    @property
    def devices(self) -> tuple[GpuRates | HostRates, ...]:
        return (*self.gpus, *self.hosts)

    @property
    def host(self) -> HostRates:
        return self.hosts[0]


@memoised
def rates_of(machine: Machine, runtime: Runtime, phase: Phase) -> Rates:
    threads = runtime.prefill_threads if phase == "prefill" else runtime.threads
    network = machine.network
    return Rates(
        gpus=tuple(_gpu_rates(owner, gpu) for owner in machine.computers for gpu in owner.gpus),
        hosts=tuple(
            _host_rates(computer, count, runtime)
            for computer, count in zip(machine.computers, threads, strict=True)
        ),
        disk=machine.drive.read_gbs * GB,
        network=network.bandwidth_gbs * GB if network else math.inf,
        network_latency=network.latency_us * MICROSECOND / 2 if network else 0.0,
        is_vulkan=machine.backend == "vulkan",
        age_years=runtime.age_years,
        fuses_recurrent=runtime.fuses_recurrent,
        samples=runtime.samples,
        has_random_tokens=runtime.has_random_tokens,
        pinned=runtime.pinned,
        graphs=runtime.graphs,
    )


def corrected(rates: Rates, machine: Machine, corrections: Corrections, phase: Phase) -> Rates:
    learnt, is_prefill = corrections.on(machine), phase == "prefill"

    def card(gpu: GpuRates, own: GpuCorrection | None) -> GpuRates:
        if own is None:
            return gpu
        return gpu._replace(
            slowdown=(own.prefill if is_prefill else own.decode) or 1.0,
            attention_slowdown=(own.prefill_attention if is_prefill else own.attention) or 1.0,
        )

    def host(own: HostRates, computer: Machine) -> HostRates:
        carried = corrections.on(computer)
        factor = carried.host_prefill if is_prefill else carried.host_memory
        return own._replace(slowdown=factor or 1.0)

    return rates._replace(
        gpus=tuple(map(card, rates.gpus, (learnt.gpus.get(gpu.name) for gpu in machine.all_gpus))),
        hosts=tuple(map(host, rates.hosts, machine.computers)),
        link_slowdown=learnt.link or 1.0,
        overhead_slowdown=learnt.overhead or 1.0,
        overflow_slowdown=learnt.overflow or 1.0,
    )


def _gpu_rates(computer: Machine, gpu: Gpu) -> GpuRates:
    link = computer.link_gbs(gpu) * GB
    stack = computer.backend
    if stack == "cuda":
        stack = _CUDA_STACKS.get(gpu.architecture, stack)
    elif stack == "vulkan" and gpu.vendor == "Intel":
        stack = "intel_vulkan"
    return GpuRates(
        bandwidth=gpu.bandwidth_gbs * GB,
        vector=gpu.fp32_tflops * TERA / (1 + (gpu.architecture in _DOUBLE_FP32)),
        matrix=gpu.matrix_tflops * TERA,
        link=link,
        shared=link if gpu.shared_gbs is None else gpu.shared_gbs * GB,
        is_integrated=gpu.integrated,
        is_hbm=gpu.memory_type.startswith("HBM"),
        stack=STACKS.index(stack),
        is_cuda=computer.backend == "cuda",
        is_windows=computer.os in ("windows", "wsl"),
    )


def _host_rates(computer: Machine, threads: int, runtime: Runtime) -> HostRates:
    cpu, ram = computer.cpu, computer.ram
    sockets = 1 if runtime.uses_one_socket else cpu.sockets
    cores: float
    fast: float
    cores, fast, logical = (n * sockets for n in (cpu.cores, cpu.performance_cores, cpu.threads))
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
        peak=ram.peak_gbs * GB * sockets / cpu.sockets,
        read_cap=(cpu.read_cap_gbs or math.inf) * GB * sockets,
        measured=measured_gbs * GB * sockets / cpu.sockets,
        threads=threads,
        cores=cores,
        worth=fast + (cores - fast) * (_WEAK_CORE if is_weak else _EFFICIENCY_CORE),
        logical_cpus=min(logical, quota),
        hertz=cpu.ghz * 1e9,
        isa=ISAS.index({"amx": "avx512", "sse4": "avx2"}.get(cpu.isa, cpu.isa)),
        narrowness=_WITHOUT_AVX if cpu.isa == "sse4" else 1.0,
        reads_remotely=sockets > 1 and not runtime.copies_to_each_socket,
        is_server=cpu.kind in ("server", "workstation"),
        is_mesh=is_mesh,
        has_dies=is_mesh or cpu.ccds > 1,
        uses_weak_cores=is_weak and cores > fast,
        is_windows=computer.os == "windows",
    )
