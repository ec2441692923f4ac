"""The run record: one measured point, or one question for `batch`."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.store import cached
from simulator.domain.validation import (
    LOWER_CASE,
    Count,
    Gibibytes,
    Mebibytes,
    Positive,
    PositiveCount,
    Share,
    check_version,
)
from simulator.engines.base import Engine
from simulator.engines.builds import Build
from simulator.engines.job import Job
from simulator.engines.parser import ParsedFlags
from simulator.engines.registry import TOOLS, find_engine
from simulator.errors import InputError
from simulator.readers.calibration import DEFAULT_RIG, Calibration
from simulator.readers.command_models import model_named
from simulator.readers.jobs import ExpertOptions, job_from_parts, read_flags
from simulator.readers.machine.cluster import read_network
from simulator.readers.model.load import load_model, model_from_spec_text
from simulator.readers.pasted.command import read_command
from simulator.readers.routing import is_routing_file
from simulator.readers.runs.fields import RecordPart
from simulator.readers.runs.hardware import RunHardware, machine_of
from simulator.readers.runs.notes import CommandBesideFlags
from simulator.readers.runs.shipped import shipped_lines


class RunEngine(RecordPart):
    name: str = ""
    build: str = ""
    backend: str | None = None


class RunModel(RecordPart):
    name: str = ""
    path: str = ""
    spec: str = ""  # the text of a model spec
    quant: str | None = None
    file_gib: Gibibytes | None = None


class RunSource(RecordPart):
    url: str = ""
    title: str = ""
    date: str = ""


class Setup(RecordPart):
    """This is the part of a record that a prediction may see."""

    rig: str = ""
    source: RunSource = Field(default_factory=RunSource)
    hardware: RunHardware | None = None
    engine: RunEngine = Field(default_factory=RunEngine)
    model: RunModel = Field(default_factory=RunModel)
    stands_for: str = ""  # if the model is a stand-in, the whole one's `shapes_name`
    flags: str | list[str] = ""
    command: str = ""
    entry: str = ""
    tool: Annotated[str, LOWER_CASE] = ""
    depth: Count = 0
    prompt_tokens: Count = 0
    cached_tokens: Count = 0  # before the prompt
    parallel: PositiveCount = 1
    users: PositiveCount | None = None
    acceptance: Share | None = None  # accepted over drafted tokens, as engines report it
    place: str | list[str] = ""
    workload: Any = None
    like: str | None = None
    network: Any = None  # as --network, which overrides the hardware's
    routing: str | None = None
    hot_experts: Share | None = None
    expert_policy: str | None = None
    expert_miss: str | None = None
    prefetch: Share | None = None

    @classmethod
    def parse(cls, data: Any, origin: str = "") -> Self:
        if not isinstance(data, Mapping):
            raise InputError(f"{origin or 'a record'} must be a JSON object")
        check_version(data, origin or "the record")
        return super().parse(data, origin)

    def completed(self, experts: ExpertOptions, folder: Path | None = None) -> Self:
        """Add the options that it does not state. Its own routing file is found from `folder`."""
        changes = {name: value for name, value in experts.items() if getattr(self, name) is None}
        if folder and self.routing and is_routing_file(self.routing):
            changes["routing"] = str(folder / os.path.expanduser(self.routing))  # noqa: PTH111
        return self.model_copy(update=changes) if changes else self

    @field_validator("model", "engine", mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("source", mode="before")
    @classmethod
    def _from_title(cls, value: Any) -> Any:
        return {"title": value} if isinstance(value, str) else value


class Run(Setup):
    series: str = ""
    tg: Positive | None = None
    pp: Positive | None = None
    vram_mib: list[Mebibytes] = Field(default_factory=list)
    outcome: Annotated[Literal["ok", "oom"], LOWER_CASE] = "ok"
    grade: str = ""
    note: str = ""
    # What only a log can tell.
    reprocesses_prompt: bool = False
    gpu_weights_mib: Mebibytes | None = None
    failed_on: str = ""
    asked_mib: Mebibytes | None = None

    @property
    def flags_text(self) -> str:
        return self.flags if isinstance(self.flags, str) else " ".join(self.flags)

    @field_validator("vram_mib", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @property
    def is_healthy(self) -> bool:
        """Constants may be fitted only to such runs."""
        has_speed = self.outcome == "ok" and bool(self.tg or self.pp)
        return self.grade in ("A", "B") and has_speed and not self.stands_for

    @property
    def is_reference(self) -> bool:
        """Say whether llama.cpp ran it, whatever its grade."""
        return self.engine.name == find_engine().about.name and self.outcome == "ok"

    @property
    def is_scored(self) -> bool:
        return self.is_healthy and self.is_reference


@cache
def shipped_runs() -> tuple[Run, ...]:
    return tuple(Run.parse(json.loads(line), "measurements") for line in shipped_lines())


def job_of(
    setup: Setup,
    model: Model | None = None,
    machine: Machine | None = None,
    calibration: Calibration | None = None,
    after_command: Sequence[str] = (),
) -> Job:
    """`model` and `machine` stand in where the record does not give its own."""
    engine, parsed, model = _engine_flags_and_model(
        setup, _own_model(setup) or model, after_command
    )
    if model is None:
        raise InputError("the record names no model: give model.name or model.path")
    if setup.hardware is not None:
        machine = machine_of(setup.hardware, setup.engine.backend, setup.rig)
    if machine is None:
        raise InputError("the record has no hardware")
    if setup.network and parsed.settings.rpc:
        machine = replace(machine, network=read_network(setup.network))
    workload = {
        "depth": setup.depth or None,
        "prompt": setup.prompt_tokens or None,
        "parallel": setup.parallel if "parallel" in setup.model_fields_set else None,
        "users": setup.users,
        "cached": setup.cached_tokens or None,
        "reported_acceptance": setup.acceptance,
        "workload": setup.workload,
        "prefill_from_empty": engine.tool not in ("llama-bench", "sweep-bench"),
    }
    stated = {name: value for name, value in workload.items() if value is not None}
    corrections = calibration.entry_for(setup.rig or DEFAULT_RIG, machine) if calibration else None
    was_run = isinstance(setup, Run) and bool(setup.tg or setup.pp)
    options: Any = {
        name: getattr(setup, name) for name in ("place", *ExpertOptions.__annotations__)
    }
    return job_from_parts(model, machine, engine, parsed, stated, options, corrections, was_run)


def _own_model(setup: Setup) -> Model | None:
    own = setup.model
    if setup.stands_for:
        if not own.spec:
            raise InputError("a run with stands_for needs its stand-in's shapes, as model.spec")
        return _stand_in(own.spec, setup.stands_for)
    if own.spec:
        return model_from_spec_text(own.spec)
    if own.path:
        return load_model(own.path)
    if own.name:
        return load_model(own.name, own.quant, file_gib=own.file_gib, like=setup.like)
    return None


@cached
def _stand_in(spec: str, stands_for: str) -> Model:
    return replace(model_from_spec_text(spec), stands_for=stands_for)


def _engine_flags_and_model(
    setup: Setup, model: Model | None, after_command: Sequence[str]
) -> tuple[Engine, ParsedFlags, Model | None]:
    """A command may name the engine and the model too, but it is read only in place of flags."""
    engine = _engine(setup)
    if setup.flags or not setup.command:
        parsed = read_flags(setup.flags, replace(engine, tool="server"))
        if setup.command:
            parsed.warnings.append(CommandBesideFlags())
        return engine, parsed, model
    named = engine if setup.engine.name else None
    pasted = read_command(setup.command, named, after_command, engine.build, setup.entry or model)
    engine = replace(pasted.engine, tool=engine.tool) if setup.tool else pasted.engine
    return engine, pasted.flags, model_named(pasted.flags, model, setup.model.file_gib)


def _engine(setup: Setup) -> Engine:
    engine = find_engine(setup.engine.name)
    tool = {"llama-server": "server", "llama-cli": "cli"}.get(setup.tool, setup.tool) or engine.tool
    if tool not in TOOLS:
        raise InputError(f"unknown tool {setup.tool!r}; use one of {', '.join(TOOLS)}")
    build = engine.recognise_build(setup.engine.build.strip(), setup.source.date)
    return replace(engine, tool=tool, build=build or Build())
