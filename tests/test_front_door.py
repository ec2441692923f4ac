"""`help()` explains every public name, and the types of results can be imported."""

import inspect
import re
from dataclasses import fields

import pytest
from helpers import ROOT

import simulator as sim
from simulator.readers.jobs import Options
from simulator.readers.machine.figures import Figures
from simulator.studies.sweeping.axes import AXES

FUNCTIONS = [name for name in sim.__all__ if inspect.isfunction(getattr(sim, name))]
RESULTS = "Prediction Speed Memory Sweep Plan Comparison Upgrades Calibrated Diagnosis"
RESULTS += " Sensitivity Solution RoutingReport ExpertChoice Recommendation"


def unmentioned(names, text):
    return [name for name in names if not re.search(rf"\b{name}\b", text)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_gives_every_argument_and_option_and_an_exported_result(name):
    function = getattr(sim, name)
    signature, text = inspect.signature(function), inspect.getdoc(function)
    names = set(signature.parameters) - {"options"}
    if "options" in signature.parameters or name == "sweep":
        names |= Options.__annotations__.keys() - (
            {"place"} if name not in ("predict", "sweep") else set()
        )
    assert [one for one in names if not re.search(rf"^ +{one}: ", text, re.MULTILINE)] == []
    result = signature.return_annotation
    if result is None:
        return
    assert getattr(sim, result.__name__) is result
    assert f"`{result.__name__}`" in text.partition("Returns:")[2]


def test_help_lists_every_axis_and_figure():
    assert unmentioned(AXES, sim.sweep.__doc__) == []
    assert unmentioned(Figures.model_fields, sim.machine.__doc__) == []


@pytest.mark.parametrize("name", RESULTS.split())
def test_a_result_describes_its_fields(name):
    kind = getattr(sim, name)
    plain = ("model", "machine", "assumptions", "warnings")
    own = [f.name for f in fields(kind) if not f.name.startswith("_") and f.name not in plain]
    assert unmentioned(own, kind.__doc__) == []


def test_the_reference_lists_every_public_name():
    assert unmentioned(sim.__all__, (ROOT / "docs" / "reference.md").read_text("utf-8")) == []
