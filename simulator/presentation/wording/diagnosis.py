"""The sentences about diagnoses."""

from simulator.presentation.wording.phrase import Wording

SENTENCES: Wording = {}
BRIEFS: Wording = {}
