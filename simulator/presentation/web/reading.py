"""Make a machine, a model and a job of the page's setup, with the command line's own readers."""

import json
import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.store import cached
from simulator.domain.validation import plain_key
from simulator.engines.base import Engine
from simulator.engines.devices import order_variables
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.registry import find_engine
from simulator.engines.rivals import engine_for
from simulator.engines.settings import PLACING, Settings
from simulator.engines.shells import quote, usual_shell
from simulator.engines.values import read_value
from simulator.errors import InputError
from simulator.presentation.request import MachineRequest, Request
from simulator.presentation.web.schema import PageSetup
from simulator.readers.jobs import job_with_options, model_for, read_flags
from simulator.readers.machine import catalogue
from simulator.readers.machine.figures import checked_figures
from simulator.readers.machine.load import machine
from simulator.readers.model.configs.checkpoint import name_in, parse_config
from simulator.readers.model.load import load_model, model_from_spec_text
from simulator.readers.pasted.command import Pasted, read_command
from simulator.readers.pasted.notes import SeveralCommands
from simulator.studies.commands import flags_of

PARTS = ("gpu", "cpu", "ram", "os", "backend", "pcie")
MACHINE_FIELDS = ("gpu", "memory", "cpu", "ram", "os", "backend", "pcie", "figures")
MODEL_FIELDS = ("model", "quant", "file", "spec", "config")
_OPTIONS = ("engine", "build", "workload", "users", "depth", "prompt", "draft")
# A plan chooses these afresh, whatever the user's flags say.
_PLANNED = PLACING | {"ubatch", "batch", "threads", "load_mode", "op_offload", "moe_cache_mib"}
_PLANNED |= {"devices", "visible_devices", "split_mode", "cache_ram_mib", "checkpoints"}
_BARE_FLAGS = re.compile(r"(?:(?:\w+=\S*+|'\w+=[^']*+') *+)*+(?:-.*)?")  # after any NAME=VALUE


class MissingError(InputError):
    """The question cannot be asked until this field is filled in."""

    def __init__(self, field: str, message: str):
        super().__init__(message)
        self.field = field


@cached
def box_named(gpu: str) -> Machine | None:
    """Give the unified-memory machine that the field names, if it names one."""
    named = machine(gpu=gpu) if gpu else None
    if not named or not named.has_integrated_gpu or named.cpu.name.startswith("Radeon"):
        return None  # A Radeon such as the 780M comes with many CPUs and kinds of RAM.
    return named if catalogue.unified_named(named.cpu.name) else None


def idle_fields(setup: PageSetup) -> set[str]:
    """Name the fields that mean nothing for this machine. They are neither shown nor used."""
    box = box_named(setup.gpu)
    if box is None:
        return {"memory"} if setup.gpu else {"memory", "backend", "pcie"}
    idle = {"cpu", "ram"}
    if "ram_size" not in box.assumed:
        idle.add("memory")
    if len(box.gpus) == 1:
        idle.add("pcie")
    if box.os == "macos":
        idle |= {"os", "backend", "shell"}
    return idle


def parts_of(setup: PageSetup) -> dict[str, Any]:
    """Give the keywords of `machine`."""
    setup = setup.without(*idle_fields(setup))
    parts = {name: getattr(setup, name) for name in PARTS} | {"ram": setup.ram or setup.memory}
    pairs = [pair.partition("=") for pair in setup.figures.split()]
    figures = {plain_key(name): value for name, _, value in pairs}
    checked_figures(figures)  # so that none of them is taken for a part
    return {name: text for name, text in parts.items() if text} | figures


def machine_if_any(setup: PageSetup) -> Machine | None:
    return MachineRequest(parts_of(setup)).machine_if_any()


def machine_of(setup: PageSetup) -> Machine:
    if found := machine_if_any(setup):
        return found
    raise MissingError("gpu", "describe your machine")


def shell_of(setup: PageSetup, system: str) -> str:
    return "posix" if system == "macos" else setup.shell or usual_shell(system)


