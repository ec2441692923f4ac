"""Report how tokens spread over a model's experts."""

from collections.abc import Iterator

from simulator.presentation.blocks import Block, Detail, Line, Notes, Table, figure, percent, whole
from simulator.studies.routing import SHARES, RoutingReport

_FEW_SHARES = (0.1, 0.25, 0.5, 0.75)


def routing_report(result: RoutingReport) -> Iterator[Block | Detail]:
    yield Line(
        f"{result.model}: {result.experts_used} of {result.experts} experts a token, "
        f"in each of {result.blocks} blocks",
        strong=True,
    )
    quarter = next(one.traffic_share for one in result.hottest if one.share == 0.25)
    text = "" if result.source else " on one kind of text"
    yield Line(f"The hottest quarter of the experts takes {quarter:.0%} of the traffic{text}.")
    touched = {one.tokens: one.experts for one in result.distinct}
    yield Line(
        f"8 tokens touch {touched[8]:.0f} of a block's experts, and 512 touch {touched[512]:.0f}."
    )
    yield _hit_rates("Hit rate, with a share of each block's experts in VRAM", result, _FEW_SHARES)
    yield Detail(_hit_rates("Hit rate in steps of 5%", result, SHARES))
    rows = [
        [whole(one.tokens), figure(one.experts), figure(one.experts_if_uniform)]
        for one in result.distinct
    ]
    yield Detail(Table("Experts of a block in a batch", ["Tokens", "Experts", "If uniform"], rows))
    yield Notes("Assumed", result.assumptions)


def _hit_rates(title: str, result: RoutingReport, shares: tuple[float, ...]) -> Table:
    rows = []
    for share in shares:
        found = [one for one in result.hit_rates if one.share == share]
        rates = [percent(one.hit_rate) for one in found]
        rows.append([percent(share), figure(found[0].vram_gib), *rates])
    policies = dict.fromkeys(one.policy for one in result.hit_rates)
    return Table(title, ["Share", "GiB", *policies], rows)
