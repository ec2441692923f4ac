"""The report of a plan."""

import re
from collections.abc import Iterator, Sequence

from simulator.presentation.blocks import (
    Block,
    Code,
    Detail,
    Line,
    Table,
    code_if_short,
    figure,
    percent,
    whole,
)
from simulator.presentation.reports.assumed import assumed_briefly
from simulator.presentation.reports.headline import headline
from simulator.presentation.reports.prediction import memory, speeds
from simulator.presentation.wording.plans import a_chance
from simulator.studies.planning.plan import Choice, Plan

_AIMS = {"decode": "decode", "prefill": "prefill", "request": "a request"}
_MOST_ALTERNATIVES = 2  # in the short answer
_NO_GAIN = 0.015  # that is worth a figure


def plan_report(result: Plan) -> Iterator[Block | Detail]:
    best = result.best
    is_only_unsure = not result.fits and best.verdict == "fits"
    yield Line(headline(best, "It misses the margin" if is_only_unsure else None), strong=True)
    aim = best.workload.name if best.workload else _AIMS[result.objective]
    title = f"The best for {aim}" if result.fits else "The closest attempt"
    yield Line(f"{title} with {best.model} on {best.machine}")
    yield from _what_to_do(result)
    yield from map(Line, result.advice)
    if result.gain_over_fit is not None:
        gain = f"It is {_gain_in_words(result.gain_over_fit)} the engine's own --fit"
        if result.pick_chance is not None and result.gain_over_fit >= _NO_GAIN:
            gain += f", with {a_chance(result.pick_chance)} that the lead is real"
        yield Line(f"{gain}.")
    if result.gain_over_layer_split is not None:
        gain = _gain_in_words(result.gain_over_layer_split)
        yield Detail(Line(f"It is {gain} a whole-layer split."))
    if result.request_s:
        yield Line(f"The whole request takes {figure(result.request_s)} s.")
    yield from speeds(best)
    yield from memory(best)
    yield from _alternatives(result.alternatives, bool(best._loaded.job.workload.users))
    if result.runners_up:
        yield Detail(Line("Runners-up", strong=True))
    for choice in result.runners_up:
        yield from (Detail(_in_full(choice)), Detail(Code(_how_to_set(choice))))
    yield from assumed_briefly(best._assumptions)


def _what_to_do(result: Plan) -> Iterator[Block]:
    if result.best.what_if:
        yield Line("No command gives this. The rest of the placement is:")
        yield Code(result.flags)
    elif result.command or result.fits:
        yield from how_to_run(result.command, result.settings, result.flags)


def how_to_run(command: str | None, settings: dict[str, str], flags: str) -> Iterator[Block]:
    if command:
        yield Code(command)
        if re.search(r"(^| )llama-server ", command):
            yield Line("If you have the single program `llama`, start with `llama serve` instead.")
    elif settings:
        yield Table("In its load settings", ["Setting", "Value"], list(settings.items()))
    else:
        yield Line("Choose the like of these in the engine's own settings:")
        yield Code(flags)


def _gain_in_words(gain: float) -> str:
    if abs(gain) < _NO_GAIN:
        return "as fast as"
    return f"{percent(abs(gain))} {'faster' if gain > 0 else 'slower'} than"


def _alternatives(choices: Sequence[Choice], has_users: bool) -> Iterator[Block | Detail]:
    if choices:
        yield Line("Alternatives, with speeds summed" if has_users else "Alternatives", strong=True)
    for choice in choices[:_MOST_ALTERNATIVES]:
        yield Line(f"{choice.note}: decode {figure(choice.decode_tok_s)} tok/s")
        yield code_if_short(_how_to_set(choice))
    for choice in choices[_MOST_ALTERNATIVES:]:
        yield from (Detail(_in_full(choice)), Detail(Code(_how_to_set(choice))))


def _how_to_set(choice: Choice) -> str:
    named = [f"{name}: {value}" for name, value in choice.settings.items()]
    return "; ".join(named) or choice.flags


def _in_full(choice: Choice) -> Line:
    return Line(
        f"{choice.note}: decode {figure(choice.decode_tok_s)}, "
        f"prefill {figure(choice.prefill_tok_s)} tok/s, {whole(choice.vram_mib)} MiB of VRAM"
    )
