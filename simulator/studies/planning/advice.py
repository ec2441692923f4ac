"""What a plan does not choose by itself: other trade-offs, and ways to make a model fit."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.engines.job import Job
from simulator.fitting.features import unvalidated
from simulator.readers.model.from_spec import requantised
from simulator.studies.planning.best import LONG_PROMPT, Planned, best_plan
from simulator.studies.planning.candidate import Candidate, Goal, best_of
from simulator.studies.planning.search import Search
from simulator.units import GIB, MIB

_WORTH_SAYING = 1.02
_LONG_UBATCH = 2048
_SMALLER_QUANTS = (
    "Q8_0",
    "Q6_K",
    "Q5_K_M",
    "Q4_K_M",
    "IQ4_XS",
    "Q3_K_M",
    "IQ3_XXS",
    "Q2_K",
    "IQ2_XXS",
    "IQ1_S",
)


def alternatives(planned: Planned) -> Iterator[tuple[str, Candidate]]:
    """Each with what it gains and what it asks of the user."""
    best, search, plain = planned
    job, goal = search.job, search.goal

    def gain(other: Candidate) -> str:
        return f"{other.speed / best.speed - 1:+.0%}"

    def written(other: Planned) -> Candidate:
        return other.search.as_command(other.best)

    if features := set(unvalidated(best.loaded)):
        careful = goal.model_copy(update={"validated_only": True})
        other = written(best_plan(plain.job, careful, "tuned"))
        if other.fits and (avoided := features - set(unvalidated(other.loaded))):
            yield (
                f"{gain(other)} without {' or '.join(sorted(avoided))}, which few runs check",
                other,
            )
    context = best.loaded.schedule.context
    if (
        not job.settings.states("ubatch")
        and not job.workload.conversation
        and best.settings.ubatch < _LONG_UBATCH
        and best.loaded.kind == "offloaded"
    ):
        wide = search.as_command(Search(job, goal).finished_at(_LONG_UBATCH))
        prompt = min(LONG_PROMPT, context.cells)
        if (
            wide.fits
            and (faster := _prefill(wide, prompt) / _prefill(best, prompt)) > _WORTH_SAYING
        ):
            yield (
                f"{faster - 1:+.0%} prefill on a {prompt}-token prompt with a larger "
                f"micro-batch. On {job.workload.prompt} tokens",
                wide,
            )
    if deep := better_when_full(search, best):
        faster = _decode_at(deep, context.cells) / _decode_at(best, context.cells)
        yield f"{faster - 1:+.0%} decode with the context full", search.as_command(deep)

    lower = {}
    if (
        not job.settings.states("cache_type_k", "cache_type_v")
        and job.settings.flash_attn != "off"
        and job.engine.takes_block_quantised_cache
    ):
        lower["a q8_0 cache, which lowers quality a little"] = job.stating(
            cache_type_k="q8_0", cache_type_v="q8_0"
        )
    talk = job.workload.conversation
    if context.cells // 2 >= max(job.workload.depth, LONG_PROMPT, talk.tokens if talk else 0):
        lower["half the context"] = job.stating(ctx=context.n_ctx // 2)
    for cost, cheaper in lower.items():
        other = written(best_plan(cheaper, goal, "tuned"))
        if other.fits and other.speed > best.speed * _WORTH_SAYING:
            yield f"{gain(other)} with {cost}", other


def better_when_full(search: Search, best: Candidate) -> Candidate | None:
    """Caches on the host cost nothing while they are empty, and a great deal when they are not."""
    layout, cells = best.loaded.schedule.layout, best.loaded.schedule.context.cells
    caches = layout.stored.caches[: search.job.model.n_running_blocks]
    if not layout.group or layout.devices.host not in caches:
        return None
    resident = [
        c for c in search.seen if c.fits and c.settings.n_gpu_layers > best.settings.n_gpu_layers
    ]
    most = max((c.settings.n_gpu_layers for c in resident), default=0)
    deep = best_of([c for c in resident if c.settings.n_gpu_layers == most] or [best])
    return deep if _decode_at(deep, cells) > 1.1 * _decode_at(best, cells) else None


def _decode_at(candidate: Candidate, depth: int) -> float:
    return float(candidate.loaded.step("decode", depth).tok_s)


def _prefill(candidate: Candidate, prompt: int | None = None) -> float:
    job = candidate.loaded.job
    job = job.with_workload(prompt=prompt or job.workload.prompt)
    return float(replace(candidate.loaded, job=job).step("prefill").tok_s)


def ways_to_fit(search: Search, best: Candidate) -> list[str]:
    """What is short, and the largest quantisation and context that would fit."""
    job, goal = search.job, search.goal
    short = {
        "VRAM": (best.vram_short / MIB, "MiB"),
        "RAM": (best.ram_short / GIB, "GiB"),
    }
    missing = [
        f"{name} is {size:,.1f} {unit} short" for name, (size, unit) in short.items() if size > 0
    ]
    found = [f"Nothing fits with the margin: at best, {' and '.join(missing)}."]

    def fits(other: Job) -> bool:
        return best_plan(other, goal, "rough").best.fits

    smaller = (
        m
        for m in (requantised(job.model, q) for q in _SMALLER_QUANTS)
        if m.file_bytes < 0.98 * job.model.file_bytes
    )
    if model := next((m for m in smaller if fits(replace(job, model=m))), None):
        found.append(f"{model.quant} ({model.file_bytes / GIB:.1f} GiB) would fit.")
    halves = (best.loaded.schedule.context.n_ctx >> n for n in range(1, 16))
    if ctx := next((n for n in halves if n >= 1024 and fits(job.stating(ctx=n))), None):
        found.append(f"A context of {ctx} tokens would fit.")
    return (
        found if model or ctx else [*found, "No smaller quantisation or context would fit either."]
    )


def largest_reaching(job: Job, goal: Goal, min_tok_s: float) -> tuple[Job, str]:
    """The job in the largest quantisation that fits and decodes so fast, and a sentence on it."""
    models = [job.model, *(requantised(job.model, quant) for quant in _SMALLER_QUANTS)]
    tried = []
    for model in sorted(models, key=lambda model: -model.file_bytes):
        best = best_plan(own := replace(job, model=model), goal, "tuned").best
        if best.fits and best.decode >= min_tok_s:
            return (
                own,
                f"{model.quant} is the largest quantisation that reaches {min_tok_s:g} tok/s.",
            )
        tried.append((best.fits, best.decode, own))
    own = max(tried, key=lambda one: one[:2])[2]
    return own, f"No quantisation reaches {min_tok_s:g} tok/s; {own.model.quant} comes closest."
