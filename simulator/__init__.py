"""Predict speed and memory of Mixture-of-Experts models that do not fit in VRAM.

The names here are the public interface; everything in the sub-packages may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simulator.errors import InputError
    from simulator.readers.machine.load import load_machine, machine
    from simulator.readers.model.load import load_model
    from simulator.studies.buying.upgrades import upgrades
    from simulator.studies.calibrate import calibrate
    from simulator.studies.compare import compare
    from simulator.studies.diagnosis.diagnose import diagnose
    from simulator.studies.planning.plan import plan
    from simulator.studies.predict import predict
    from simulator.studies.sweeping.sweep import sweep

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "calibrate",
    "compare",
    "diagnose",
    "load_machine",
    "load_model",
    "machine",
    "plan",
    "predict",
    "sweep",
    "upgrades",
]

# Imported on first use, so that a prediction never waits for SciPy.
_HOMES = {
    "InputError": "errors",
    "calibrate": "studies.calibrate",
    "compare": "studies.compare",
    "diagnose": "studies.diagnosis.diagnose",
    "load_machine": "readers.machine.load",
    "load_model": "readers.model.load",
    "machine": "readers.machine.load",
    "plan": "studies.planning.plan",
    "predict": "studies.predict",
    "sweep": "studies.sweeping.sweep",
    "upgrades": "studies.buying.upgrades",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'simulator' has no attribute {name!r}")
    return getattr(import_module(f"simulator.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
