"""What a server's log says of its model, machine and settings, and of a load that failed."""

import re
import shlex
from typing import Any

from simulator.engines.patterns import block_pattern
from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named, quant_of_type
from simulator.readers.runs.found import Found
from simulator.readers.runs.named_hardware import backend_named, card_of, hardware_named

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


def last(pattern: str, log: str) -> str | None:
    found = re.findall(pattern, log)
    return "".join(found[-1]) if found else None


def setup_in(log: str, where: str, whole: str = "") -> Found:
    """`whole` is the file, whose first lines name the hardware for every start of the server."""
    draft = last(r"loading draft model '(.{1,1000}?)'", log)
    if draft:  # its lines are like the main model's
        before, _, after = log.partition("loading draft model")
        log = f"{before} {''.join(after.partition('n_slots')[1:])}"
    is_ollama = bool(_IS_OLLAMA.search(log))
    patterns = [*(_OF_OLLAMA.items() if is_ollama else ()), *_SETTINGS.items()]
    values = {flag: value for flag, pattern in patterns if (value := last(pattern, log))}
    switches = [flag for flag, pattern in _SWITCHES.items() if re.search(pattern, log)]
    if values.get("-ctv") == "none":
        values["-ctv"] = values.get("-ctk", "f16")
    slots, share = int(values.get("-np", 1)), last(r"(?:n_ctx_slot|slot, n_ctx) = (\d+)", log)
    if "-c" not in values and share:
        values["-c"] = str(int(share) * (1 if "-kvu" in switches else slots))
    if is_ollama and "-c" in values:  # whose own setting is for each sequence
        values["-c"] = str(int(values["-c"]) // max(slots, 1))
    if draft:
        values |= {"--spec-type": "draft-simple", "-md": draft}
    on_gpus = sum(map(float, _ON_GPUS.findall(log)))
    words = [word for pair in values.items() for word in pair] + switches + _overrides(log)
    seen = hardware_named(log)
    seen = seen if seen.cards or not whole else hardware_named(whole)
    record = {
        "flags": shlex.join(words),
        "engine": _engine(log, whole or log, is_ollama),
        "source": {"date": last(r"\btime=(20\d\d-\d\d-\d\d)", log)},
        "reprocesses_prompt": "full prompt re-processing" in log,
        "gpu_weights_mib": on_gpus if on_gpus and not _MOVED.search(log) else None,
    }
    machine = _as_ollama_names(seen, whole or log) if is_ollama else seen
    return Found(where, record, _model(log), machine, hides_placement="-ngl" not in values)


def _engine(log: str, whole: str, is_ollama: bool) -> dict[str, Any]:
    if is_ollama:
        return {"name": "ollama", "build": last(r"\(version (\d+\.\d+)", whole)}
    if re.search(r"fused_moe +=|mla_attn +=", log):
        return {"name": "ik"}
    build = last(r"\bbuild(?:_info)?\s*[:=]? *b?(\d{4,6})\b", whole)
    return {"build": build and f"b{build}"}


def _model(log: str) -> Named:
    params = re.search(r"model params += ([\d.]+) ([BMT])", log)
    size = last(r"(?:file|model) size += ([\d.]+) GiB", log)
    path = last(r"tensors from (.{1,1000}?) \(version", log) or last(
        r"loading model '(.{1,1000}?)'", log
    )
    return Named(
        path=path or "",
        name=(last(r"general\.name += (.+)", log) or "").strip(),
        architecture=last(r"\barch += (\S+)| architecture=(\S+)", log) or "",
        params=float(params[1]) * {"M": 1e6, "B": 1e9, "T": 1e12}[params[2]] if params else 0,
        layers=int(last(r"offloaded \d+/(\d+) layers", log) or 0),
        quant=quant_of_type(last(r"(?:file type|model ftype) += (.+)|file_type=(\w+)", log) or ""),
        file_gib=float(size) if size else None,
    )


def _as_ollama_names(seen: Seen, log: str) -> Seen:
    cards, backend = {}, seen.backend
    for line in re.findall(r'msg="inference compute".*', log):
        said = {
            key: quoted or bare
            for key, quoted, bare in re.findall(r'(\w+)=(?:"(.*?)"|(\S*))', line)
        }
        total, free = (_gib(said.get(key, "")) * 1024 for key in ("total", "available"))
        if (backend := backend_named(said.get("library", ""))) != "cpu":
            cards[said.get("id")] = card_of(
                said.get("description") or said.get("name", ""), total, free
            )
    ram = _gib(last(r'msg="system memory" total="(.*?)"', log) or "")
    return seen._replace(
        cards=tuple(cards.values()) or seen.cards,
        ram_gib=round(ram) or seen.ram_gib,
        backend=backend,
    )


def _gib(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) GiB", text)
    return float(match[1]) if match else 0


def failure_in(log: str) -> dict[str, Any] | None:
    """The device that ran out of memory, and the MiB that were asked of it."""
    if not _FAILED.search(log):
        return None
    asked, device = _ASKED.search(log), _FAILED_DEVICE.search(log)
    numbered = last(r"MiB on device (\d+)", log)
    name = device[1] if device else f"GPU{numbered}" if numbered else ""
    name = "CPU" if "system memory (" in log or name.endswith("_Host") else name
    mib = asked and (float(asked["mib"]) if asked["mib"] else int(asked["bytes"]) / 2**20)
    return {"outcome": "oom", "failed_on": name, "asked_mib": mib}


def _overrides(log: str) -> list[str]:
    """The tensors that a verbose log lists as moved, as -ot rules."""
    blocks: dict[tuple[str, str], set[int]] = {}
    for block, stem, buffer in _MOVED.findall(log):
        device = "CPU" if "CPU" in buffer or "Host" in buffer else buffer
        blocks.setdefault((stem, device), set()).add(int(block))
    rules = []
    for (stem, device), moved in blocks.items():
        is_run = len(moved) == max(moved) - min(moved) + 1
        listed = (
            block_pattern(min(moved), max(moved) + 1)
            if is_run
            else rf"blk\.({'|'.join(map(str, sorted(moved)))})"
        )
        rules.append(rf"{listed}\.{stem}\.={device}")
    return ["-ot", ",".join(rules)] if rules else []
