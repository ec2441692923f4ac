"""The run record: one measured point, or one question for `batch`."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator

from simulator.domain.machine import MAX_REMOTES, Machine
from simulator.domain.model import Model
from simulator.domain.validation import (
    LOWER_CASE,
    Count,
    Gibibytes,
    Mebibytes,
    Positive,
    PositiveCount,
    Share,
    Validated,
    check_version,
)
from simulator.engines.base import Engine
from simulator.engines.job import Job
from simulator.engines.llama_cpp.builds import Build
from simulator.engines.llama_cpp.engine import TOOLS, LlamaCpp
from simulator.engines.registry import find_engine
from simulator.engines.secrets import without_secrets, words_without_secrets
from simulator.errors import InputError
from simulator.readers.calibration import DEFAULT_RIG, Calibration
from simulator.readers.jobs import job_from_parts, read_flags
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.description import GpuDescription, MachineDescription
from simulator.readers.model.load import load_model, model_from_spec_text
from simulator.readers.runs.shipped import shipped_lines

_COMMON_CARDS = {8: "RTX 4060", 12: "RTX 3060 12GB", 16: "RTX 5060 Ti 16GB", 24: "RTX 3090"}
_FREE_TEXT = ("flags", "command", "note", "name", "path", "url", "title")


class _Open(Validated):
    """Records come from many tools, so unknown fields are ignored."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    @field_validator(*_FREE_TEXT, mode="before", check_fields=False)
    @classmethod
    def _without_secrets(cls, value: Any) -> Any:
        if isinstance(value, list):
            return words_without_secrets([str(word) for word in value])
        return without_secrets(value) if isinstance(value, str) else value


class RunGpu(_Open):
    name: str = ""
    vram_gib: Any = None
    pcie: Any = None
    free_mib: Any = None
    bandwidth_gbs: Any = None
    desktop_mib: Any = None
    pcie_gbs: Any = None
    fp32_tflops: Any = None
    matrix_tflops: Any = None


class RunHardware(_Open):
    gpus: list[RunGpu | str | None] = Field(default_factory=list)
    unified: str = ""
    cpu: str = ""
    cpu_cores: PositiveCount | None = None  # a socket
    cpu_quota: Positive | None = None
    sockets: PositiveCount | None = None
    ram_gib: Gibibytes | None = None
    ram_type: str | None = None
    ram_mts: Positive | None = None
    ram_channels: Positive | None = None
    ram_measured_gbs: Positive | None = None
    storage: str = ""
    os: str | None = None
    remote: Annotated[list["RunHardware"], Field(max_length=MAX_REMOTES)] = Field(
        default_factory=list
    )
    network: Any = None

    def __hash__(self) -> int:
        return hash((self.cpu, self.unified, self.ram_gib, len(self.gpus)))


class RunEngine(_Open):
    name: str = ""
    build: str = ""
    backend: str | None = None


class RunModel(_Open):
    name: str = ""
    path: str = ""
    spec: str = ""  # the text of a model spec
    quant: str | None = None
    file_gib: Gibibytes | None = None


class RunSource(_Open):
    url: str = ""
    title: str = ""
    date: str = ""


class Setup(_Open):
    """The part of a record that a prediction may see."""

    rig: str = ""
    source: RunSource = Field(default_factory=RunSource)
    hardware: RunHardware | None = None
    engine: RunEngine = Field(default_factory=RunEngine)
    model: RunModel = Field(default_factory=RunModel)
    flags: str | list[str] = ""
    command: str = ""
    entry: str = ""
    tool: Annotated[str, LOWER_CASE] = ""
    depth: Count = 0
    prompt_tokens: Count = 0
    cached_tokens: Count = 0  # before the prompt
    parallel: PositiveCount = 1
    acceptance: Share | None = None  # accepted over drafted tokens, as engines report it
    place: str | list[str] = ""
    workload: Any = None
    like: str | None = None
    network: Any = None  # as --network, which overrides the hardware's

    @classmethod
    def parse(cls, data: Any, origin: str = "") -> Self:
        if not isinstance(data, Mapping):
            raise InputError(f"{origin or 'a record'} must be a JSON object")
        check_version(data, origin or "the record")
        return super().parse(data, origin)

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
        return (self.flags if isinstance(self.flags, str) else " ".join(self.flags)) or self.command

    @field_validator("vram_mib", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @property
    def is_healthy(self) -> bool:
        """Whether constants may be fitted to it."""
        return self.grade in ("A", "B") and self.outcome == "ok" and bool(self.tg or self.pp)

    @property
    def is_reference(self) -> bool:
        """Whether llama.cpp ran it, whatever its grade."""
        return self.engine.name == LlamaCpp.name and self.outcome == "ok"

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
) -> Job:
    """`model` and `machine` stand in where the record does not give its own."""
    engine, own = engine_of(setup), setup.model
    if own.spec:
        model = model_from_spec_text(own.spec)
    elif own.path or own.name:
        model = (
            load_model(own.path)
            if own.path
            else load_model(own.name, own.quant, file_gib=own.file_gib, like=setup.like)
        )
    if setup.command and not setup.flags:
        from simulator.readers.pasted.command import read_command

        named = engine if setup.engine.name else None
        pasted = read_command(setup.command, named, (), engine.build, setup.entry or model)
        parsed, model = pasted.flags, pasted.load_model(own.file_gib, model)
        engine = replace(pasted.engine, tool=engine.tool if setup.tool else pasted.engine.tool)
    else:
        parsed = read_flags(setup.flags, replace(engine, tool="server"))
        if setup.command:
            parsed.warnings.append("The record has flags, so its command is not read.")
    if model is None:
        raise InputError("the record names no model: give model.name or model.path")
    if setup.hardware is not None:
        machine = machine_of(setup.hardware, setup.engine.backend, setup.rig)
    if machine is None:
        raise InputError("the record has no hardware")
    if setup.network and parsed.settings.rpc:
        from simulator.readers.machine.cluster import read_network

        machine = replace(machine, network=read_network(setup.network))
    stated = {"depth": setup.depth, "prompt": setup.prompt_tokens, "parallel": setup.parallel}
    workload: dict[str, Any] = {name: value for name, value in stated.items() if value}
    workload |= {"cached": setup.cached_tokens} if setup.cached_tokens else {}
    workload |= {"reported_acceptance": setup.acceptance, "workload": setup.workload}
    workload["prefill_from_empty"] = engine.tool not in ("llama-bench", "sweep-bench")
    corrections = calibration.entry_for(setup.rig or DEFAULT_RIG, machine) if calibration else None
    was_run = isinstance(setup, Run) and bool(setup.tg or setup.pp)
    return job_from_parts(
        model, machine, engine, parsed, workload, corrections, place=setup.place, was_run=was_run
    )


