"""Run a model: the best placement or the user's own, its speed, and the command."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from simulator.engines.settings import HOT_SETTINGS
from simulator.engines.shells import quote
from simulator.physics.memory.capacity import ALONE
from simulator.presentation.blocks import Code, Line, Notes, figure, span
from simulator.presentation.reports.headline import bottleneck_of, verdict_on
from simulator.presentation.reports.plan import how_to_run
from simulator.presentation.reports.prediction import run_in_words, speeds
from simulator.presentation.reports.users import decode_shown, people, waits
from simulator.presentation.web.filling import run_fields
from simulator.presentation.web.parts import (
    Actions,
    Bars,
    Chart,
    Figures,
    Fold,
    Part,
    Remark,
    Tone,
    Verdict,
    assumptions,
    cards,
    made,
)
from simulator.presentation.web.reading import parts_of, pasted_in, shell_of
from simulator.presentation.web.running import Moves, Start, ram_figures, start_of
from simulator.presentation.web.schema import Slider, Tuned
from simulator.presentation.web.sharing import (
    Call,
    calibrated,
    model_word,
    shared,
)
from simulator.readers.pasted.words import split_flags
from simulator.studies.commands import command_of
from simulator.studies.planning import notes
from simulator.studies.planning.plan import Plan
from simulator.studies.prediction.memory import Memory
from simulator.studies.prediction.record import Prediction
from simulator.studies.prediction.speed import Speed
from simulator.studies.stages import load
from simulator.studies.waiting import Pace, SharedWaiting
from simulator.units import duration

NO_MOVES = {"moves": {}, "hot": ""}
CALIBRATED = Remark("Calibrated on your own runs.", "good")
_MOVED = {
    "placement": "{} {}",
    "hot": "a hot share of {}%",
    "ctx": "a context of {:,}",
    "depth": "a depth of {:,}",
    "ram_mts": "RAM at {:,} MT/s",
}
_SLIDERS = {
    "hot": "Hot share: % of the experts in VRAM",
    "ctx": "Context, in tokens",
    "depth": "Depth: tokens in use",
    "ram_mts": "RAM speed, in MT/s",
}


def answer(asked: Tuned) -> dict[str, Any]:
    start = start_of(asked)
    result = start.predicted(asked.moves)
    plan = None if start.real(asked.moves) else start.plan
    top = [
        *headline(result, plan),
        Remark(f"{result.model} on {result.machine}. {conditions(result)}", "muted"),
        *way_to_run(asked, start, result),
        *map(Remark, result.warnings),
    ]
    time, placement = result.plots()
    folds = [
        Fold("Other flags worth trying", _alternatives(plan) if plan else ()),
        Fold("Speed in detail", [*made(speeds(result)), Chart(time)]),
        Fold("Where each tensor lives", [Chart(placement)]),
        Fold("The nearest measured runs", [Notes("", [*map(run_in_words, result.nearest_runs)])]),
        assumptions(result._assumptions),
    ]
    files = calibrated(asked.setup, start.job.machine).files
    share = shared((plan or result).to_markdown(), call_for(asked, start), files=files)
    return {"cards": cards(top, [Line("Memory", True), _bars(result.memory)], [*folds, share])}


def label_of(slider: Slider, start: Start) -> str:
    if slider != "placement":
        return _SLIDERS[slider]
    return "N: blocks with their experts in RAM" if start.moves_experts else "Layers on the GPU"


def verdict(result: Prediction, plan: Plan | None) -> Verdict:
    if plan and not plan.fits and result.verdict in ("fits", "tight"):
        return Verdict("It leaves too little memory to spare", "warning")
    is_bad = result.outcome == "oom" or result.verdict == "short_context"
    tone: Tone = "good" if result.verdict == "fits" else "warning"
    return Verdict(verdict_on(result), "bad" if is_bad else tone)


def headline(result: Prediction, plan: Plan | None) -> Iterator[Part]:
    yield verdict(result, plan)
    yield figures(result)


def figures(result: Prediction) -> Figures:
    def speed(name: str, pace: Pace | Speed) -> tuple[str, str, str, str]:
        return name, figure(pace.tok_s), "tok/s", f"likely {span(pace.low, pace.high)}"

    def time(name: str, seconds: float, below: str) -> tuple[str, str, str, str]:
        amount, unit = duration(seconds).split()
        return name, amount, unit, below

    wait, full = result.workload, result.decode_full
    items = [speed("Writes (decode)", result.decode), speed("Reads (prefill)", result.prefill)]
    if isinstance(wait, SharedWaiting):
        items = [
            speed("Writes, for each", decode_shown(result)),
            ("In all", figure(wait.throughput_tok_s), "tok/s", f"for {people(wait.users)}"),
            time("First token", wait.wait_s, f"1 in 10: {duration(wait.wait_p90_s)}"),
        ]
    elif wait:
        items.append(time("First reply", wait.first_turn_s, f"later ones {duration(wait.turn_s)}"))
    else:
        items.append(("Context full", figure(full.tok_s), "tok/s", f"at {full.depth:,} tokens"))
    return Figures(items, are_unreal=result.outcome == "oom")


def conditions(result: Prediction) -> str:
    if result.outcome == "oom":
        return "The speeds are what enough memory would give."
    depth, wait = result.decode.depth, result.workload
    use = f"in the {wait.name} workload, " if wait else ""
    held = f"{depth:,} tokens in the context" if depth else "an empty context"
    prompt = result._loaded.job.workload.prompt
    return (
        f"Speeds are {use}with {held} and a {prompt:,}-token prompt. "
        f"Decode is held back by {bottleneck_of(result)}."
    )


def changes_in_words(start: Start, moves: Moves) -> list[str]:
    moves = start.real(moves)
    placed = "blocks' experts in RAM" if start.moves_experts else "layers on the GPU"
    if start.is_hot:
        moves = {"hot": start.positions["hot"].home, **moves}
    return [_MOVED[name].format(value, placed) for name, value in moves.items()]


def way_to_run(asked: Tuned, start: Start, result: Prediction) -> Iterator[Part]:
    """Give the command, all that it rests on, and a way onward if it does not fit."""
    loaded, changes = result._loaded, changes_in_words(start, asked.moves)
    job, plan = loaded.job, None if changes else start.plan
    if plan and not plan.fits:
        yield from map(Line, plan.advice)
        yield Actions(dict(_remedies(plan)), is_main=True)
    if not result.what_if and result.outcome != "oom" and result.verdict != "short_context":
        command = command_of(loaded, shell_of(asked.setup, job.machine.os))
        dialog = job.engine.dialog(replace(job, settings=loaded.settings))
        yield from how_to_run(command, dialog, result.flags)
    if start.blocks:
        yield Line(f"Whole blocks in VRAM give {figure(decode_shown(start.blocks).tok_s)} tok/s.")
    if result.expert_cache_hit_rate is not None:
        yield Line(f"A token finds {result.expert_cache_hit_rate:.0%} of its experts in VRAM.")
    if isinstance(shared_wait := result.workload, SharedWaiting):
        yield from waits(shared_wait)
    if job.corrections:
        yield CALIBRATED
    if changes:
        yield Remark(f"The sliders set {' and '.join(changes)}.", "")
        yield Actions({"Put the sliders back": NO_MOVES})
    elif plan and plan.fits:
        yield from map(Line, plan.advice)
    elif not plan:
        best = {"Choose the best flags for me": {"own": ""}}
        yield Actions(best, is_main=result.verdict != "fits")


def _remedies(plan: Plan) -> Iterator[tuple[str, dict[str, str]]]:
    for note in plan._advice:
        if isinstance(note, notes.SmallerQuant):
            yield f"Take {note.quant}", {"quant": note.quant}
        elif isinstance(note, notes.OtherContext) and note.fits:
            yield f"Take a context of {note.tokens:,}", {"context": str(note.tokens)}
    yield "See what does run", {"view": "recommend"}


def _alternatives(plan: Plan) -> Iterator[Part]:
    for choice in plan.alternatives:
        yield Line(f"{choice.note}: decode {figure(choice.decode_tok_s)} tok/s")
        yield Code("; ".join(map(": ".join, choice.settings.items())) or choice.flags)


def _bars(memory: Memory) -> Bars:
    def bar(name: str, held: Any) -> tuple[str, float, dict[str, float]]:
        uses = ("weights", "context", "compute", "overhead")
        sizes = {use: float(getattr(held, f"{use}_mib", 0)) for use in uses}
        sizes["weights"] -= getattr(held, "lazy_mib", 0)  # which stays on the drive
        return name, held.capacity_mib, sizes

    gpus = [bar(gpu.name, gpu) for gpu in memory.gpus]
    return Bars([*gpus, bar("RAM", memory.host)])


def call_for(asked: Tuned, start: Start) -> Call:
    """Ask `predict` for exactly what is on show."""
    setup, moves = start.setup, start.real(asked.moves)
    job, parts = start.after(moves), parts_of(setup)
    fields = run_fields(load(job.without(HOT_SETTINGS)))
    options: dict[str, Any] = {
        name: fields[name]
        for name in ("engine", "workload", "users", "depth", "prompt")
        if fields[name]
    }
    options |= {name: text for name in ("build", "draft") if (text := getattr(setup, name))}
    if "ram_mts" in moves:
        parts |= ram_figures(start.job, moves)
    options |= calibrated(setup, start.job.machine).options
    if start.is_hot:
        options["hot_experts"] = job.settings.hot_experts
        options |= {"routing": asked.trace} if asked.trace else {}
    if job.neighbours != ALONE:  # Only the whole text says what else is loaded.
        pasted = asked.setup.cleaned()
        options |= {"command": pasted.flags, "entry": pasted_in(pasted).entry}
    words = split_flags(fields["flags"])
    if setup.file and not setup.spec and (flag := job.engine.syntax.model_flag):
        location = job.model.location
        words += ["-hf", location[5:]] if location.startswith("hf://") else [flag, location]
    shell = shell_of(setup, job.machine.os)
    return Call("predict", [model_word(setup)], parts, quote(words), options, shell)
