"""What a server's log says of its model, machine and settings, and of a load that failed."""

import re
import shlex
from collections import defaultdict
from itertools import chain
from typing import Any

from simulator.engines.patterns import block_pattern
from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named, quant_of_type
from simulator.readers.runs.formats.named_hardware import (
    backend_named,
    backends_in,
    card_of,
    hardware_named,
)
from simulator.readers.runs.found import Found
from simulator.units import MIB

_MOVED = re.compile(r"[Tt]ensor blk\.(\d{1,4})\.(\w+)\.\w+ .{0,60}overrid\w+ to (\w+)")
_SETTINGS = {
    "-ngl": r"offloaded (\d+)/\d+ layers",
    "-c": r"(?<!slot, )\bn_ctx +=\s*(\d+)",
    "-b": r"\bn_batch += (\d+)",
    "-ub": r"\bn_ubatch += (\d+)",
    "-np": r"\bn_(?:seq_max|slots) += (\d+)",
    "-t": r"\bn_threads = (\d+)",
    "-fa": r"\bflash_attn += (\w+)",
    "-ctk": r"\bK \((\w+)\):",
    "-ctv": r"\bV \((\w+)\):",
    "-lm": r"\(load_mode = ([a-z+]+)",
}
_SWITCHES = {
    "-kvu": r"kv_unified += '?true",
    "--no-mmap": r"\(mmap = false|UseMmap:false",
    "-fmoe": r"fused_moe += 1",
}
_OF_OLLAMA = {
    "-ngl": r"GPULayers:(\d+)|--n-gpu-layers (\d+)|layers\.offload=(\d+)",
    "-c": r"KvSize:(\d+)|--ctx-size (\d+)",
    "-ub": r"BatchSize:(\d+)|--batch-size (\d+)",
    "-np": r"Parallel:(\d+)|--parallel (\d+)",
    "-t": r"NumThreads:(\d+)|--threads (\d+)",
    "-fa": r"FlashAttention:([A-Za-z]+)",
    "-ctk": r"KvCacheType:(\w+)|--kv-cache-type (\w+)",
    "-ctv": r"KvCacheType:(\w+)|--kv-cache-type (\w+)",
}
_IS_OLLAMA = re.compile(r"source=\w+\.go:\d")
_ON_GPUS = re.compile(
    r"(?:CUDA|ROCm|Vulkan|SYCL|MTL|Metal)\d*(?:_Mapped)? (?:model )?buffer size = *([\d.]+)"
)
_FAILED = re.compile(
    r"unable to allocate|failed to allocate (?!.{0,30}pinned)|out of memory|ErrorOutOfDeviceMemory|"
    r"requires more system memory"
)
_ASKED = re.compile(
    r"allocating (?P<mib>[\d.]+) MiB on device|(?:buffer|allocation) of size (?P<bytes>\d+)"
)
_FAILED_DEVICE = re.compile(r"to allocate (CUDA\d+|ROCm\d+|Vulkan\d+|SYCL\d+|CPU|\w+_Host) buffer")


def _last(pattern: str, log: str) -> str:
    found = re.findall(pattern, log)
    return "".join(found[-1]) if found else ""


def setup_in(log: str, where: str, head: Found | None = None) -> Found:
    """`head` is from the top of the file, which names the build and hardware for every start."""
    draft = _last(r"loading draft model '(.{1,1000}?)'", log)
    if draft:  # Its lines are like the main model's, so they are cut out.
        before, _, after = log.partition("loading draft model")
        log = f"{before} {''.join(after.partition('n_slots')[1:])}"
    is_ollama = bool(_IS_OLLAMA.search(log))
    switches = [flag for flag, pattern in _SWITCHES.items() if re.search(pattern, log)]
    values = _values(log, is_ollama, "-kvu" in switches)
    if draft:
        values |= {"--spec-type": "draft-simple", "-md": draft}
    on_gpus = sum(map(float, _ON_GPUS.findall(log)))
    engine = _engine(log, is_ollama)
    record = {
        "flags": shlex.join([*chain(*values.items()), *switches, *_overrides(log)]),
        "engine": engine,
        "source": {"date": _last(r"\btime=(20\d\d-\d\d-\d\d)", log)},
        "reprocesses_prompt": "full prompt re-processing" in log,
        "gpu_weights_mib": on_gpus if on_gpus and not _MOVED.search(log) else None,
    }
    machine = hardware_named(log)
    if is_ollama:
        machine = _as_ollama_names(machine, log)
    if head and head.machine:
        if head.record["engine"].get("name") == engine.get("name"):
            engine |= head.record["engine"]
        if not machine.cards or (is_ollama and head.machine.cards):
            machine = head.machine._replace(backend=machine.backend or head.machine.backend)
    found = Found(where, record, _model(log), machine, "server", backends=backends_in(log))
    return found._replace(hides_placement="-ngl" not in values)


