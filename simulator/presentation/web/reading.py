"""Make a job of the page's setup, and trace an error back to the field that caused it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.store import cached
from simulator.domain.validation import plain_key
from simulator.engines.devices import order_variables
from simulator.engines.job import Job
from simulator.engines.settings import PLACING
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.presentation.request import MachineRequest, Request
from simulator.presentation.web.schema import PageSetup
from simulator.readers.calibration import Calibration
from simulator.readers.machine.figures import checked_figures
from simulator.readers.model.load import load_model, model_from_spec_text
from simulator.readers.pasted.words import split_flags
from simulator.studies.stages import load

_OPTIONS = ("engine", "build", "workload", "depth", "prompt", "draft")
PARTS = ("cpu", "ram", "os", "backend", "pcie")
# A fault is looked for in this order, since a later field can change what an earlier one means.
_SUSPECTS = (*_OPTIONS[2:], "flags", "build", "engine", "calibration", "figures", *PARTS[::-1])
_TUNED = PLACING | {"ubatch", "batch", "threads", "load_mode", "op_offload", "moe_cache_mib"}
_TUNED |= {"devices", "split_mode", "cache_ram_mib", "checkpoints"}


class FieldError(InputError):
    def __init__(self, field: str, message: str):
        super().__init__(message)
        self.field = field


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except FieldError:
        raise
    except InputError as error:
        raise FieldError(field, str(error)) from None


def parts_of(setup: PageSetup) -> dict[str, Any]:
    """Give the keywords of `machine`."""
    parts = {"gpu": tuple(card for card in setup.gpu if card.strip())}
    stated = parts | {name: getattr(setup, name).strip() for name in PARTS}
    pairs = [pair.partition("=") for pair in setup.figures.split()]
    figures = {plain_key(name): value for name, _, value in pairs}
    checked_figures(figures)  # so that none of them is taken for a part
    return {name: value for name, value in stated.items() if value} | figures


def machine_of(setup: PageSetup) -> Machine | None:
    return MachineRequest(parts_of(setup)).machine_if_any()


def model_of(setup: PageSetup) -> Model:
    if not setup.spec and not setup.model.strip():
        raise FieldError("model", "name a model")
    quant = setup.quant.strip() or None
    if setup.spec:
        model = load_model(_named(model_from_spec_text(setup.spec), setup.model), quant)
    else:
        model = load_model(setup.model, quant)
    file = setup.file.strip().strip('"')  # Windows copies a path in quotes
    return _named(model, file) if file else model


@cached  # What is derived from a model is kept by its identity, so each request needs the same.
def _named(model: Model, location: str) -> Model:
    return replace(model, location=location)


def options_of(setup: PageSetup) -> Any:
    options: dict[str, Any] = {n: text for n in _OPTIONS if (text := getattr(setup, n).strip())}
    if setup.calibration:
        factors = setup.calibration.model_copy(update={"measured": ()})  # a refit is no quick work
        options["calibration"] = Calibration(rigs={"mine": factors})
    return options


def request_of(setup: PageSetup) -> Request:
    if (machine := machine_of(setup)) is None:
        raise FieldError("gpu0", "name a GPU, a CPU or some RAM")
    return Request(model_of(setup), machine, options_of(setup), split_flags(setup.flags))


def job_of(setup: PageSetup) -> Job:
    return request_of(setup).job()


def flags_stated(job: Job, arguments: Sequence[str] | None = None) -> str:
    """Spell the job's variables and flags for the form. A plan gives its own `arguments`."""
    if arguments is None:
        arguments = job.engine.arguments(job.settings)
    variables = job.engine.variables(job)
    for name in order_variables(job.machine).keys() - job.other_variables.keys():
        del variables[name]  # every command gets these afresh, for its own machine
    assignments = [f"{name}={value}" for name, value in variables.items()]
    return quote([*assignments, *arguments, *job.other_flags])


def model_fields(model: Model) -> dict[str, str]:
    """These fields give the model again, and keep the name of its file."""
    if model.location and not model.entry:
        return {"model": model.location, "quant": "", "file": "", "spec": ""}
    return {"model": model.name, "quant": model.quant, "file": model.location, "spec": ""}


def flag_fields(setup: PageSetup, job: Job, flags: str) -> dict[str, str]:
    """Set new flags. A model that the old ones named with -m moves to its own fields."""
    if job.model.location == model_of(setup).location:
        return {"flags": flags}
    return model_fields(job.model) | {"flags": flags}


def left_to_plan(setup: PageSetup) -> PageSetup:
    """Take out the flags that a plan chooses. A workload sizes the context too."""
    job = job_of(setup)
    names = set(_TUNED)
    if job.workload.conversation:
        names.add("ctx")
    if job.model.has_mtp_head and job.settings.spec_type == ("draft-mtp",):
        names |= {"spec_type", "draft_tokens"}
    return setup.model_copy(update=flag_fields(setup, job, flags_stated(job.without(names))))


def _fault(setup: PageSetup) -> str | None:
    try:
        load(job_of(setup))
    except InputError as error:
        return str(error)
    return None


@contextmanager
def blaming_setup(setup: PageSetup) -> Iterator[None]:
    try:
        yield
    except FieldError:
        raise
    except InputError:
        if (fault := _fault(setup)) is None:
            raise
        raise FieldError(_culprit(setup, fault), fault) from None


def _culprit(setup: PageSetup, fault: str) -> str:
    """The field at fault is the first without which the error is another, or none."""
    trials = {name: setup.without(name) for name in _SUSPECTS}
    for n in range(len(setup.gpu)):
        trials[f"gpu{n}"] = setup.model_copy(update={"gpu": setup.gpu[:n] + setup.gpu[n + 1 :]})
    trials["quant"] = setup.without("quant")
    return next((name for name, trial in trials.items() if _fault(trial) != fault), "model")
