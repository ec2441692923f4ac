"""What settled settings say beside the layout: the context, the threads and the use of memory."""

import math

from simulator.domain.machine import Machine
from simulator.domain.schedule import Context, Layout, Runtime, Schedule
from simulator.engines.settings import ALL_THREADS, CACHE_BITS, Settings
from simulator.engines.task import Task
from simulator.errors import RefusedError
from simulator.physics.memory.buffers import buffers_of, lazy_bytes
from simulator.units import MIB, Floats, pad


def context_of(task: Task, settings: Settings, layout: Layout, auto_flash: bool = True) -> Context:
    """`auto_flash` is what the engine makes of flash attention, where that is left to it."""
    asked, streams = settings.ctx or task.model.training_context, settings.streams
    bits = task.workload.cache_bits
    return Context(
        cells=pad(max(pad(asked) // streams, 1)),
        streams=streams,
        sequences=settings.parallel,
        ubatch=min(settings.ubatch, settings.batch, asked),
        key_bits=bits or CACHE_BITS[settings.cache_type_k],
        value_bits=bits or CACHE_BITS[settings.cache_type_v],
        flash_attn=_uses_flash_attention(settings, layout, auto_flash),
        swa_full=settings.swa_full,
    )


def _uses_flash_attention(settings: Settings, layout: Layout, auto_flash: bool) -> bool:
    if CACHE_BITS[settings.cache_type_v] < 16 or layout.cut:
        if not settings.states("flash_attn"):
            return True
        if settings.flash_attn == "off":
            needs = "tensor parallelism" if layout.cut else f"-ctv {settings.cache_type_v}"
            raise RefusedError(f"{needs} needs flash attention; remove -fa off")
    if settings.flash_attn == "auto":
        return auto_flash or layout.cut is not None
    return settings.flash_attn == "on"


def logical_cpus(machine: Machine) -> int:
    return machine.cpu.threads * machine.cpu.sockets


def usual_threads(machine: Machine) -> int:
    """Count the physical cores, less the efficiency cores where a program can tell them apart."""
    cpu = machine.cpu
    tells_apart = machine.os == "macos" or (machine.os == "linux" and cpu.isa != "neon")
    if not tells_apart or cpu.performance_cores == cpu.cores:
        return cpu.cores * cpu.sockets
    if cpu.vendor == "Intel" and cpu.threads == cpu.cores:
        # llama.cpp skips the CPU after each fast core, taking that for its second thread.
        return (cpu.performance_cores + 1) // 2
    if cpu.vendor == "AMD":  # its compact cores are not marked as another kind
        return cpu.cores * cpu.sockets
    return cpu.performance_cores * cpu.sockets


def runtime_of(task: Task, settings: Settings, default_threads: int, is_benchmark: bool) -> Runtime:
    """Fill in what the settings decide. Each engine adds its own ways."""
    threads = settings.threads or default_threads
    prefill_threads = settings.threads_batch or threads
    if threads == ALL_THREADS:
        threads = logical_cpus(task.machine)
    if prefill_threads == ALL_THREADS:
        prefill_threads = logical_cpus(task.machine)
    remote = [max(logical_cpus(server) // 2, 1) for server in task.machine.remotes]
    return Runtime(
        threads=(threads, *remote),
        prefill_threads=(prefill_threads, *remote),
        uses_one_socket=settings.numa == "isolate",
        copies_to_each_socket=settings.numa == "mirror",
        pages=settings.mmap and not settings.mlock,
        pinned=not settings.mmap and settings.pinned_host,
        managed_memory=settings.managed_memory,
        keeps_all_logits=is_benchmark,
        keeps_draft_states=task.drafts_by_mtp,
        score_limit_bytes=settings.attention_max_mib * MIB or math.inf,
        projector_bytes=task.workload.projector_mib * MIB,
        graphs=settings.graphs,
        samples=not is_benchmark,
        has_random_tokens=is_benchmark,
    )


def counted_bytes(schedule: Schedule, machine: Machine) -> Floats:
    """Return the bytes on each device, as an engine counts them when it places a model."""
    total = buffers_of(schedule, machine).total
    total[machine.devices.host] += lazy_bytes(schedule.layout)
    return total
