"""Predict speed and memory of Mixture-of-Experts models that do not fit in VRAM.

    import simulator as sim
    pc = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000")
    sim.predict("gpt-oss-120b", pc, "-ngl 99 -ncmoe 24 -c 4096").decode.tok_s

Every result prints as a table, and has `to_dict()`, `to_pandas()`, `to_markdown()`, `plot()`,
`plots()` and `save_html(path)`.
The names here are the public interface; everything in the sub-packages may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simulator.presentation import presenter
from simulator.studies.result import Result

if TYPE_CHECKING:
    from simulator.domain.machine import Machine
    from simulator.domain.model import Model
    from simulator.errors import InputError
    from simulator.presentation.web.hosting import serve
    from simulator.readers.machine.load import load_machine, machine
    from simulator.readers.model.load import load_model
    from simulator.studies.buying.upgrades import Upgrades, upgrades
    from simulator.studies.calibrate import Calibrated, calibrate
    from simulator.studies.compare import Comparison, compare
    from simulator.studies.diagnosis.diagnose import Diagnosis, diagnose
    from simulator.studies.experts.study import ExpertChoice, experts
    from simulator.studies.measuring.measure import measure
    from simulator.studies.measuring.measurement import Measurement
    from simulator.studies.planning.plan import Plan, plan
    from simulator.studies.predict import predict
    from simulator.studies.prediction.memory import Memory
    from simulator.studies.prediction.record import Prediction
    from simulator.studies.prediction.speed import Speed
    from simulator.studies.recommending.recommend import Recommendation, recommend
    from simulator.studies.routing import RoutingReport, routing
    from simulator.studies.sweeping.sweep import Sweep, sweep
    from simulator.studies.what_ifs.sensitivity import Sensitivity, sensitivity
    from simulator.studies.what_ifs.solve import Solution, solve

Result.presenter = presenter

__version__ = "0.3.0"
__all__ = [
    "Calibrated",
    "Comparison",
    "Diagnosis",
    "ExpertChoice",
    "InputError",
    "Machine",
    "Measurement",
    "Memory",
    "Model",
    "Plan",
    "Prediction",
    "Recommendation",
    "RoutingReport",
    "Sensitivity",
    "Solution",
    "Speed",
    "Sweep",
    "Upgrades",
    "calibrate",
    "compare",
    "diagnose",
    "experts",
    "load_machine",
    "load_model",
    "machine",
    "measure",
    "plan",
    "predict",
    "recommend",
    "routing",
    "sensitivity",
    "serve",
    "solve",
    "sweep",
    "upgrades",
]

# Imported on first use, so that a prediction never waits for SciPy.
_HOMES = {
    "Calibrated": "studies.calibrate",
    "Comparison": "studies.compare",
    "Diagnosis": "studies.diagnosis.diagnose",
    "ExpertChoice": "studies.experts.study",
    "InputError": "errors",
    "Machine": "domain.machine",
    "Measurement": "studies.measuring.measurement",
    "Memory": "studies.prediction.memory",
    "Model": "domain.model",
    "Plan": "studies.planning.plan",
    "Prediction": "studies.prediction.record",
    "Recommendation": "studies.recommending.recommend",
    "RoutingReport": "studies.routing",
    "Sensitivity": "studies.what_ifs.sensitivity",
    "Solution": "studies.what_ifs.solve",
    "Speed": "studies.prediction.speed",
    "Sweep": "studies.sweeping.sweep",
    "Upgrades": "studies.buying.upgrades",
    "calibrate": "studies.calibrate",
    "compare": "studies.compare",
    "diagnose": "studies.diagnosis.diagnose",
    "experts": "studies.experts.study",
    "load_machine": "readers.machine.load",
    "load_model": "readers.model.load",
    "machine": "readers.machine.load",
    "measure": "studies.measuring.measure",
    "plan": "studies.planning.plan",
    "predict": "studies.predict",
    "recommend": "studies.recommending.recommend",
    "routing": "studies.routing",
    "sensitivity": "studies.what_ifs.sensitivity",
    "serve": "presentation.web.hosting",
    "solve": "studies.what_ifs.solve",
    "sweep": "studies.sweeping.sweep",
    "upgrades": "studies.buying.upgrades",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'simulator' has no attribute {name!r}")
    return getattr(import_module(f"simulator.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
