"""Runs from a server's log, from Ollama's timing lines, or from a reply of either's API."""

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, islice, pairwise
from typing import Any

from simulator.domain.notes import AnyNote
from simulator.readers.runs.found import Found
from simulator.readers.runs.log_setup import failure_in, setup_in
from simulator.readers.runs.log_timings import speculation, timed_runs
from simulator.readers.runs.typed_commands import SERVERS, TypedCommands

_OLLAMA = re.compile(r"(prompt )?eval (count|rate): *(\d{1,12}(?:[.,]\d+)?)")
_START = re.compile(
    r"load_model: loading model|msg=\"starting (?:llama server|runner)\"|\bollama run \w"
)
_MOST_STARTS = 200


def log_runs(log: str, origin: str, warnings: list[AnyNote]) -> list[Found]:
    """A log without timings gives its last start, without a speed."""
    first, *starts = [match.start() for match in islice(_START.finditer(log), _MOST_STARTS)] or [0]
    parts = [log[a:b] for a, b in zip([0, *starts], [*starts, len(log)], strict=True)]
    head, found = log[:200_000], list[Found]()
    lines = accumulate(log.count("\n", a, b) for a, b in pairwise([0, first, *starts]))
    typed = TypedCommands(log, SERVERS, [line + 1 for line in lines], warnings)
    for number, part in enumerate(parts):
        timings = list(timed_runs(part)) or list(_ollama_timings(part))
        if timings or (part is parts[-1] and not found):
            setup = typed.completing(setup_in(part[:5_000_000], origin, head), number)
            is_told = (setup.model and setup.model.title) or setup.record["flags"]
            untimed = [failure] if (failure := failure_in(part)) else [{}] * bool(is_told)
            found += [with_timing(setup, timing) for timing in timings or untimed]
    return found


def with_timing(setup: Found, timing: dict[str, Any]) -> Found:
    record = setup.record | timing
    if length := record.pop("drafted_tokens", None):
        # The log may not say what drafts. The model's own head is the cheapest that it can be.
        kind = "" if "--spec-type" in record["flags"] else " --spec-type draft-mtp"
        record["flags"] = f"{record['flags']}{kind} --spec-draft-n-max {length}".strip()
    return setup._replace(record=record)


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

        def count(key: str) -> int:
            value = timings.get(key)
            return value if isinstance(value, int) else 0

        tokens, cached = count("prompt_n"), count("cache_n")
        return {
            "tg": timings.get("predicted_per_second"),
            "pp": timings.get("prompt_per_second"),
            "prompt_tokens": tokens,
            "cached_tokens": cached,
            "depth": tokens + cached,
        } | speculation(*(count(key) for key in ("predicted_n", "draft_n_accepted", "draft_n")))

    def rate(prefix: str) -> float | None:
        number, nanoseconds = reply.get(f"{prefix}eval_count"), reply.get(f"{prefix}eval_duration")
        return (
            number / nanoseconds * 1e9
            if isinstance(number, int) and isinstance(nanoseconds, int) and nanoseconds
            else None
        )

    prompt = reply.get("prompt_eval_count")
    record = {
        "engine": {"name": "ollama"},
        "tg": rate(""),
        "pp": rate("prompt_"),
        "prompt_tokens": prompt,
        "depth": prompt,
    }
    return record if record["tg"] else None
