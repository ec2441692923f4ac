"""The first choice among all that was timed, and the next best."""

import math
from collections.abc import Sequence

from simulator.studies.planning.candidate import Candidate, Fit, best_of

LEVEL = 1.01  # speeds so close count as a tie
_LEVEL_ALL_ROUND = 1.03


def first_choice(found: Sequence[Candidate]) -> Candidate:
    """Of those level with the best, take the simplest that is not clearly worse for other uses."""
    best = best_of(found)
    if best.fit < Fit.LACKS_RAM:
        return best
    level = [one for one in found if not best.beats(one, LEVEL)]
    least = max(map(_all_round_speed, level)) / _LEVEL_ALL_ROUND
    sound = [one for one in level if _all_round_speed(one) >= least]
    return min(sound, key=lambda one: (_complexity(one), -one.speed * _all_round_speed(one)))


def _all_round_speed(candidate: Candidate) -> float:
    """Whatever the aim, people also fill the context and paste long texts."""
    return 1 / math.sqrt(candidate.when_full.seconds * candidate.on_long_prompt.seconds)


def _complexity(candidate: Candidate) -> int:
    """Every option counts, and so does every pattern. The split is written down in any case."""
    settings = candidate.settings
    patterns = [rule for rule in settings.overrides if rule.flag == "-ot"]
    return len(settings.model_fields_set - {"tensor_split"}) + len(patterns)


def runners_up(found: Sequence[Candidate], best: Candidate, count: int) -> list[Candidate]:
    """List the next fastest that fit, each with a placement of its own."""
    by_placement = {_placement(best): best}
    usable = (one for one in found if one.fits_memory and {*one.untried} <= {*best.untried})
    for candidate in sorted(usable, key=lambda one: -one.speed):
        by_placement.setdefault(_placement(candidate), candidate)
    return list(by_placement.values())[1 : count + 1]


def _placement(candidate: Candidate) -> bytes:
    return candidate.loaded.schedule.layout.stored.tensors.tobytes()
