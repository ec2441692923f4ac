"""Give the fields that describe a pasted command, a dropped file, a measured run or a machine."""

import json
from typing import Any

from simulator.domain.conversation import PRESETS, Conversation
from simulator.domain.machine import Machine, tallied, times
from simulator.domain.model import Model
from simulator.engines.loaded import Loaded
from simulator.engines.mlx.engine import runs_on
from simulator.engines.registry import find_engine
from simulator.errors import InputError
from simulator.presentation.web.reading import (
    MODEL_FIELDS,
    box_named,
    flags_in_force,
    model_of,
    pasted_in,
)
from simulator.presentation.web.schema import Dropped, PageSetup, Upload
from simulator.readers.command_models import model_named, reference_in
from simulator.readers.files import decode
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.detect import detected
from simulator.readers.machine.load import built
from simulator.readers.model.configs.config import parse_json
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.gguf_model import Shard, model_from_shards
from simulator.readers.model.load import file_name_in
from simulator.readers.model.spec import spec_text
from simulator.readers.pasted.words import holds_command

Fields = dict[str, str]
_LENGTHS = ("depth", "prompt")
_NO_MODEL = dict.fromkeys(MODEL_FIELDS, "")


def from_command(setup: PageSetup) -> Fields:
    """A command names its program and its model. A file that was read already stays."""
    is_command = holds_command(setup.flags)
    pasted = pasted_in(setup.without("engine") if is_command else setup)
    fields = {"engine": _engine_field(pasted.engine.label)}
    reference = reference_in(pasted.flags.extras)
    if not reference:
        return fields
    if setup.spec and file_name_in(reference) == setup.model:
        return fields | {"file": reference}
    try:
        model = model_named(pasted.flags, None, None)
    except InputError:  # The field then says why it is not known.
        model = None
    return fields | (model_fields(model) if model else _NO_MODEL | {"model": reference})


def _engine_field(label: str) -> str:
    return "" if label == find_engine().label else label


def model_fields(model: Model) -> Fields:
    """These give the model again, and keep the name of its file."""
    if model.location and not model.entry:
        return _NO_MODEL | {"model": model.location}
    return _NO_MODEL | {"model": model.name, "quant": model.quant, "file": model.location}


def from_header(upload: Upload) -> Fields:
    def shard(header: bytes, file_bytes: int) -> Shard:
        return Shard(read_header(lambda at, n: header[at : at + n], upload.name), file_bytes)

    shards = [shard(one.header, one.file_bytes) for one in upload.shards]
    model = model_from_shards(shards, upload.name, "")
    return _NO_MODEL | {"model": upload.name, "spec": spec_text(model)}


def from_config(dropped: Dropped) -> Fields:
    """The address holds the config, so it goes without its spaces."""
    document = parse_json(decode(dropped.content, dropped.name), dropped.name)
    config = json.dumps(document, separators=(",", ":"))
    fields = _NO_MODEL | {"model": dropped.name, "config": config}
    model_of(PageSetup.parse(fields))  # so that a bad one leaves the form as it was
    return fields


def this_computer() -> Fields:
    found, _ = detected(measure=False)  # The form shows what is missing as assumed.
    return machine_fields(built(MachineDescription.parse(found), {}, strict=False))


def machine_fields(machine: Machine) -> Fields:
    """What was assumed stays blank."""
    ram, cpu, assumed = machine.ram, machine.cpu, machine.assumed
    names = [gpu.name for gpu in machine.gpus]
    cards = [gpu for gpu in machine.gpus if not gpu.integrated]
    slot = cards[0].slot if cards else None
    size = f"{ram.size_gib:g}GB" if ram.size_gib and "ram_size" not in assumed else ""
    ram_words, figures = [size], []
    if ram.measured_gbs:
        figures.append(f"ram_gbs={ram.measured_gbs:g}")
    elif "ram_speed" not in assumed:
        ram_words.append(f"{ram.type}-{ram.mts:g}")
        if not assumed.keys() & {"ram_channels", "two_channels"}:
            ram_words.append(f"{ram.channels:g}ch")
    if len(names) == 1 and cards and cards[0].desktop_mib:
        figures.append(f"desktop_mib={cards[0].desktop_mib:g}")
    gpu = " + ".join(tallied(names))
    if cpu.name in names and box_named(gpu):
        host = {"memory": size, "cpu": "", "ram": ""}
    else:
        named = "" if "cpu" in assumed or cpu.name in names else times(cpu.sockets, cpu.name)
        host = {"memory": "", "cpu": named, "ram": " ".join(ram_words).strip()}
    return host | {
        "gpu": gpu,
        "os": "" if "os" in assumed else machine.os,
        "backend": "" if "backend" in assumed or not names else machine.backend,
        "pcie": f"{slot.generation}.0x{slot.lanes}" if slot else "",
        "figures": " ".join(figures),
    }


def workload_text(talk: Conversation) -> str:
    usual: dict[str, Any] = PRESETS[talk.name]
    changes = [f"{name}={n}" for name in usual if (n := getattr(talk, name)) != usual[name]]
    return ":".join(filter(None, (talk.name, ",".join(changes))))


def run_fields(loaded: Loaded) -> Fields:
    """These give its engine, flags and use, exactly as they are."""
    job = loaded.job
    workload, talk = job.workload, job.workload.conversation
    usual = {"depth": talk.usual_depth, "prompt": talk.prompt} if talk else {}
    usual = {name: type(workload).model_fields[name].default for name in _LENGTHS} | usual
    lengths = {name: getattr(workload, name) for name in _LENGTHS}
    return {name: "" if n == usual[name] else str(n) for name, n in lengths.items()} | {
        "engine": job.engine.label if runs_on(job.machine) else _engine_field(job.engine.label),
        "flags": flags_in_force(loaded),
        "own": "yes",
        "workload": workload_text(talk) if talk else "",
        "users": str(workload.users or ""),
        **dict.fromkeys(("entry", "context", "cache"), ""),
    }
