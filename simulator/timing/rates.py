"""What each tier can do, from specifications alone. Any field may be an array."""

from typing import NamedTuple

import numpy as np

from simulator.inputs.calibration import Corrections, GpuCorrection
from simulator.inputs.job import Job
from simulator.inputs.machine.parts import Gpu, Machine
from simulator.placement.assign import Placement
from simulator.units import GB, TERA, Quantity

GPU_BACKENDS = ("cuda", "rocm", "vulkan", "metal", "sycl")
GENERATIONS = ("other", "before_ampere", "blackwell", "intel")
ISAS = ("avx2", "avx512", "neon", "sse4")
SPEED_FAMILIES = ("llama", "wrapper", "ik", "tensorsharp", "ktransformers")
REFERENCE_HERTZ = 4e9
# Their FP32 figure counts a second pipe, which the integer work of unpacking cannot use.
_DOUBLE_FP32 = ("Ampere", "Ada Lovelace", "Blackwell", "Hopper", "RDNA 3", "RDNA 3.5", "RDNA 4")
_CUDA_GENERATIONS = {"Blackwell": "blackwell"} | dict.fromkeys(
    ("Maxwell", "Pascal", "Volta", "Turing"), "before_ampere"
)


class GpuRates(NamedTuple):
    bandwidth: Quantity  # bytes a second
    vector: Quantity  # operations a second
    matrix: Quantity  # the same on matrix units, or 0
    link: Quantity
    shared: Quantity  # reading RAM in place
    is_integrated: Quantity
    is_hbm: Quantity
    generation: Quantity
    # A calibration's factors on time.
    slowdown: Quantity
    attention_slowdown: Quantity


class HostRates(NamedTuple):
    peak: Quantity  # of the DIMMs
    read_cap: Quantity  # of the CCD links or fabric; infinite if there is none
    measured: Quantity  # 0 if not measured
    threads: Quantity
    cores: Quantity  # that the threads can have
    fast_cores: Quantity
    logical_cpus: Quantity
    hertz: Quantity
    isa: Quantity
    reads_remotely: Quantity  # several sockets share one copy of the weights
    is_distributed: Quantity
    is_server: Quantity
    is_mesh: Quantity
    has_dies: Quantity
    disk: Quantity
    slowdown: Quantity


class Rates(NamedTuple):
    gpus: tuple[GpuRates, ...]
    host: HostRates
    backend: Quantity
    speed_family: Quantity
    age_years: Quantity
    fuses_recurrent: Quantity
    fuses_experts: Quantity
    serves: Quantity
    pinned: Quantity
    repacked: Quantity
    is_windows: Quantity
    graphs: Quantity
    link_slowdown: Quantity
    overhead_slowdown: Quantity
    overflow_slowdown: Quantity


def rates_of(job: Job, placement: Placement, prefill: bool) -> Rates:
    machine, settings, engine = job.machine, placement.settings, job.engine
    learnt = (job.corrections or _NO_CORRECTIONS).on(machine)
    is_ik = engine.speed_family == "ik"
    return Rates(
        gpus=tuple(
            _gpu_rates(machine, gpu, learnt.gpus.get(gpu.name), prefill) for gpu in machine.gpus
        ),
        host=_host_rates(
            machine,
            (prefill and settings.threads_batch) or settings.threads or default_threads(machine),
            settings.numa,
            (learnt.host_prefill if prefill else learnt.host_memory) or 1.0,
        ),
        backend=GPU_BACKENDS.index(machine.backend) if machine.gpus else 0,
        speed_family=SPEED_FAMILIES.index(engine.speed_family),
        age_years=engine.build.age_years,
        fuses_recurrent=is_ik or engine.build.has("fused_recurrent"),
        fuses_experts=is_ik and settings.fused_moe,
        serves=not engine.is_benchmark,
        pinned=not settings.mmap and settings.pinned_host,
        repacked=is_ik and settings.run_time_repack,
        is_windows=machine.os in ("windows", "wsl"),
        graphs=settings.graphs,
        link_slowdown=learnt.link or 1.0,
        overhead_slowdown=learnt.overhead or 1.0,
        overflow_slowdown=learnt.overflow or 1.0,
    )


_NO_CORRECTIONS = Corrections.model_construct()
_NO_GPU_CORRECTION = GpuCorrection.model_construct()


def _gpu_rates(
    machine: Machine, gpu: Gpu, correction: GpuCorrection | None, prefill: bool
) -> GpuRates:
    own = correction or _NO_GPU_CORRECTION
    link = machine.link_gbs(gpu) * GB
    generation = _CUDA_GENERATIONS.get(gpu.architecture) if machine.backend == "cuda" else None
    return GpuRates(
        bandwidth=gpu.bandwidth_gbs * GB,
        vector=gpu.fp32_tflops * TERA / (1 + (gpu.architecture in _DOUBLE_FP32)),
        matrix=gpu.matrix_tflops * TERA,
        link=link,
        shared=link if gpu.shared_gbs is None else gpu.shared_gbs * GB,
        is_integrated=gpu.integrated,
        is_hbm=gpu.memory_type.startswith("HBM"),
        generation=GENERATIONS.index(generation or ("intel" if gpu.vendor == "Intel" else "other")),
        slowdown=(own.prefill if prefill else own.decode) or 1.0,
        attention_slowdown=(own.prefill_attention if prefill else own.attention) or 1.0,
    )


def default_threads(machine: Machine) -> int:
    """Physical cores, less the efficiency cores where llama.cpp can tell them apart."""
    cpu = machine.cpu
    tells_apart = machine.os == "macos" or (machine.os == "linux" and cpu.isa != "neon")
    return (cpu.performance_cores if tells_apart else cpu.cores) * cpu.sockets


def _host_rates(machine: Machine, threads: int, numa: str | None, slowdown: float) -> HostRates:
    cpu, ram = machine.cpu, machine.ram
    sockets = 1 if numa == "isolate" else cpu.sockets
    cores, fast, logical = (n * sockets for n in (cpu.cores, cpu.performance_cores, cpu.threads))
    if "cpu" in machine.assumed and threads > cores:  # whoever set them probably has the cores
        cores, fast, logical = threads, threads, 2 * threads
    if numa == "isolate":
        threads = min(threads, logical)
    quota = cpu.quota or np.inf
    is_mesh = cpu.vendor == "Intel" and cpu.channels > 2
    return HostRates(
        peak=ram.peak_gbs * GB * sockets / cpu.sockets,
        read_cap=(cpu.read_cap_gbs or np.inf) * GB * sockets,
        measured=(0.0 if ram.measured_gbs is None else ram.measured_gbs)
        * GB
        * sockets
        / cpu.sockets,
        threads=threads,
        cores=min(threads, cores, quota),
        fast_cores=min(threads, fast, quota),
        logical_cpus=min(logical, quota),
        hertz=cpu.ghz * 1e9,
        isa=ISAS.index("avx512" if cpu.isa == "amx" else cpu.isa),
        reads_remotely=sockets > 1 and numa != "mirror",
        is_distributed=numa is not None,
        is_server=cpu.kind in ("server", "workstation"),
        is_mesh=is_mesh,
        has_dies=is_mesh or cpu.ccds > 1,
        disk=machine.drive.read_gbs * GB,
        slowdown=slowdown,
    )
