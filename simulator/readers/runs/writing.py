"""A measured run as a record that stands alone, with no path, address or user's name in it."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from simulator.domain.model import Model
from simulator.engines.job import Job
from simulator.engines.settings import HOT_OPTIONS
from simulator.engines.shells import quote
from simulator.readers.model.catalogue import catalogue_entry_for, catalogue_model
from simulator.readers.model.spec import spec_text
from simulator.readers.routing import is_routing_file
from simulator.readers.runs.hardware import hardware_of
from simulator.readers.runs.reading import Measured
from simulator.units import GIB


def record_of(measured: Measured) -> dict[str, Any]:
    """What was assumed is left out, so that it is assumed again."""
    run, job = measured
    machine, engine, workload = job.machine, job.engine, job.workload
    accepted = None
    if "acceptance" in workload.model_fields_set:
        accepted = round(workload.reported_acceptance(job.settings.draft_tokens), 4)
    has_build = engine.build.stated and engine.about.is_reference
    record = {
        "rig": "-".join(re.findall(r"[a-z\d]+", machine.label.lower())),
        "source": {"date": engine.build.date if engine.build.stated else run.source.date[:10]},
        "hardware": hardware_of(machine),
        "engine": {
            "name": engine.about.name,
            "build": f"b{engine.build.number}" if has_build else None,
            "backend": None if "backend" in machine.assumed else machine.backend,
        },
        "model": _model(job.model),
        "stands_for": job.model.stands_for,
        "flags": _flags(job),
        "place": [rule.text for rule in job.settings.by_hand],
        "routing": None if is_routing_file(job.model.routing_source) else job.model.routing_source,
        **{name: getattr(job.settings, name) for name in HOT_OPTIONS if job.settings.states(name)},
        "tool": engine.tool,
        "depth": workload.depth,
        "prompt_tokens": workload.prompt,
        "cached_tokens": workload.cached,
        "parallel": workload.parallel,
        "acceptance": accepted,
        "tg": run.tg,
        "pp": run.pp,
    }
    stated: dict[str, Any] = _without_blanks(record)
    return stated


def _without_blanks(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_blanks, value))
    if not isinstance(value, dict):
        return value
    items = {key: _without_blanks(item) for key, item in value.items()}
    return {key: item for key, item in items.items() if item}


def _flags(job: Job) -> str:
    settings, engine = job.settings, job.engine
    files = {
        name: PureWindowsPath(getattr(settings, name)).name
        for name in ("draft_model", "mmproj")
        if settings.states(name)
    }
    text = quote(replace(engine, tool="server").arguments(settings.stating(**files)))
    for address in sorted(settings.rpc, key=len, reverse=True):  # One may be the start of another.
        text = text.replace(address, f"remote{settings.rpc.index(address) + 1}")
    return text


def _model(model: Model) -> dict[str, Any]:
    """Give the catalogue's name where that has the same shapes, or else the shapes themselves."""
    if model.stands_for:
        return {"spec": spec_text(model)}
    name = model.entry or (catalogue_entry_for(model.name) or "").partition(":")[0]
    if name and (model.entry or catalogue_model(name).shapes_name == model.shapes_name):
        return {"name": name, "quant": model.quant, "file_gib": round(model.file_bytes / GIB, 3)}
    return {"spec": spec_text(model)}
