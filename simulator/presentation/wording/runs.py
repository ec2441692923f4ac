"""The sentences about measured runs and calibrations."""

from simulator.presentation.wording.phrase import Wording

SENTENCES: Wording = {}
BRIEFS: Wording = {}