def _values(log: str, is_ollama: bool, shares_cache: bool) -> dict[str, str]:
    """Give the value that the log shows for each flag."""
    values = {}
    for patterns in [_OF_OLLAMA, _SETTINGS] if is_ollama else [_SETTINGS]:
        for flag, pattern in patterns.items():
            if value := _last(pattern, log):
                values[flag] = value
    if values.get("-ctv") == "none":
        values["-ctv"] = values.get("-ctk", "f16")
    slots, share = int(values.get("-np", 1)), _last(r"(?:n_ctx_slot|slot, n_ctx) = (\d+)", log)
    if "-c" not in values and share:
        values["-c"] = str(int(share) * (1 if shares_cache else slots))
    if is_ollama and "-c" in values:  # Its own setting is for each sequence.
        values["-c"] = str(int(values["-c"]) // max(slots, 1))
    return values


def _engine(log: str, is_ollama: bool) -> dict[str, Any]:
    if is_ollama:
        return {"name": "ollama", "build": _last(r"\(version (\d+\.\d+)", log)}
    if re.search(r"fused_moe +=|mla_attn +=", log):
        return {"name": "ik"}
    build = _last(r"\bbuild(?:_info)?\s*[:=]? *b?(\d{4,6})\b", log)
    return {"build": f"b{build}" if build else ""}


def _model(log: str) -> Named:
    params = re.search(r"model params += ([\d.]+) ([BMT])", log)
    size = _last(r"(?:file|model) size += ([\d.]+) GiB", log)
    read_from = _last(r"tensors from (.{1,1000}?) \(version", log)
    return Named(
        path=read_from or _last(r"loading model '(.{1,1000}?)'|Loading Text Model: (.+)", log),
        name=_last(r"general\.name += (.+)", log).strip(),
        architecture=_last(r"\barch += (\S+)| architecture=(\S+)", log),
        params=float(params[1]) * {"M": 1e6, "B": 1e9, "T": 1e12}[params[2]] if params else 0,
        layers=int(_last(r"offloaded \d+/(\d+) layers", log) or 0),
        quant=quant_of_type(_last(r"(?:file type|model ftype) += (.+)|file_type=(\w+)", log)),
        file_gib=float(size) if size else None,
    )


def _as_ollama_names(seen: Seen, log: str) -> Seen:
    cards, backend = {}, seen.backend
    for line in re.findall(r'msg="inference compute".*', log):
        pairs = re.findall(r'(\w+)=(?:"(.*?)"|(\S*))', line)
        said = defaultdict(str, {key: quoted or bare for key, quoted, bare in pairs})
        backend = backend_named(said["library"])
        if backend != "cpu":
            total, free = _gib(said["total"]) * 1024, _gib(said["available"]) * 1024
            cards[said["id"]] = card_of(said["description"] or said["name"], total, free)
    ram = _gib(_last(r'msg="system memory" total="(.*?)"', log))
    return seen._replace(
        cards=tuple(cards.values()) or seen.cards,
        ram_gib=round(ram) or seen.ram_gib,
        backend=backend,
    )


def _gib(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) GiB", text)
    return float(match[1]) if match else 0


def failure_in(log: str) -> dict[str, Any] | None:
    """Give the device that ran out of memory, and the MiB that were asked of it."""
    if not _FAILED.search(log):
        return None
    mib = None
    if asked := _ASKED.search(log):
        mib = float(asked["mib"]) if asked["mib"] else int(asked["bytes"]) / MIB
    return {"outcome": "oom", "failed_on": _failed_device(log), "asked_mib": mib}


def _failed_device(log: str) -> str:
    named = _FAILED_DEVICE.search(log)
    if "system memory (" in log or (named and named[1].endswith("_Host")):
        return "CPU"
    if named:
        return named[1]
    number = _last(r"MiB on device (\d+)", log)
    return f"GPU{number}" if number else ""


def _overrides(log: str) -> list[str]:
    """Write -ot rules for the tensors that a verbose log lists as moved."""
    blocks: dict[tuple[str, str], set[int]] = {}
    for block, stem, buffer in _MOVED.findall(log):
        device = "CPU" if "CPU" in buffer or "Host" in buffer else buffer
        blocks.setdefault((stem, device), set()).add(int(block))
    rules = []
    for (stem, device), moved in blocks.items():
        if len(moved) == max(moved) - min(moved) + 1:
            listed = block_pattern(min(moved), max(moved) + 1)
        else:
            listed = rf"blk\.({'|'.join(map(str, sorted(moved)))})"
        rules.append(rf"{listed}\.{stem}\.={device}")
    return ["-ot", ",".join(rules)] if rules else []
