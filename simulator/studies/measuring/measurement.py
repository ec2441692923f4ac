"""What `measure` gives."""

from dataclasses import dataclass

from simulator.studies.calibrate import Calibrated
from simulator.studies.planning.plan import Plan


@dataclass(frozen=True, repr=False)
class Measurement(Calibrated):
    """The result of `measure`: all that `calibrate` gives, and the answer for the model.

    Attributes:
        stand_ins: Whether the `runs` are those of short stand-ins, and so not the model's speeds.
        plan: The whole model's best flags and speed, as from `plan`. None if no model was named.
    """

    stand_ins: bool = False
    plan: Plan | None = None
