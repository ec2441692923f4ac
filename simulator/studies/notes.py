from typing import Any

from simulator.studies.prediction import assumptions, warnings

assumptions_of: Any = assumptions.assumptions_of
context_warnings: Any = warnings.context_warnings
general_warnings: Any = warnings.general_warnings
warnings_of: Any = warnings.warnings_of
