"""LM Studio's statistics: the line below a reply, those of `lms chat --stats`, and its API's.

They give no prefill speed, since they do not say how much of the prompt was cached.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from simulator.readers.machine.completion import Seen
from simulator.readers.runs.formats.log_timings import (
    NUMBER,
    Timing,
    asked_for,
    matches_by_line,
    number,
    request_timing,
    with_timing,
)
from simulator.readers.runs.formats.named_hardware import backend_named
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found

_ENGINE = {"engine": {"name": "lmstudio"}}
_BELOW_A_REPLY = re.compile(
    rf"(?<![\d.,])(?P<tg>{NUMBER}) ?tok/sec\W{{1,12}}"
    r"(?:(?P<tokens>\d[\d,.]{0,9}) tokens|[\d.,]{1,9} ?s to first token)"
)
_OF_LMS = re.compile(
    rf"Tokens/Second: *(?P<tg>{NUMBER})(?:\s+Time to First Token: \S+)?"
    r"(?:\s+Prompt Tokens: (?P<prompt>\d{1,9}))?(?:\s+Predicted Tokens: (?P<tokens>\d{1,9}))?"
)
# The names in its two REST APIs and in its SDK.
_SPEED = ("tokens_per_second", "tokensPerSecond")
_PROMPT = ("prompt_tokens", "input_tokens", "promptTokensCount")
_TOKENS = ("completion_tokens", "total_output_tokens", "predictedTokensCount")


def timings(text: str) -> Iterator[Timing]:
    for sign, pattern in (("tok/sec", _BELOW_A_REPLY), ("Tokens/Second", _OF_LMS)):
        for line, match in matches_by_line(pattern, text) if sign in text else ():
            said = match.groupdict("0")
            prompt, tokens = int(said.get("prompt", 0)), int(re.sub(r"\D", "", said["tokens"]))
            yield line, _ENGINE | request_timing(number(said["tg"]) or None, prompt, tokens)


def from_json(reply: Mapping[str, Any], line: int, output: Output) -> list[Found] | None:
    stats, about = _part(reply, "stats") or reply, _part(reply, "model_info")
    figures = {**_part(reply, "usage"), **stats}
    tg = _figure(figures, _SPEED)
    has_first_token = any(name.lower().replace("_", "").startswith("timetofirst") for name in stats)
    if not has_first_token or stats.keys().isdisjoint(_SPEED):
        return None
    if not tg:
        output.leave_out(line, "no speed")
        return []
    runtime = str(_part(reply, "runtime").get("name", ""))
    is_mlx = "mlx" in runtime or about.get("format") in ("mlx", "safetensors")
    machine = Seen(backend=backend_named(runtime))
    setup = Found(output.where(line), {"flags": ""}, None, machine, "server", line)
    setup = asked_for(setup, reply.get("model") or reply.get("model_instance_id") or "")
    if setup.model and isinstance(quant := about.get("quant"), str):
        setup = setup._replace(model=setup.model._replace(quant=quant), is_model_hinted=False)
    timing = _ENGINE | request_timing(tg, _figure(figures, _PROMPT), _figure(figures, _TOKENS))
    if is_mlx:
        return [with_timing(setup, timing | {"engine": {"name": "mlx"}})]
    if context := _figure(about, ("context_length",)):
        timing["flags"] = f"--context-length {context:.0f}"
    return [with_timing(setup._replace(hides_placement=True), timing)]


def _part(reply: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    part = reply.get(name)
    return part if isinstance(part, Mapping) else {}


def _figure(fields: Mapping[str, Any], names: tuple[str, ...]) -> float:
    values = (fields.get(name) for name in names)
    return next((v for v in values if isinstance(v, int | float) and 0 < v < 1e12), 0)
