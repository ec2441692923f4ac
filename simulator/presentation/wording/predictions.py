"""The sentences about predictions."""

from simulator.presentation.wording.phrase import Wording

SENTENCES: Wording = {}
BRIEFS: Wording = {}
