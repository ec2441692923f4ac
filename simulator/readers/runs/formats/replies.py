"""The timings in a reply from llama-server's or Ollama's HTTP API."""

from collections.abc import Mapping
from typing import Any

from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named
from simulator.readers.runs.formats.log_timings import (
    asked_for,
    ollama_timing,
    speculation,
    with_timing,
)
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found


def from_llama_server(reply: Mapping[str, Any], line: int, output: Output) -> list[Found] | None:
    timings = reply.get("timings")
    if not isinstance(timings, Mapping):
        return None
    tokens, cached = _count(timings, "prompt_n"), _count(timings, "cache_n")
    timing = {
        "tg": timings.get("predicted_per_second"),
        "pp": timings.get("prompt_per_second"),
        "prompt_tokens": tokens,
        "cached_tokens": cached,
        "depth": tokens + cached,
    }
    drafts = [_count(timings, key) for key in ("predicted_n", "draft_n_accepted", "draft_n")]
    run = _run(reply, line, output, timing | speculation(*drafts))
    if str(reply.get("model")).endswith(".gguf"):
        return [run]
    return [asked_for(run._replace(model=Named()), reply.get("model"))]  # It may be any alias.


def from_ollama(reply: Mapping[str, Any], line: int, output: Output) -> list[Found] | None:
    def rate(phase: str) -> float | None:
        tokens, nanoseconds = _count(reply, f"{phase}_count"), _count(reply, f"{phase}_duration")
        return tokens / nanoseconds * 1e9 if tokens and nanoseconds else None

    tg = rate("eval")
    if tg is None:
        return None
    timing = ollama_timing(tg, rate("prompt_eval"), _count(reply, "prompt_eval_count"))
    return [_run(reply, line, output, timing)]


def _count(fields: Mapping[str, Any], key: str) -> int:
    value = fields.get(key)
    return value if isinstance(value, int) else 0


def _run(reply: Mapping[str, Any], line: int, output: Output, timing: dict[str, Any]) -> Found:
    name = reply.get("model")
    model = Named(name=name if isinstance(name, str) else "")
    setup = Found(output.where(line), {"flags": ""}, model, Seen(), "server", line)
    return with_timing(setup, timing)
