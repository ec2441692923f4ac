"""The sentences about comparisons and purchases."""

from simulator.presentation.wording.phrase import Wording

SENTENCES: Wording = {}
BRIEFS: Wording = {}
