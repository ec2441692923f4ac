"""Assumptions as people read them: the routine ones folded into a line."""

import re
from collections.abc import Iterator, Sequence

from simulator.domain.notes import AnyNote
from simulator.presentation import wording
from simulator.presentation.blocks import Detail, Notes

_ROUTINE = {
    r"The engine is (.*), a current build\.": r"a current \1",
    r"The engine is (.*), as of build (.*)\.": r"\1 \2",
    r"The cache holds no tokens .* has (\d+) .*": r"an empty cache and a \1-token prompt",
    r"The cache holds (\d+) tokens .* has (\d+) .*": r"a depth of \1 and a \2-token prompt",
    r"Quantisation (.*), since none was named\.": r"\1",
    r".* has the shapes of (.*), whose figures are used\.": r"the shapes of \1",
    r"The .* mix is estimated from (.*);.*": r"a mix estimated from \1",
    r".* comes in several sizes: this is the (.*)\.": r"the \1",
    r"The system is (\w+)\.": r"\1",
    r"The backend is (\w+)\.": r"\1",
    r"All (\d+) memory channels are filled\.": r"\1 memory channels",
    r"The system keeps (.*) of RAM\.": r"\1 of RAM for the system",
    r"The desktop takes (\d+) MiB .*": r"\1 MiB of VRAM for the desktop",
    r"The first GPU's link is (.*) \(--pcie\)\.": r"\1",
    r"The CPU runs (\d+) threads\.": r"\1 threads",
    r"Memory is sized for (\d+) sequences, and (\d+) .*": r"\2 of \1 sequences in use",
    r"No context was given: .* (\d+) tokens.*": r"a context of \1",
    r"The (\w+) workload opens with (.*) tokens, and has (.*)\.": r"a \1 of \2 tokens and \3",
    r"(\d+) MiB of each card's free memory is left .*": r"a margin of \1 MiB",
}


def assumed(assumptions: Sequence[AnyNote]) -> Notes:
    notable, routine = _sorted_out(assumptions)
    return Notes("Assumed", [*notable, *routine])


def assumed_briefly(assumptions: Sequence[AnyNote]) -> Iterator[Notes | Detail]:
    notable, routine = _sorted_out(assumptions)
    yield Notes("Assumed", notable)
    yield Detail(Notes("Also assumed" if notable else "Assumed", routine))


def _sorted_out(assumptions: Sequence[AnyNote]) -> tuple[list[str], list[str]]:
    """The notable ones, and one line for all the others."""
    briefs, notable = [], []
    for note in assumptions:
        sentence = wording.sentence(note)
        matches = ((re.fullmatch(pattern, sentence), brief) for pattern, brief in _ROUTINE.items())
        if found := wording.brief(note) or next(
            (match.expand(brief) for match, brief in matches if match), None
        ):
            briefs.append(found)
        else:
            notable.append(sentence)
    return notable, [f"Routine: {'; '.join(briefs)}."] if briefs else []
