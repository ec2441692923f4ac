"""For the same VRAM, do whole blocks or hot experts win?"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, Unpack

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.shells import checked_shell, quote
from simulator.errors import InputError
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.commands import command_of, flags_of
from simulator.studies.experts.contest import Contest
from simulator.studies.help_text import with_options_help
from simulator.studies.planning.candidate import Candidate, Fit
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.written import written_down
from simulator.studies.predict import predict_job
from simulator.studies.result import Noted
from simulator.units import MIB, Floats, Quantity

_BETTER = 1.005
Kind: TypeAlias = Literal["none", "whole_blocks", "chosen_blocks", "cache", "hot", "hot_by_block"]
Verdict: TypeAlias = Literal["whole_blocks", "hot_experts", "close", "all_fit", "no_room"]


@dataclass(frozen=True)
class Contender:
    """One way to spend the VRAM.

    Attributes:
        kind: "none" (every expert in RAM), "whole_blocks", "chosen_blocks" (those that save most),
            "cache" (the engine's), "hot" (the same share of every block) or "hot_by_block".
        policy, uploaded_share: Of single experts: how they are picked, and the misses uploaded.
        share: Of all experts' bytes, in VRAM.
        hit_rate: The share of a token's choices that are found in VRAM.
        gain: Over whole blocks; 0.1 is 10% faster. With a workload, it is on its total time.
        gain_low, gain_high: The 80% range of that gain.
        what_if: Whether the engine has no flags for it. `flags` and `command` are then None.
    """

    kind: Kind
    policy: str | None
    uploaded_share: float | None
    share: float
    hit_rate: float
    vram_mib: float
    decode_tok_s: float
    decode_low: float
    decode_high: float
    prefill_tok_s: float
    gain: float
    gain_low: float
    gain_high: float
    outcome: str
    what_if: bool
    flags: str | None
    command: str | None


@dataclass(frozen=True)
class BlockShare:
    """What one block is given.

    Attributes:
        saved_ms_per_gib: For a token, if this block's experts alone are on the GPU.
        whole_share: The share of its experts that the best choice of whole blocks has in VRAM.
        hot_share, hot_hit_rate: Those of the static set, with the shares by block if there are any.
    """

    block: int
    saved_ms_per_gib: float
    whole_share: float
    hot_share: float | None
    hot_hit_rate: float | None


@dataclass(frozen=True, repr=False)
class ExpertChoice(Noted):
    """The result of `experts`.

    Attributes:
        verdict: "whole_blocks", "hot_experts" or "close", among the ways that the engine can run;
            or "all_fit" or "no_room" where there is nothing to choose.
        pick: The `Contender` to run. Where it is close, that is whole blocks.
        pick_chance: The chance that it is really the faster of whole blocks and the engine's
            cache. None without such a cache.
        contenders: Every `Contender`, what-ifs included.
        blocks: A `BlockShare` for each block with experts.
    """

    model: str
    machine: str
    engine: str
    verdict: Verdict
    pick: Contender
    pick_chance: float | None
    contenders: list[Contender]
    blocks: list[BlockShare]
    _assumptions: list[Note]
    _warnings: list[Note]


@with_options_help
def experts(
    model: ModelLike,
    machine: Machine,
    flags: Flags = "",
    *,
    margin_mib: float | None = None,
    shell: str | None = None,
    **options: Unpack[Options],
) -> ExpertChoice:
    """For the same VRAM, do whole blocks or hot experts win?

    The VRAM is what fits with a margin, unless -ncmoe, --moe-cache-mib or `hot_experts` sets it.

    Args:
        model: A name such as "gpt-oss-120b:Q4_K_M", a GGUF path, or a result of `load_model`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own. Whatever they state is kept.
        margin_mib: Free MiB to leave on each card. 1024 by default.
        shell: "posix", "powershell" or "cmd", for the commands. By default the machine's usual one.

    Returns:
        An `ExpertChoice`, with speeds in tok/s and memory in MiB.
    """
    return experts_job(make_job(model, machine, flags, **options), margin_mib, shell)


def experts_job(job: Job, margin_mib: float | None, shell: str | None) -> ExpertChoice:
    if not job.model.n_experts:
        raise InputError(f"{job.model.name} is dense, so it has no experts to place")
    if not job.engine.takes.overrides:
        raise InputError(
            f"{job.engine.about.title} has no flags that keep some blocks' experts in RAM; "
            "compare for llama.cpp, or give --hot-experts to `predict`"
        )
    shell = checked_shell(shell, job.machine.os)
    contest = Contest(job, Goal.asked("decode", None, margin_mib))
    whole = contest.whole
    found: list[tuple[Kind, Candidate]] = [("whole_blocks", whole)]
    verdict: Verdict
    pick_chance = None
    if contest.given.fit is Fit.FAILS or not contest.has_room:
        verdict, pick = "no_room", whole
    elif not whole.loaded.schedule.layout.cold_experts.any():
        verdict, pick = "all_fit", whole
    else:
        found = [("none", contest.lean), *found, *_rivals(contest)]
        verdict, pick, pick_chance = _decided(found)

    contenders = {one: _contender(kind, one, whole, shell) for kind, one in found}
    static = [one for _, one in found if _is_static(one)]
    best_whole = _best(found, "whole_blocks", "chosen_blocks")
    prediction = predict_job(contest.job, written_down(pick).settings)
    assumptions = prediction._assumptions
    if (
        not job.model.routing.is_own
        and job.model.routing.note not in assumptions
        and len(found) > 1
    ):
        assumptions = [*assumptions, job.model.routing.note]
    return ExpertChoice(
        model=job.model.label,
        machine=job.machine.label,
        engine=job.engine.about.title,
        verdict=verdict,
        pick=contenders[pick],
        pick_chance=pick_chance,
        contenders=list(contenders.values()),
        blocks=_blocks(contest, best_whole.loaded, static[-1].loaded if static else None),
        _assumptions=assumptions,
        _warnings=prediction._warnings,
    )


def _rivals(contest: Contest) -> list[tuple[Kind, Candidate]]:
    rivals: list[tuple[Kind, Candidate]] = []
    for chosen in contest.chosen_blocks():
        if chosen.speed > contest.whole.speed * _BETTER:
            rivals.append(("chosen_blocks", chosen))
    rivals += [("cache", one) for one in contest.engine_caches() if one.loaded.schedule.hot]
    for hot in contest.hot_sets():
        rivals.append(("hot_by_block" if hot.settings.hot_by_block else "hot", hot))
    return rivals


def _best(found: list[tuple[Kind, Candidate]], *kinds: Kind) -> Candidate:
    return max((one for kind, one in found if kind in kinds), key=lambda one: one.speed)


def _decided(found: list[tuple[Kind, Candidate]]) -> tuple[Verdict, Candidate, float | None]:
    """Only what the engine can run has a say."""
    whole = _best(found, "whole_blocks", "chosen_blocks")
    caches = [one for kind, one in found if kind == "cache" and one.fit is not Fit.FAILS]
    cache = max(caches, key=lambda one: one.speed, default=None)
    if cache is None:
        return "whole_blocks", whole, None
    ratio = cache.ratio_to(whole)
    # Of two measured caches that had to page, one was three times as slow as predicted.
    if ratio.low > 1 and cache.loaded.footprint.outcome == "ok":
        return "hot_experts", cache, ratio.chance
    return "whole_blocks" if ratio.high < 1 else "close", whole, 1 - ratio.chance


def _is_static(one: Candidate) -> bool:
    hot = one.loaded.schedule.hot
    return hot is not None and hot.policy == "static"


def _contender(kind: Kind, one: Candidate, whole: Candidate, shell: str) -> Contender:
    loaded = written_down(one).loaded
    prediction, hot = predict_job(loaded.job, loaded.settings), loaded.schedule.hot
    shares, hit_rates = _by_block(loaded)
    one = replace(one, loaded=loaded)
    ratio = one.ratio_to(whole)
    return Contender(
        kind=kind,
        policy=str(hot.policy) if hot else None,
        uploaded_share=hot.uploaded_share if hot else None,
        share=float(np.average(shares, weights=_block_bytes(loaded, 1.0))),
        hit_rate=float(hit_rates.mean()),
        vram_mib=loaded.vram_bytes / MIB,
        decode_tok_s=prediction.decode.tok_s,
        decode_low=prediction.decode.low,
        decode_high=prediction.decode.high,
        prefill_tok_s=prediction.prefill.tok_s,
        gain=one.gain_over(whole),
        gain_low=ratio.low - 1,
        gain_high=ratio.high - 1,
        outcome=prediction.outcome,
        what_if=prediction.what_if,
        flags=None if prediction.what_if else quote(flags_of(loaded), shell),
        command=None if one.fit is Fit.FAILS else command_of(loaded, shell),
    )


def _block_bytes(loaded: Loaded, counted: Quantity) -> Floats:
    """Add up, for each block with experts, the counted share of their bytes."""
    model = loaded.job.model
    is_expert, sizes = model.table.is_expert, model.table.n_bytes * counted
    by_layer = np.bincount(model.table.layer[is_expert], sizes[is_expert])
    return by_layer[list(model.moe_blocks)].astype(float)


def _by_block(loaded: Loaded) -> tuple[Floats, Floats]:
    """Give each block's share of experts in VRAM, and its share of choices that fall on them."""
    layout, hot = loaded.schedule.layout, loaded.schedule.hot
    shares = hits = np.where(layout.cold_experts, 0.0, 1.0)
    if hot:
        shares = shares + hot.by_tensor(layout, hot.shares)
        hits = hits + hot.by_tensor(layout, hot.hit_rates(layout))
    sizes = _block_bytes(loaded, 1.0)
    return _block_bytes(loaded, shares) / sizes, _block_bytes(loaded, hits) / sizes


def _blocks(contest: Contest, whole: Loaded, static: Loaded | None) -> list[BlockShare]:
    savings = contest.savings
    whole_shares = _by_block(whole)[0].tolist()
    nothing = [None] * len(savings)
    shares, hit_rates = map(np.ndarray.tolist, _by_block(static)) if static else (nothing, nothing)
    columns = (savings, savings.values(), whole_shares, shares, hit_rates)
    return [BlockShare(*row) for row in zip(*columns, strict=True)]
