"""The report of `experts`: whole blocks or hot experts."""

from collections.abc import Iterator

from simulator.presentation.blocks import (
    BRACKETS,
    Block,
    Code,
    Detail,
    Line,
    Table,
    bracketed,
    figure,
    percent,
    span,
    whole,
)
from simulator.presentation.reports.assumed import assumed_briefly
from simulator.presentation.reports.users import summed
from simulator.presentation.wording.plans import a_chance
from simulator.studies.experts.study import Contender, ExpertChoice

_KINDS = {
    "none": "All experts in RAM",
    "whole_blocks": "Whole blocks",
    "chosen_blocks": "Whole blocks that save most",
}
_POLICIES = {"static": "Static set", "lru": "LRU", "lfu": "LFU", "oracle": "Oracle"}


def name_of(contender: Contender) -> str:
    if contender.policy is None or contender.uploaded_share is None:
        return _KINDS[contender.kind]
    name = "Expert cache" if contender.kind == "cache" else _POLICIES[contender.policy]
    if contender.kind == "hot_by_block":
        name += " by block"
    if contender.uploaded_share == 1:
        return f"{name}, misses uploaded"
    if contender.uploaded_share == 0:
        return f"{name}, misses on CPU"
    return f"{name}, CPU share {1 - contender.uploaded_share:.2g}"


def experts_report(result: ExpertChoice) -> Iterator[Block | Detail]:
    yield Line(_verdict(result), strong=True)
    yield Line(f"{result.model} on {result.machine}")
    if result.verdict != "no_room" and (how := result.pick.command or result.pick.flags):
        yield Code(how)
    if len(result.contenders) > 1:
        yield from _contenders(result)
        yield from _blocks(result)
    yield from assumed_briefly(result._assumptions)


def _fastest(result: ExpertChoice, *kinds: str) -> Contender | None:
    """The oracle is a bound, and nothing that could be built."""
    among = [one for one in result.contenders if one.kind in kinds and one.policy != "oracle"]
    return max(among, key=lambda one: one.gain, default=None)


def _verdict(result: ExpertChoice) -> str:
    if result.verdict == "all_fit":
        speed = f"{figure(result.pick.decode_tok_s)} tok/s{summed(result._assumptions)}"
        return f"Every expert fits in VRAM, for {speed}."
    if result.verdict == "no_room":
        return "There is no room for experts in VRAM, or this does not fit; `plan` tells what does."
    blocks, cache = _fastest(result, "whole_blocks", "chosen_blocks"), _fastest(result, "cache")
    assert blocks
    with_blocks = (
        f"{figure(blocks.decode_tok_s)} tok/s with whole blocks{summed(result._assumptions)}"
    )
    if cache is None or result.pick_chance is None:
        return f"Expect {with_blocks}; {result.engine} has no expert cache for this."
    with_cache = f"{figure(cache.decode_tok_s)} tok/s with {result.engine}'s expert cache"
    chance = f"There is {a_chance(result.pick_chance)} that the lead is real."
    if result.verdict == "hot_experts":
        return f"Hot experts win: {with_cache}, against {with_blocks}. {chance}"
    if result.verdict == "whole_blocks":
        return f"Whole blocks win: {with_blocks}, against {with_cache}. {chance}"
    doubt = f"The cache has {a_chance(1 - result.pick_chance)} of being faster"
    if cache.outcome == "paging":
        doubt = "A cache that pages is hard to predict"
    return f"No clear winner: {with_blocks}, and {with_cache}. {doubt}, so start with whole blocks."


def _contenders(result: ExpertChoice) -> Iterator[Block | Detail]:
    rows = [
        [
            name_of(one) + (" *" if one.what_if else ""),
            percent(one.share),
            percent(one.hit_rate),
            bracketed(figure(one.decode_tok_s), one.outcome),
            span(one.decode_low, one.decode_high),
            percent(one.gain, "+"),
            bracketed(figure(one.prefill_tok_s), one.outcome),
        ]
        for one in result.contenders
    ]
    vram = whole(max(one.vram_mib for one in result.contenders))
    columns = ["", "In VRAM", "Hits", "Decode", "80% range", "Gain", "Prefill"]
    yield Table(f"Within {vram} MiB of VRAM, in tok/s", columns, rows)
    if any(one.what_if for one in result.contenders):
        yield Line(f"* A what-if, which {result.engine} has no flags for.")
    if paging := [name_of(one) for one in result.contenders if one.outcome == "paging"]:
        which = "all" if len(paging) == len(rows) else "; ".join(paging)
        yield Line(f"Paging from the drive, since RAM is too small: {which}.")
    if any(one.outcome == "oom" for one in result.contenders):
        yield BRACKETS
    cache = _fastest(result, "cache")
    if result.verdict == "close" and cache and cache.flags:
        yield from (Line("To try the cache:"), Code(cache.flags))
    for one in result.contenders:
        if one.flags and one is not result.pick:
            yield from (Detail(Line(f"{name_of(one)}:")), Detail(Code(one.flags)))


def _blocks(result: ExpertChoice) -> Iterator[Block | Detail]:
    even = next((one for one in result.contenders if one.policy == "static"), None)
    shares = [block.hot_share or 0 for block in result.blocks]
    if even and (uneven := _fastest(result, "hot_by_block")):
        yield Line(
            f"By block, a static set has {percent(min(shares))} to {percent(max(shares))} of the "
            f"experts, and hits {percent(uneven.hit_rate, digits=1)} against "
            f"{percent(even.hit_rate, digits=1)} with even shares."
        )
    if not _fastest(result, "chosen_blocks"):
        yield Line("No other choice of whole blocks is noticeably faster.")
    rows = [
        [
            str(one.block),
            figure(one.saved_ms_per_gib),
            *map(percent, (one.whole_share, one.hot_share, one.hot_hit_rate)),
        ]
        for one in result.blocks
    ]
    columns = ["Block", "ms saved for a GiB", "As whole blocks", "As a static set", "Its hits"]
    yield Detail(Table("Each block's share in VRAM", columns, rows))
