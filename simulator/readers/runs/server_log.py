"""Run records from a server's log, or from Ollama's timing lines."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from simulator.engines.patterns import block_pattern
from simulator.readers.runs.named_hardware import backend_named, cards_named

_NUMBER = r"(\d+(?:[.,]\d+)?)"
_TIMING = re.compile(rf"(prompt )?eval time *= *{_NUMBER} ms */ *(\d+) (?:tokens|runs)")
_OLLAMA = re.compile(rf"(prompt )?eval (count|rate): *{_NUMBER}")
_MOVED = re.compile(r"tensor blk\.(\d{1,4})\.(\w+)\.\w+ .{0,60}overridden to (\w+)")
_SETTINGS = {
    "-ngl": r"offloaded (\d+)/\d+ layers",
    "-c": r"\bn_ctx +=\s*(\d+)",
    "-b": r"\bn_batch += (\d+)",
    "-ub": r"\bn_ubatch += (\d+)",
    "-np": r"\bn_seq_max += (\d+)",
    "-t": r"\bn_threads = (\d+)",
    "-fa": r"\bflash_attn += (\w+)",
    "-ctk": r"\bK \((\w+)\):",
    "-ctv": r"\bV \((\w+)\):",
}
_SWITCHES = {"-kvu": r"kv_unified += true", "--no-mmap": r"\(mmap = false"}


def log_records(log: str) -> list[dict[str, Any]]:
    timings = list(_server_timings(log)) or list(_ollama_timings(log))
    setup = _setup(log) if timings else {}
    return [setup | timing for timing in timings]


def _last(pattern: str, log: str) -> str | None:
    found = re.findall(pattern, log)
    return found[-1] if found else None


def _server_timings(log: str) -> Iterator[dict[str, Any]]:
    """A reply's depth is what its sequence held at its end, less half the reply; or its prompt."""
    record: dict[str, Any] = {}
    matches = list(_TIMING.finditer(log))
    for match, following in zip(matches, [*matches[1:], None], strict=False):
        milliseconds, tokens = float(match[2].replace(",", ".")), int(match[3])
        if match[1]:
            if record:
                yield record
            record = (
                {"pp": tokens / milliseconds * 1000, "prompt_tokens": tokens}
                if tokens > 1 and milliseconds
                else {}
            )
        elif tokens > 1 and milliseconds:
            after = log[match.end() : following.start() if following else None]
            held = re.search(r"stop processing: n_(?:tokens|past) = (\d+)", after)
            end = int(held[1]) if held else record.get("prompt_tokens", 0) + tokens
            yield record | {"tg": tokens / milliseconds * 1000, "depth": max(end - tokens // 2, 0)}
            record = {}
    if record:
        yield record


def _ollama_timings(log: str) -> Iterator[dict[str, Any]]:
    seen: dict[str, float] = {}
    for prompt, what, value in _OLLAMA.findall(log):
        seen[f"{prompt}{what}"] = float(value.replace(",", "."))
        if "rate" in seen:
            tokens = int(seen.get("prompt count", 0))
            yield {
                "engine": {"name": "ollama"},
                "tg": seen["rate"],
                "pp": seen.get("prompt rate") or None,
                "prompt_tokens": tokens,
                "depth": tokens,
            }
            seen = {}


def api_record(reply: Mapping[str, Any]) -> dict[str, Any] | None:
    """The timings in a reply from llama-server's or Ollama's HTTP API."""
    timings = reply.get("timings")
    if isinstance(timings, Mapping):
        tokens = timings.get("prompt_n")
        return {
            "tg": timings.get("predicted_per_second"),
            "pp": timings.get("prompt_per_second"),
            "prompt_tokens": tokens,
            "depth": tokens,
        }

    def rate(prefix: str) -> float | None:
        count, nanoseconds = reply.get(f"{prefix}eval_count"), reply.get(f"{prefix}eval_duration")
        return (
            count / nanoseconds * 1e9
            if isinstance(count, int) and isinstance(nanoseconds, int) and nanoseconds
            else None
        )

    tokens = reply.get("prompt_eval_count")
    record = {
        "engine": {"name": "ollama"},
        "tg": rate(""),
        "pp": rate("prompt_"),
        "prompt_tokens": tokens,
        "depth": tokens,
    }
    return record if record["tg"] else None


def _setup(log: str) -> dict[str, Any]:
    words = [
        w
        for flag, pattern in _SETTINGS.items()
        if (value := _last(pattern, log))
        for w in (flag, value)
    ]
    words += [flag for flag, pattern in _SWITCHES.items() if re.search(pattern, log)]
    if "-ctk" in words and "-ctv" in words and words[words.index("-ctv") + 1] == "none":
        words[words.index("-ctv") + 1] = words[words.index("-ctk") + 1]
    build = _last(r"\bbuild(?:_info)?\s*[:=] *b?(\d{4,6})\b", log)
    device = _last(
        r"(\w+?)\d* +(?:model|compute) buffer size", re.sub(r"\w*(CPU|Host)\w*", "-", log)
    )
    path = (
        _last(r"tensors from (.{1,1000}?) \(version", log)
        or _last(r"loading model '(.{1,1000}?)'", log)
        or ""
    )
    is_windows = re.search(r"MSVC|windows-msvc|\.dll\b|\b[A-Z]:\\", log)
    on_gpus = re.findall(
        r"(?:CUDA|ROCm|Vulkan|SYCL|MTL|Metal)\d*(?:_Mapped)? model buffer size = *([\d.]+)", log
    )
    return {
        "flags": shlex.join(words + _overrides(log)),
        "engine": {
            "build": build and f"b{build}",
            "backend": backend_named(device or _last(r"using device (\w+)", log) or ""),
        },
        "model": {
            "path": path,
            "name": _last(r"general\.name += (.+)", log),
            "file_gib": _last(r"file size += ([\d.]+) GiB", log),
        },
        "hardware": {"gpus": cards_named(log), "os": "windows" if is_windows else None},
        "reprocesses_prompt": "full prompt re-processing" in log,
        "gpu_weights_mib": sum(map(float, on_gpus)) if on_gpus and not _MOVED.search(log) else None,
    }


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
