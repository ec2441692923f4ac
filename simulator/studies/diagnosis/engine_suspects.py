"""Causes in the request, the engine's settings and its build."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.engines.loaded import Loaded
from simulator.engines.registry import find_engine
from simulator.engines.settings import Settings
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.physics.timing.step import TERMS
from simulator.studies.diagnosis import notes
from simulator.studies.diagnosis.placement import arguments_of, replanned
from simulator.studies.diagnosis.suspect import (
    AS_DESCRIBED,
    Change,
    Severity,
    Suspect,
    option_for,
    restarted,
    slowing,
    with_job,
    with_settings,
)
from simulator.studies.stages import load, load_settled, step_of

_DEPTHS = (8192, 32768, 131072, 262144)
_LONG_UBATCH = 2048
_OLD_YEARS = 0.4


def engine_suspects(loaded: Loaded, reprocesses: bool) -> Iterator[Suspect]:
    job = loaded.job
    depths = [job.workload.depth]
    if not job.workload.depth and not job.engine.is_benchmark:
        most = loaded.schedule.context.cells if job.settings.ctx else job.model.training_context
        depths = sorted({min(depth, most) for depth in _DEPTHS})
        yield Suspect(notes.DeepContext(), 5, [Severity(n, _at_depth(n)) for n in depths])
    if loaded.gpus:
        yield from _cache_types(loaded, depths)
    if job.draft:
        yield _speculation(loaded)
    if loaded.kind == "offloaded" and job.model.n_experts and loaded.settings.op_offload:
        yield from _uploads(loaded)
    forgets = any(cache.kind in ("recurrent", "sliding-window") for cache in job.model.caches)
    if reprocesses:
        yield Suspect(notes.Reprocessing(True), 30, [AS_DESCRIBED], is_stated=True, is_certain=True)
    elif forgets and not job.engine.is_benchmark:
        yield Suspect(notes.Reprocessing(False), 0.3, slowing(TERMS, (2, 5, 15), in_decode=0))
    build, title = job.engine.build, job.engine.about.title
    if not build.stated:
        yield Suspect(notes.OldBuild(title, None), 0.15, slowing(TERMS, (1.2, 1.5, 2)))
    elif build.age_years > _OLD_YEARS:
        fault = notes.OldBuild(title, build.age_years * 12)
        yield Suspect(fault, build.age_years / 2, slowing(TERMS, (1.2, 1.5, 2, 3)))
    moves_only_layers = job.engine.takes.layers and not job.engine.takes.overrides
    if loaded.kind == "offloaded" and job.model.n_experts and moves_only_layers:
        yield from _whole_layers(loaded)


def _whole_layers(loaded: Loaded) -> Iterator[Suspect]:
    """An engine that can only move whole layers puts attention on the CPU with the experts."""
    reference = find_engine(None)
    settings = reference.apply_defaults(Settings())
    job = replace(loaded.job, engine=reference, settings=settings)
    better = replanned(replace(loaded, job=job))
    if better:
        fault = notes.WholeLayers(loaded.job.engine.about.title, arguments_of(better))
        yield Suspect(fault, 0.5, [AS_DESCRIBED], lambda _: better, is_stated=True)


def _at_depth(depth: int) -> Change:
    """A context that was not stated was at least that long."""
    return lambda loaded: load(loaded.job.with_workload(depth=depth))


def _attending_on_cpu(depth: int) -> Change:
    def change(loaded: Loaded) -> Loaded:
        settings = loaded.settings.stating(kv_offload=False, op_offload=False)
        job = loaded.job.with_workload(depth=depth, prefill_from_empty=False)
        return load_settled(job, settings)

    return change


def _cache_types(loaded: Loaded, depths: list[int]) -> Iterator[Suspect]:
    job, keys, values = loaded.job, loaded.settings.cache_type_k, loaded.settings.cache_type_v
    if not loaded.settings.kv_offload:
        mend = restarted(kv_offload=True)
        yield Suspect(notes.CacheOffGpu(), 10, [AS_DESCRIBED], mend, is_stated=True)
    elif job.machine.backend in ("cuda", "rocm") and not loaded.settings.cache_has_cuda_kernel:
        usual = {"cache_type_k": "q8_0", "cache_type_v": "q8_0"}
        fault = notes.CacheWithoutKernel(keys, values, option_for(job, **usual))
        severities = [Severity(n, _attending_on_cpu(n)) for n in depths]
        yield Suspect(fault, 6, severities, restarted(**usual))


def without_draft(loaded: Loaded) -> Loaded:
    return load_settled(replace(loaded.job, draft=None), loaded.settings)


def _accepting(chance: float) -> Severity:
    return Severity(chance, with_job(lambda job: job.with_workload(acceptance=chance)))


def _speculation(loaded: Loaded) -> Suspect:
    workload = loaded.job.workload
    is_measured = "acceptance" in workload.model_fields_set
    is_loss = bool(step_of(loaded, "decode").tok_s < step_of(without_draft(loaded), "decode").tok_s)
    severities = slowing(["draft"], (3, 10), in_prefill=0)
    if is_loss:
        severities.insert(0, AS_DESCRIBED)
    if not is_measured:
        severities += [_accepting(0.4), _accepting(0.15)]
    accepted = workload.reported_acceptance(loaded.settings.draft_tokens)
    prior = 20 if is_measured and is_loss else 1.5
    fault = notes.PoorSpeculation(accepted, is_measured)
    return Suspect(fault, prior, severities, without_draft, is_stated=is_loss)


def _uploads(loaded: Loaded) -> Iterator[Suspect]:
    job, settings = loaded.job, loaded.settings
    severities = [AS_DESCRIBED, *slowing(["pcie"], [1.6], in_decode=0)]
    has_room = loaded.footprint.ram_left > COMFORTABLE_RAM
    if settings.mmap and job.engine.takes.load_mode and has_room:
        mapped = notes.MappedUploads(option_for(job, load_mode="none"))
        yield Suspect(mapped, 1.5, severities, with_settings(load_mode="none"), is_stated=True)
    if settings.ubatch < _LONG_UBATCH:
        wide = {"ubatch": _LONG_UBATCH, "batch": max(settings.batch, _LONG_UBATCH)}
        mend, short_prompt_flags = with_settings(**wide), None
        on_cpu = with_settings(op_offload=False)
        if step_of(on_cpu(loaded), "prefill").tok_s > step_of(loaded, "prefill").tok_s:
            mend, short_prompt_flags = on_cpu, option_for(job, op_offload=False)
        small = notes.SmallMicroBatch(settings.ubatch, option_for(job, **wide), short_prompt_flags)
        yield Suspect(small, 1, severities, mend, is_stated=True)
