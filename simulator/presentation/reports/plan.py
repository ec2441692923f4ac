"""The report of a plan."""

from collections.abc import Iterator, Sequence

from simulator.presentation.blocks import Block, Code, Line, Table, figure, percent, whole
from simulator.presentation.reports.assumed import assumed
from simulator.presentation.reports.prediction import OUTCOMES, speed_and_memory
from simulator.studies.planning.plan import Choice, Plan


def plan_report(result: Plan) -> Iterator[Block]:
    best = result.best
    headline = (
        f"Fastest {result.objective}"
        if result.fits
        else (
            f"Closest attempt, which {OUTCOMES[best.outcome].replace('fits', 'misses the margin')},"
        )
    )
    yield Line(f"{headline} for {best.model} on {best.machine}", strong=True)
    if result.command:
        yield Code(result.command)
        if result._after_launch:
            where, options = result._after_launch
            yield from (Line(where), Code(options))
    elif result.fits and result.settings:
        yield Table("In its load settings", ["Setting", "Value"], list(result.settings.items()))
    elif result.fits:
        yield Line("Choose the like of these in the engine's own settings:")
        yield Code(best.flags)
    yield from map(Line, result.advice)
    gains = {"--fit": result.gain_over_fit, "a whole-layer split": result.gain_over_layer_split}
    if known := [
        f"as fast as {name}" if abs(gain) < 0.015 else f"{percent(gain, '+')} over {name}"
        for name, gain in gains.items()
        if gain is not None
    ]:
        yield Line(f"That is {', and '.join(known)}.")
    if result.request_s:
        yield Line(f"The whole request takes {figure(result.request_s)} s.")
    yield from speed_and_memory(best)
    yield from _choices("Runners-up", result.runners_up)
    yield from _choices("Alternatives", result.alternatives)
    yield assumed(best.assumptions)


def _choices(title: str, choices: Sequence[Choice]) -> Iterator[Block]:
    if choices:
        yield Line(title, strong=True)
    for choice in choices:
        yield Line(
            f"{choice.note}: decode {figure(choice.decode_tok_s)}, "
            f"prefill {figure(choice.prefill_tok_s)} tok/s, {whole(choice.vram_mib)} MiB of VRAM"
        )
        yield Code(choice.flags)