def calibration_in(setup: PageSetup) -> Corrections | None:
    if not setup.calibration:
        return None
    try:
        entry = json.loads(setup.calibration)
    except (ValueError, RecursionError):
        raise InputError("the calibration is damaged; remove it") from None
    found = Corrections.parse(entry, "the calibration")
    return found.model_copy(update={"measured": ()})  # A refit is no quick work.


def corrections_for(setup: PageSetup, own: Machine) -> Corrections | None:
    """A calibration holds only for the machine that it was made on."""
    found = calibration_in(setup)
    return found if found and own.label in found.machines else None


def engine_of(setup: PageSetup) -> Engine:
    return find_engine(setup.engine or None, setup.build or None)


def model_of(setup: PageSetup) -> Model:
    if not setup.model:
        raise MissingError("model", "choose a model")
    return _model(setup.only(*MODEL_FIELDS, "engine"))


@cached  # What is derived from a model is kept by its identity, so each request needs the same.
def _model(setup: PageSetup) -> Model:
    if setup.config:
        name = name_in(PurePosixPath(setup.model))
        model = parse_config(setup.config, name, setup.model).model(setup.quant or None)
    elif setup.spec:
        model = replace(model_from_spec_text(setup.spec), location=setup.model)
    else:
        model = model_for(engine_of(setup), setup.model)
    model = load_model(model, setup.quant or None)
    file = setup.file.strip('"')  # Windows copies a path in quotes.
    return replace(model, location=file) if file else model


def pasted_in(setup: PageSetup) -> Pasted:
    """Read the flags, or the command or script that holds them."""
    engine, text = engine_of(setup), setup.flags.strip()
    if _BARE_FLAGS.fullmatch(text):
        return Pasted(read_flags(text, engine), engine)
    stated = engine if setup.engine else None
    pasted = read_command(text, stated, (), engine.build, setup.entry or None)
    pasted.check_complete(has_model=True)
    # The page offers the entries itself.
    pasted.flags.warnings = [w for w in pasted.flags.warnings if not isinstance(w, SeveralCommands)]
    return pasted


def settings_in_fields(setup: PageSetup) -> dict[str, Any]:
    """These win over the flags."""
    texts = {"ctx": setup.context, "cache_type_k": setup.cache, "cache_type_v": setup.cache}
    values: dict[str, Any] = {}
    for name, text in texts.items():
        if text:
            values |= read_value(name, text)
    checked = Settings.parse(values)
    return {name: getattr(checked, name) for name in values}


def flags_in_fields(setup: PageSetup) -> list[str]:
    """Spell them for a search, which takes no other flags."""
    return engine_of(setup).arguments(Settings().stating(**settings_in_fields(setup)))


def options_of(setup: PageSetup) -> Any:
    return {name: text for name in _OPTIONS if (text := getattr(setup, name))}


def job_of(setup: PageSetup) -> Job:
    own, model = machine_of(setup), model_of(setup)
    if not setup.engine and (meant := engine_for(model, own, find_engine())) != find_engine():
        setup = setup.changed(engine=meant.label)
    pasted = pasted_in(setup)
    settings = pasted.flags.settings if setup.own else pasted.flags.settings.without(_PLANNED)
    settings = settings.stating(**settings_in_fields(setup))
    parsed = replace(pasted.flags, settings=settings, is_model_read=True)  # The form names it.
    job = job_with_options(model, own, pasted.engine, parsed, options_of(setup))
    job = Request(None, own, {}, command=setup.flags).beside_others(job, pasted.entry)
    return replace(job, corrections=corrections_for(setup, own))


def flags_in_force(loaded: Loaded) -> str:
    """Spell the variables and flags that give this, as the form and `predict` take them."""
    job = replace(loaded.job, settings=loaded.settings)
    variables = job.engine.variables(job)
    for name in order_variables(job.machine).keys() - job.other_variables.keys():
        del variables[name]  # Every command gets these afresh, for its own machine.
    assignments = [f"{name}={value}" for name, value in variables.items()]
    return quote([*assignments, *flags_of(loaded), *job.other_flags])
