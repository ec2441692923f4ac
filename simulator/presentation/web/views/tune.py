"""Tune it: where each slider stands, the answer there, and the curve along one of them."""

from typing import Any

from simulator.errors import InputError
from simulator.presentation.reports.headline import OUTCOMES
from simulator.presentation.reports.users import decode_shown
from simulator.presentation.web.parts import Remark, cards
from simulator.presentation.web.running import Moves, Start, start_of
from simulator.presentation.web.schema import Slider, Tuning
from simulator.presentation.web.views import run

_NOT_HOT = (
    "A trace is not used: hot experts need a MoE model, a card, and a program like llama.cpp."
)


def answer(asked: Tuning) -> dict[str, Any]:
    start = start_of(asked)
    result, moves = start.predicted(asked.moves), start.real(asked.moves)
    below = [
        Remark(run.conditions(result), "muted"),
        *run.way_to_run(asked, start, result),
        *map(Remark, result.warnings),
    ]
    if asked.hot and not start.is_hot:
        below.insert(0, Remark(_NOT_HOT))
    found: dict[str, Any] = {
        "cards": cards(run.headline(result, None if moves else start.plan)),
        "below": cards(below),
        "tok_s": None if result.outcome == "oom" else decode_shown(result).tok_s,
    }
    if asked.curve is None:
        return found
    sliders = {}
    for name, (home, stops) in start.positions.items():
        own = sorted({*stops, home, moves.get(name, home)})
        sliders[name] = {"label": run.label_of(name, start), "home": home, "stops": own}
    drawn = asked.curve if asked.curve in sliders else next(iter(sliders))
    curve = _curve(start, moves, drawn, sliders[drawn]["stops"])
    return found | {"sliders": sliders, "curve": curve, "can_be_hot": start.can_be_hot}


def _curve(start: Start, moves: Moves, slider: Slider, stops: Any) -> dict[str, Any]:
    """Each point is the answer that the slider would give there."""
    points = []
    for value in stops:
        try:
            result = start.predicted({**moves, slider: value})
        except InputError:
            points.append({"x": value, "problem": "the engine refuses it"})
            continue
        point = {"x": value, "problem": result.outcome != "ok" and OUTCOMES[result.outcome]}
        if result.outcome != "oom":
            point |= decode_shown(result)._asdict()
        points.append(point)
    return {"name": slider, "points": points}
