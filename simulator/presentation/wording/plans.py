"""The sentences about plans."""

from simulator.presentation.wording.phrase import Wording

SENTENCES: Wording = {}
BRIEFS: Wording = {}
