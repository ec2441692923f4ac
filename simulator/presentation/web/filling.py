"""Fill in the form from the catalogues, a pasted command, a GGUF header or this computer."""

from functools import cache
from typing import Any

from simulator.domain.conversation import PRESETS
from simulator.domain.machine import Machine, tallied, times
from simulator.engines.registry import PROGRAM_TOOLS, engines
from simulator.errors import InputError
from simulator.presentation.web.reading import blaming, flags_stated, model_fields, request_of
from simulator.presentation.web.schema import Pasting, Upload
from simulator.presentation.wording import sentence
from simulator.presentation.wording.machines import missing_part
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.detect import detected
from simulator.readers.machine.load import built
from simulator.readers.machine.notes import ShownByCommand
from simulator.readers.model.catalogue import model_names
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.gguf_model import Shard, model_from_shards
from simulator.readers.model.recipes import RECIPES
from simulator.readers.model.shapes import shapes_named, spec_names
from simulator.readers.model.spec import spec_text
from simulator.readers.pasted.command import entry_names
from simulator.readers.pasted.notes import SeveralCommands

_RAM_GIB = (16, 32, 48, 64, 96, 128, 192, 256, 512)


@cache
def catalogues() -> dict[str, Any]:
    def names(*tables: str) -> list[str]:
        return [row["name"] for table in tables for row in catalogue.rows(table)]

    specs = map(shapes_named, spec_names())
    published = {file.label for spec in specs for file in spec.files if file.label[:3] == "UD-"}
    kinds = catalogue.memory_kinds()
    speeds = [
        f"{kind}-{mts}" for kind in ("DDR5", "DDR4") for mts in kinds[kind]["sold_mts"].split("|")
    ]
    return {
        "model": model_names(),
        "quant": [*RECIPES, *sorted(published)],
        "gpu": names("gpus", "unified", "integrated", "more_gpus"),
        "cpu": names("cpus"),
        "ram": [f"{gib}GB {speed}" for gib in _RAM_GIB for speed in speeds],
        "engine": [*list(PROGRAM_TOOLS)[:3], *list(engines())[1:]],
        "workload": list(PRESETS),
    }


def from_command(asked: Pasting) -> dict[str, Any]:
    """The setup's model stands in only where the command names none that is known."""
    own = request_of(asked.setup.without("flags", "engine", "draft", "workload", "backend"))
    request = own._replace(command=asked.command, entry=asked.entry or None)
    with blaming("command"):
        try:
            job = request._replace(model=None).job()
            changes = model_fields(job.model)
            warnings = []
        except InputError as error:
            job, changes = request.job(), {}
            if job.model.location and job.model.location != asked.setup.model:
                changes["file"] = job.model.location
            warnings = [f"The model stays {job.model.label}: {error}."]
        entries = entry_names(asked.command)
    changes |= {"engine": job.engine.label, "flags": flags_stated(job), "draft": ""}
    for topic in ("os", "backend"):
        if isinstance(job.machine.assumed.get(topic), ShownByCommand):
            changes[topic] = getattr(job.machine, topic)
    for note in (*job.warnings, *job.model.cautions):
        if not isinstance(note, SeveralCommands):  # The page offers the entries itself.
            warnings.append(sentence(note))
    return {"changes": changes, "warnings": warnings, "entries": entries}


def from_header(upload: Upload) -> dict[str, Any]:
    def shard(header: bytes, file_bytes: int) -> Shard:
        return Shard(read_header(lambda at, n: header[at : at + n], upload.name), file_bytes)

    with blaming("model"):
        shards = [shard(one.header, one.file_bytes) for one in upload.shards]
        model = model_from_shards(shards, upload.name, "")
    return {"changes": {"model": upload.name, "quant": "", "file": "", "spec": spec_text(model)}}


def this_computer() -> dict[str, Any]:
    found, missing = detected(measure=False)
    machine = built(MachineDescription.parse(found), {}, strict=False)
    warnings = [f"Could not find {missing_part(note)}." for note in missing]
    return {"changes": fields_of(machine) | {"calibration": None}, "warnings": warnings}


def fields_of(machine: Machine) -> dict[str, Any]:
    """Give the page's fields for a machine. What was assumed stays blank."""
    ram, cpu, assumed = machine.ram, machine.cpu, machine.assumed
    names = [gpu.name for gpu in machine.gpus]
    cards = [gpu for gpu in machine.gpus if not gpu.integrated]
    slot = cards[0].slot if cards else None
    ram_words, figures = [], []
    if ram.size_gib:
        ram_words.append(f"{ram.size_gib:g}GB")
    if ram.measured_gbs:
        figures.append(f"ram_gbs={ram.measured_gbs:g}")
    elif "ram_speed" not in assumed:
        ram_words.append(f"{ram.type}-{ram.mts:g}")
        if ram.modules:
            ram_words.append(f"{ram.channels:g}ch")
    if len(names) == 1 and cards and cards[0].desktop_mib:
        figures.append(f"desktop_mib={cards[0].desktop_mib:g}")
    return {
        "gpu": tallied(names),
        "cpu": "" if "cpu" in assumed or cpu.name in names else times(cpu.sockets, cpu.name),
        "ram": " ".join(ram_words),
        "os": "" if "os" in assumed else machine.os,
        "backend": "" if "backend" in assumed or not names else machine.backend,
        "pcie": f"{slot.generation}.0x{slot.lanes}" if slot else "",
        "figures": " ".join(figures),
    }
