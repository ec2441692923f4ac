"""Show assumptions as people read them, with the routine ones folded into a line."""

from collections.abc import Iterator, Sequence

from simulator.domain.notes import Note
from simulator.presentation import wording
from simulator.presentation.blocks import Detail, Notes


def assumed(assumptions: Sequence[Note]) -> Notes:
    notable, routine = _sorted_out(assumptions)
    return Notes("Assumed", [*notable, *routine])


def assumed_briefly(assumptions: Sequence[Note]) -> Iterator[Notes | Detail]:
    notable, routine = _sorted_out(assumptions)
    yield Notes("Assumed", notable)
    yield Detail(Notes("Also assumed" if notable else "Assumed", routine))


def _sorted_out(assumptions: Sequence[Note]) -> tuple[list[str], list[str]]:
    """Give the notable ones, and one line for all the others."""
    briefs, notable = [], []
    for note in assumptions:
        if brief := wording.brief(note):
            briefs.append(brief)
        else:
            notable.append(wording.sentence(note))
    return notable, [f"Routine: {'; '.join(briefs)}."] if briefs else []
