"""Report the answers of `sensitivity` and `solve`."""

from collections.abc import Iterator

from simulator.presentation.blocks import Block, Code, Line, Table, figure, percent
from simulator.presentation.reports.assumed import assumed
from simulator.presentation.reports.headline import OUTCOMES
from simulator.presentation.reports.users import people, summed
from simulator.studies.what_ifs.sensitivity import Sensitivity
from simulator.studies.what_ifs.solve import Solution, is_burden


def sensitivity_report(result: Sensitivity) -> Iterator[Block]:
    yield Line(f"{result.model} on {result.machine}", strong=True)
    yield Code(result.flags)
    yield Line(
        f"It decodes at {figure(result.decode_tok_s)} and prefills at "
        f"{figure(result.prefill_tok_s)} tok/s{summed(result._assumptions)}."
    )
    rows = [
        [
            f.name,
            figure(f.value),
            *_gain(f.decode_gain, f.decode_gain_low, f.decode_gain_high),
            *_gain(f.prefill_gain, f.prefill_gain_low, f.prefill_gain_high),
        ]
        for f in result.figures
    ]
    title = f"With {result.improvement:.0%} more of each"
    if any("latency" in one.name for one in result.figures):
        title += ", or a latency shorter in that ratio"
    yield Table(title, ["Figure", "Now", "Decode", "80% range", "Prefill", "80% range"], rows)
    yield assumed(result._assumptions)


def _gain(gain: float, low: float, high: float) -> tuple[str, str]:
    is_felt = round(gain, 3) != 0
    return percent(gain, "+", 1), f"{low:+.0%} to {high:+.0%}" if is_felt else ""


def _amount(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else figure(value)


def _users_served(result: Solution) -> Iterator[Line]:
    aim = f"of {result.model} at {result.target_tok_s:g} tok/s each"
    if result.value is None:
        yield Line(f"{result.machine} serves no users {aim}", strong=True)
        best = result.decode_tok_s
        yield Line(f"The most is {figure(best)} tok/s, with:" if best else "None fits, with:")
        return
    count = people(int(result.value)) + ("" if result.most else " or more")
    yield Line(f"{result.machine} serves {count} {aim}", strong=True)
    yield Line(f"On a poor machine {result.low or 0}, and on a good one {result.high} (80% range).")


def solution_report(result: Solution) -> Iterator[Block]:
    aim = f"{result.model} to {result.target_tok_s:g} tok/s on {result.machine}"
    is_length = is_burden(result.axis)
    if result.axis == "users":
        yield from _users_served(result)
    elif result.value is None:
        yield Line(f"No value of {result.axis} takes {aim}", strong=True)
        best = result.decode_tok_s
        yield Line(f"The most is {figure(best)} tok/s, with:" if best else "None fits, with:")
    elif "_gbs" in result.axis and result.value == result._curve[result.axis].min():
        yield Line(f"Any value of {result.axis} takes {aim}", strong=True)
    elif result.axis.startswith("tier_latency_us"):
        limit = f"of up to {_amount(result.most)}" if result.most else "of any size"
        yield Line(f"A {result.axis} {limit} takes {aim}", strong=True)
    else:
        yield Line(f"{result.axis} = {_amount(result.value)} takes {aim}", strong=True)
        if result.low != result.high and result.low is not None and not is_length:
            worst = "no value is enough" if result.high is None else _amount(result.high)
            yield Line(
                f"On a good machine {_amount(result.low)}, and on a poor one {worst} (80% range)."
            )
        if result.most is not None:
            yield Line(f"It holds up to {_amount(result.most)}.")
    yield Code(result.flags)
    has_a_length = is_length and result.value is not None
    if result.outcome in ("paging", "spill"):
        yield Line(f"The model does not fit: it {OUTCOMES[result.outcome]}. Add memory first.")
    elif result.high is None and result.decode_tok_s and not has_a_length:
        yield Line("Other parts then set the limit; `sensitivity` shows which.")
    if result.present:
        yield Line(f"That is RAM as measured. This machine's reads {figure(result.present)} GB/s.")
    yield assumed(result._assumptions)
