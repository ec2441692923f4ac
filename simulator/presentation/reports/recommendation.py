"""The report of a recommendation."""

from collections.abc import Iterator

from simulator.engines.locations import on_hub
from simulator.presentation.blocks import Block, Code, Detail, Line, Notes, Table, figure, span
from simulator.presentation.reports.assumed import assumed_briefly
from simulator.presentation.reports.plan import how_to_run
from simulator.presentation.reports.prediction import memory, speeds
from simulator.presentation.reports.quality import quality_table
from simulator.presentation.wording.quality import kld_cell, points, rating_cell
from simulator.studies.recommending.option import ModelOption
from simulator.studies.recommending.recommend import Recommendation, Step
from simulator.studies.recommending.steps import LEVEL_POINTS
from simulator.studies.waiting import SharedWaiting
from simulator.units import duration

_QUANTISED = "https://huggingface.co/models?other=base_model:quantized:"
_LONG_WAIT_S = 180


def name_of(option: ModelOption) -> str:
    is_quantised = option.quality_parts.cache.basis != "none"
    return f"{option.model}, {option.cache} cache" if is_quantised else option.model


def recommendation_report(result: Recommendation) -> Iterator[Block | Detail]:
    yield Line(result.verdict, strong=True)
    yield Line(f"On {result.machine}")
    if shown := result.pick or result.nearest:
        yield from how_to_get(shown)
        yield from doubts_about(shown)
        yield from (part for part in speeds(shown.prediction) if isinstance(part, Line))
        yield _table(result.options)
        yield from _nearly_as_good(result)
        yield Line("Speeds are in tok/s. A KLD with ~ is read off a curve, and not measured.")
        yield Notes("Too close to the pick in quality to call", list(map(_rival, result.rivals)))
        yield from _details(shown, [*result.options, *result.rivals])
    yield Notes("The next step up", [_step(step, result.pick) for step in result.next_steps])
    if result.pick and not result.next_steps:
        yield Line("No likely addition of memory gives a better model, nor does half the speed.")
    if result.unrated:
        yield Line(f"Left out for having no scores: {len(result.unrated)} of the models.")
        yield Detail(Line(", ".join(result.unrated)))
    yield from assumed_briefly(result._assumptions)


def how_to_get(option: ModelOption) -> Iterator[Block]:
    yield from how_to_run(option.command, option.settings, option.prediction.flags)
    job = option.prediction._loaded.job
    if job.engine.takes.gguf and not on_hub(job.model) and option.repository:
        size = f"GGUF in {job.model.quant}, of about {figure(option.download_gib)} GiB,"
        yield Line(f"moesim lists no such file. Look for a {size} among these:")
        yield Code(_QUANTISED + option.repository)


def doubts_about(option: ModelOption) -> Iterator[Line]:
    rating, wait = option.quality_parts.rating, option.prediction.workload
    if rating and not rating.n_independent:
        yield Line("No independent score for this task backs its rating.")
    if wait and wait.first_turn_s > _LONG_WAIT_S:
        yield Line(f"It reads slowly: the first reply is done after {duration(wait.first_turn_s)}.")


def _table(options: list[ModelOption]) -> Table:
    rows = []
    for option in options:
        (tok_s, low, high), wait = option.user_speeds, option.prediction.workload
        decode = "Each user" if isinstance(wait, SharedWaiting) else "Decode"
        row = {
            "Model": name_of(option),
            "Quality": rating_cell(option.quality_parts.points),
            "KLD": kld_cell(option.quality_parts),
            "GiB": figure(option.download_gib),
            decode: figure(tok_s),
            "80% range": span(low, high),
        }
        rows.append(row | {"Workload": duration(wait.total_s)} if wait else row)
    title = "Nothing beats these in both quality and speed"
    return Table(title, list(rows[0]), [list(row.values()) for row in rows])


def _details(shown: ModelOption, options: list[ModelOption]) -> Iterator[Detail]:
    for part in memory(shown.prediction):
        yield part if isinstance(part, Detail) else Detail(part)
    yield Detail(quality_table({name_of(option): option.quality_parts for option in options}))
    for option in options:
        if option is not shown:
            yield Detail(Line(f"{name_of(option)}:"))
            yield Detail(Code(option.command or option.prediction.flags))


def _nearly_as_good(result: Recommendation) -> Iterator[Line]:
    if result.pick is None or len(result.options) < 2:
        return
    pick, faster = result.options[:2]
    if (lag := pick.quality - faster.quality) < LEVEL_POINTS:
        ratio = f"{faster.user_tok_s / pick.user_tok_s:.1f} times as fast"
        yield Line(f"The second is {ratio}, and you may not notice the {points(lag)} it lacks.")


def _rival(option: ModelOption) -> str:
    size, speed = figure(option.download_gib), figure(option.user_tok_s)
    rating = rating_cell(option.quality_parts.points)
    return f"{name_of(option)} ({size} GiB) rates {rating}, at {speed} tok/s."


def _step(step: Step, pick: ModelOption | None) -> str:
    better = step.option
    gain = f"{points(better.quality - pick.quality)} better, " if pick else ""
    size, speed = figure(better.download_gib), figure(better.user_tok_s)
    return f"{step.change}: {name_of(better)} ({size} GiB), {gain}at {speed} tok/s."
