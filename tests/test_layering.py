"""Imports go up the packages and never in a circle, and the physics knows no engine."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest
from helpers import ROOT

from simulator.engines.registry import engines

SOURCE = ROOT / "simulator"
ORDER = ["domain", "physics", "engines", "readers", "fitting", "studies", "presentation"]
BASE = ["errors", "shipped", "units"]


def modules(*packages):
    found = [path for package in packages for path in sorted((SOURCE / package).rglob("*.py"))]
    assert found
    return {path: ast.parse(path.read_text("utf-8")) for path in found}


def imports(tree):
    """Also those inside functions, and those for type checking."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def code_words(tree):
    """Names and strings, without the docstrings, which may cite an engine as a source."""
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and id(node) not in docstrings:
            yield str(node.value)
        yield from (getattr(node, field, None) or "" for field in ("id", "attr", "arg", "name"))


def test_every_module_has_a_place_in_the_order():
    present = {path.stem for path in SOURCE.iterdir() if path.is_dir() or path.suffix == ".py"}
    assert {name for name in present if not name.startswith("__")} == {*ORDER, *BASE}


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_from_those_above_it(package):
    allowed = [*BASE, "__version__", *ORDER[: ORDER.index(package) + 1]]
    upwards = [
        (path.name, name)
        for path, tree in modules(package).items()
        for name in imports(tree)
        if name.startswith("simulator.") and name.split(".")[1] not in allowed
    ]
    assert upwards == []


def test_no_modules_import_each_other_in_a_circle():
    trees = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): tree
        for path, tree in modules(*ORDER).items()
    }
    graph = {
        module: {name if name in trees else name.rpartition(".")[0] for name in imports(tree)}
        for module, tree in trees.items()
    }
    TopologicalSorter(graph).prepare()  # which raises an error that names the circle


def test_the_physics_and_the_core_types_name_no_engine_and_no_flag():
    names = "|".join(re.escape(name) for name in engines())
    telling = re.compile(rf"{names}|llama[-_]|(?<![a-z])ik(?![a-z])|^--?[a-z]{{2}}", re.IGNORECASE)
    assert [
        (path.name, word)
        for path, tree in modules("domain", "physics").items()
        for word in code_words(tree)
        if telling.search(word)
    ] == []


def test_no_study_or_report_asks_for_an_engine_by_name():
    assert [
        (path.name, word)
        for path, tree in modules("studies", "presentation").items()
        for word in code_words(tree)
        if word in engines()
    ] == []


@pytest.mark.parametrize(
    ("package", "stage"),
    [("engines", "simulator.physics.(timing|traffic|step)"), ("readers", "simulator.physics")],
)
def test_engines_time_nothing_and_readers_predict_nothing(package, stage):
    used = [name for tree in modules(package).values() for name in imports(tree)]
    assert [name for name in used if re.match(stage, name)] == []


def test_a_request_is_built_without_click():
    program = """
import sys
from simulator.presentation.request import MachineRequest, Request
hardware = MachineRequest({"gpu": "3090", "ram_gbs": "70"})
command = "llama-bench -m gpt-oss-120b-mxfp4.gguf -ncmoe 24,30"
job, axes = Request(None, hardware, {"depth": "1k"}, command=command).job_and_axes()
print(job.model.name, job.machine.ram.measured_gbs, job.workload.depth, axes, end=" ")
print("click" in sys.modules)
"""
    out = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert out.strip() == "gpt-oss-120b 70.0 1024 {'n_cpu_moe': [24, 30]} False"
