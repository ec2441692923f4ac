"""Assumptions as people read them: the routine ones folded into a line."""

import re
from collections.abc import Sequence

from simulator.presentation.blocks import Notes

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
    r"(\d+) MiB of each card's free memory is left .*": r"a margin of \1 MiB",
}


def assumed(assumptions: Sequence[str]) -> Notes:
    briefs, others = [], []
    for sentence in assumptions:
        matches = ((re.fullmatch(pattern, sentence), brief) for pattern, brief in _ROUTINE.items())
        if found := next((match.expand(brief) for match, brief in matches if match), None):
            briefs.append(found)
        else:
            others.append(sentence)
    return Notes("Assumed", [*others, *[f"Routine: {'; '.join(briefs)}."] * bool(briefs)])
