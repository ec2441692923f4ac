"""Ways to fill in the form: the catalogues, a pasted command, a GGUF header, this computer."""

from functools import cache
from typing import Any

from simulator.domain.conversation import PRESETS
from simulator.domain.machine import Machine, tallied, times
from simulator.engines.llama_cpp.engine import PROGRAM_TOOLS
from simulator.engines.registry import engines
from simulator.errors import InputError
from simulator.presentation.web.reading import blaming, flags_stated, model_fields, request_of
from simulator.presentation.web.schema import Pasting, Upload
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.detect import detect
from simulator.readers.machine.load import built
from simulator.readers.model.catalogue import catalogue_spec, model_names
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.gguf_model import Shard, model_from_shards
from simulator.readers.model.recipes import RECIPES
from simulator.readers.model.spec import spec_text
from simulator.readers.pasted.command import entry_names


@cache
def catalogues() -> dict[str, Any]:
    def names(*tables: str) -> list[str]:
        return [row["name"] for table in tables for row in catalogue.rows(table)]

    specs = list(map(catalogue_spec, model_names()))
    aliases = [alias for spec in specs for alias in spec.aliases if not set(alias) & set(":/")]
    published = {file.label for spec in specs for file in spec.files if file.label[:3] == "UD-"}
    kinds = catalogue.memory_kinds()
    speeds = [
        f"{kind}-{mts}" for kind in ("DDR5", "DDR4") for mts in kinds[kind]["sold_mts"].split("|")
    ]
    return {
        "model": list(dict.fromkeys([*model_names(), *aliases])),
        "quant": [*RECIPES, *sorted(published)],
        "gpu": names("gpus", "unified", "integrated", "more_gpus"),
        "cpu": names("cpus"),
        "ram": [
            f"{gib}GB {speed}"
            for gib in (16, 32, 48, 64, 96, 128, 192, 256, 512)
            for speed in speeds
        ],
        "engine": [*list(PROGRAM_TOOLS)[:3], *list(engines())[1:]],
        "workload": list(PRESETS),
    }


def from_command(asked: Pasting) -> dict[str, Any]:
    """The setup's model stands in only where the command names none that is known."""
    blank = dict.fromkeys(("flags", "engine", "draft", "workload", "backend"), "")
    own = request_of(asked.setup.model_copy(update=blank))
    request = own._replace(command=asked.command, entry=asked.entry or None)
    with blaming("command"):
        try:
            job = request._replace(model=None).job()
            changes = model_fields(job.model)
            notes = []
        except InputError as error:
            job, changes = request.job(), {}
            if job.model.location and job.model.location != asked.setup.model:
                changes["file"] = job.model.location
            notes = [f"The model stays {job.model.label}: {error}."]
        entries = entry_names(asked.command)
    changes |= {"engine": job.engine.label, "flags": flags_stated(job), "draft": ""}
    shown = (
        topic for topic in ("os", "backend") if "command" in job.machine.assumed.get(topic, "")
    )
    changes |= {topic: getattr(job.machine, topic) for topic in shown}
    warnings = [w for w in (*job.warnings, *job.model.cautions) if "--entry" not in w]
    return {"changes": changes, "warnings": notes + warnings, "entries": entries}


def from_header(upload: Upload) -> dict[str, Any]:
    def shard(header: bytes, file_bytes: int) -> Shard:
        return Shard(read_header(lambda at, n: header[at : at + n], upload.name), file_bytes)

    with blaming("model"):
        shards = [shard(one.header, one.file_bytes) for one in upload.shards]
        model = model_from_shards(shards, upload.name, "")
    return {"changes": {"model": upload.name, "quant": "", "file": "", "spec": spec_text(model)}}


def this_computer() -> dict[str, Any]:
    found, missing = detect(measure=False)
    machine = built(MachineDescription.parse(found), {}, strict=False)
    warnings = [f"Could not find {what.partition(':')[0]}." for what in missing]
    return {"changes": fields_of(machine) | {"calibration": None}, "warnings": warnings}


def fields_of(machine: Machine) -> dict[str, Any]:
    """The page's fields for a machine. What was assumed stays blank."""
    ram, cpu, assumed = machine.ram, machine.cpu, machine.assumed
    first = next((gpu for gpu in machine.gpus if not gpu.integrated), None)
    size = f"{ram.size_gib:g}GB " if ram.size_gib else ""
    speed = f"{ram.type}-{ram.mts:g}" * ("ram_speed" not in assumed and not ram.measured_gbs)
    names = [gpu.name for gpu in machine.gpus]
    figures = {
        "ram_gbs": ram.measured_gbs,
        "desktop_mib": len(names) == 1 and first and first.desktop_mib,
    }
    is_named = "cpu" not in assumed and cpu.name not in names
    return {
        "gpu": tallied(names),
        "cpu": times(cpu.sockets, cpu.name) * is_named,
        "ram": (size + speed).strip() + f" {ram.channels:g}ch" * bool(ram.modules and speed),
        "os": machine.os * ("os" not in assumed),
        "backend": machine.backend * ("backend" not in assumed and bool(names)),
        "pcie": f"{first.slot.generation}.0x{first.slot.lanes}" if first and first.slot else "",
        "figures": " ".join(f"{name}={value:g}" for name, value in figures.items() if value),
    }
