"""What llama.cpp derives from its flags beside the layout: the context, and how it runs."""

import math

from simulator.domain.machine import Machine
from simulator.domain.schedule import CacheBudget, Context, Layout, Runtime
from simulator.engines.job import Job
from simulator.engines.llama_cpp.assign import split_weights
from simulator.engines.settings import ALL_THREADS, CACHE_BITS, Settings
from simulator.errors import RefusedError
from simulator.units import MIB, Floats, pad


def context_of(job: Job, settings: Settings, layout: Layout) -> Context:
    asked, streams = settings.ctx or job.model.training_context, settings.streams
    bits = job.workload.cache_bits
    return Context(
        cells=pad(max(pad(asked) // streams, 1)),
        streams=streams,
        sequences=settings.parallel,
        ubatch=min(settings.ubatch, settings.batch, asked),
        key_bits=bits or CACHE_BITS[settings.cache_type_k],
        value_bits=bits or CACHE_BITS[settings.cache_type_v],
        flash_attn=_uses_flash_attention(job, settings, layout),
        swa_full=settings.swa_full,
    )


def _uses_flash_attention(job: Job, settings: Settings, layout: Layout) -> bool:
    if CACHE_BITS[settings.cache_type_v] < 16 or layout.cut:
        if not settings.states("flash_attn"):
            return True
        if settings.flash_attn == "off":
            needs = "tensor parallelism" if layout.cut else f"-ctv {settings.cache_type_v}"
            raise RefusedError(f"{needs} needs flash attention; remove -fa off")
    if layout.cut:
        return True
    if settings.flash_attn != "auto" or job.engine.has("compact_buffers") or not layout.group:
        return settings.flash_attn != "off"
    # In older builds, attention sinks in a block on the host turn it off.
    has_sinks = "attn_sinks.weight" in job.model.stems.get(0, ())
    return not (has_sinks and layout.devices.host in layout.home[: job.model.n_running_blocks])


def default_threads(machine: Machine) -> int:
    """Physical cores, less the efficiency cores where llama.cpp can tell them apart."""
    cpu = machine.cpu
    tells_apart = machine.os == "macos" or (machine.os == "linux" and cpu.isa != "neon")
    if not tells_apart or cpu.performance_cores == cpu.cores:
        return cpu.cores * cpu.sockets
    if cpu.vendor == "Intel" and cpu.threads == cpu.cores:
        # It skips the CPU after each fast core, taking that for a second thread of the same one.
        return (cpu.performance_cores + 1) // 2
    if cpu.vendor == "AMD":  # its compact cores are not marked as another kind
        return cpu.cores * cpu.sockets
    return cpu.performance_cores * cpu.sockets


def runtime_of(job: Job, settings: Settings) -> Runtime:
    engine, is_mapped, cpu = job.engine, settings.mmap, job.machine.cpu
    threads, for_batches = (
        cpu.threads * cpu.sockets if count == ALL_THREADS else count
        for count in (
            settings.threads or engine.default_threads(job.machine),
            settings.threads_batch,
        )
    )
    is_compact, is_benchmark = engine.has("compact_buffers"), engine.is_benchmark
    # An RPC server takes half of its logical CPUs.
    remote = [max(one.cpu.threads * one.cpu.sockets // 2, 1) for one in job.machine.remotes]
    return Runtime(
        threads=(threads, *remote),
        prefill_threads=(for_batches or threads, *remote),
        uses_one_socket=settings.numa == "isolate",
        copies_to_each_socket=settings.numa == "mirror",
        pages=is_mapped and not settings.mlock,
        pinned=not is_mapped and settings.pinned_host,
        managed_memory=settings.managed_memory,
        half_masks=is_compact,
        widens_cache_in_buffer=is_compact,
        keeps_all_logits=is_benchmark or not is_compact,
        rotates_cache=engine.has("rotation_buffers"),
        shares_tied_embedding=is_compact,
        keeps_draft_states=job.draft is not None and job.draft.is_mtp_head,
        score_limit_bytes=settings.attention_max_mib * MIB or math.inf,
        projector_bytes=job.workload.projector_mib * MIB,
        uploads_all_experts=not engine.has("uploads_used_experts"),
        age_years=engine.build.age_years,
        graphs=settings.graphs,
        fuses_recurrent=engine.build.has("fused_recurrent"),
        samples=not is_benchmark,
        has_random_tokens=is_benchmark,
        mixes_prompts=engine.tool == "batched-bench",
    )


def cache_budget(settings: Settings, layout: Layout, free_bytes: Floats) -> CacheBudget | None:
    """--moe-cache-mib, divided as layers are among the cards whose blocks have host experts."""
    if not settings.moe_cache_mib or not layout.group or layout.cut:
        return None
    weights = dict(
        zip(layout.group, split_weights(settings, layout.group, free_bytes), strict=True)
    )
    owners = set(layout.home[layout.model.table.layer[layout.host_experts]].tolist())
    weights = {device: weight for device, weight in weights.items() if device in owners and weight}
    if not weights:
        return None
    total = settings.moe_cache_mib * MIB
    parts = (total * weights.get(n, 0) / sum(weights.values()) for n in range(layout.devices.size))
    return CacheBudget(tuple(parts), settings.moe_cache_cpu_share)
