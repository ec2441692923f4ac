"""Word the notes about sweeps and what-ifs."""

from simulator.presentation.wording.phrase import Wording
from simulator.studies.sweeping.notes import FixedPlacement, HeldContext

SENTENCES: Wording = {
    HeldContext: "No context was given: it is held at {tokens} tokens (-c).",
    FixedPlacement: "The flags fix the placement, so more memory gains nothing.",
}
BRIEFS: Wording = {HeldContext: "a context of {tokens}"}