def engine_of(setup: Setup) -> Engine:
    engine = find_engine(setup.engine.name)
    tool = {"llama-server": "server", "llama-cli": "cli"}.get(setup.tool, setup.tool) or engine.tool
    if tool not in TOOLS:
        raise InputError(f"unknown tool {setup.tool!r}; use one of {', '.join(TOOLS)}")
    build = engine.recognise_build(setup.engine.build.strip(), setup.source.date)
    return replace(engine, tool=tool, build=build or Build())


@lru_cache(maxsize=64)
def machine_of(hardware: RunHardware, backend: str | None, name: str) -> Machine:
    """A rig's records share one machine, with all that is derived from it."""
    guessed: dict[str, str] = {}
    cards = [
        gpu if isinstance(gpu, str) else _card(gpu or RunGpu(), guessed) for gpu in hardware.gpus
    ]
    kind = re.search(r"(LP)?DDR ?\dX?|MRDIMM", (hardware.ram_type or "").upper())
    described = {
        "name": name,
        "gpu": cards,
        "unified": hardware.unified or None,
        "cpu": {
            "name": hardware.cpu,
            "sockets": hardware.sockets,
            "cores": hardware.cpu_cores,
            "quota": hardware.cpu_quota,
        },
        "ram": {
            "size_gib": hardware.ram_gib,
            "type": kind[0].replace(" ", "") if kind else None,
            "mts": hardware.ram_mts,
            "channels": None if hardware.unified else hardware.ram_channels,
            "measured_gbs": hardware.ram_measured_gbs,
        },
        "drive": _drive(hardware.storage),
        "os": hardware.os,
        "backend": backend,
        "remote": [machine_of(remote, None, "") for remote in hardware.remote],
        "network": hardware.network,
    }
    machine = assemble(MachineDescription.parse(described, "hardware"), strict=False)
    if hardware.ram_type and not kind:
        guessed["ram_type"] = f"RAM type {hardware.ram_type!r} is taken as {machine.ram.type}."
    return replace(machine, assumed={**machine.assumed, **guessed})


def _card(gpu: RunGpu, guessed: dict[str, str]) -> dict[str, Any]:
    """What a record leaves half said is completed, and listed in `guessed`."""
    card = gpu.model_dump()
    if half := re.fullmatch(r"x(\d+)|(\d)(\.0)?", str(gpu.pcie)):
        card["pcie"] = f"{half[2] or 4}.0x{half[1] or 16}"
        guessed["pcie"] = f"The link {gpu.pcie} is taken as {card['pcie']}."
    if not gpu.name and not gpu.bandwidth_gbs:
        size = GpuDescription.parse({"vram_gib": gpu.vram_gib}, "hardware").vram_gib or 12
        card["name"] = _COMMON_CARDS[min(_COMMON_CARDS, key=lambda gib: abs(gib - size))]
        guessed["gpu"] = f"A GPU has no name: an {card['name']} stands in."
    return card


def _drive(storage: str) -> dict[str, Any]:
    """Storage is free text: take a stated rate, or else the kind of drive."""
    if rate := re.search(r"(\d+(?:\.\d+)?) ?GB/s", storage):
        return {"name": storage, "read_gbs": rate[1]}
    return {"name": "SATA SSD" if "sata" in storage.lower() else storage}
