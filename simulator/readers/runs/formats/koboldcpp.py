"""KoboldCpp's line after each request, and the results of its --benchmark, printed or saved.

The meaning of its figures is from gpttype_adapter.cpp and koboldcpp.py.
"""

import re
from collections.abc import Iterator

from simulator.readers.machine.completion import Seen
from simulator.readers.model.labels import label_in
from simulator.readers.model.named import Named
from simulator.readers.runs.formats.log_timings import (
    NUMBER,
    Timing,
    matches_by_line,
    number,
    request_timing,
    with_timing,
)
from simulator.readers.runs.formats.named_hardware import backend_named
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found

_ENGINE = {"engine": {"name": "koboldcpp"}}
_PHASE = rf": ?(?:[\d/]+ in )?({NUMBER})s\s\((?:[\d.,]+ms/T = )?({NUMBER}|inf) ?T/s\)"
_REQUEST = re.compile(
    rf"CtxLimit: ?(\d{{1,9}})/(\d{{1,9}}),(?: Amt: ?(\d{{1,9}}))?[^P]{{0,60}}"
    rf"Process(?:ed)?{_PHASE},\s+Generated?{_PHASE}"
)
# Its CSV does not quote the last cell, which holds commas.
_SAVED = re.compile(
    r"^[^,\n]{1,40},(?P<backend>koboldcpp[\w.]*),(?P<layers>-?\d{1,4}),(?P<model>[^,\n]*),"
    r"(?P<ctx>\d{1,9}),(?P<tokens>\d{1,9}),[\d.]+,(?P<pp>\d+\.?\d*),[\d.]+,(?P<tg>\d+\.?\d*),"
    r"(?P<flags>.*)",
    re.MULTILINE,
)
_PRINTED = re.compile(
    r"(?:^Flags: (?P<flags>.*)\s+Timestamp: .*\s+)?^Backend: (?P<backend>.*)\s+"
    r"Layers: (?P<layers>-?\d{1,4})\s+Model: (?P<model>.*)\s+MaxCtx: (?P<ctx>\d{1,9})\s+"
    r"GenAmount: (?P<tokens>\d{1,9})[-\s]+ProcessingTime: .*\s+"
    r"ProcessingSpeed: (?P<pp>\d+\.?\d*)T/s\s+GenerationTime: .*\s+"
    r"GenerationSpeed: (?P<tg>\d+\.?\d*)T/s",
    re.MULTILINE,
)
_FLAGS = {
    "--threads": r"\bThreads=(\d+)",
    "--blasbatchsize": r"BatchSize=(\d+)",
    "--quantkv": r"KvCache=(\w+)",
}


def timings(log: str) -> Iterator[Timing]:
    """`CtxLimit` starts with the tokens held at the end. Only those not cached are processed."""
    for line, match in matches_by_line(_REQUEST, log):
        held, limit, amount, prompt_s, pp, reply_s, tg = map(number, match.groups("0"))
        tokens = amount or round(min(reply_s * tg, held))
        before = max(held - tokens, 0)
        timing = _ENGINE | request_timing(tg if tokens > 1 and reply_s else None, before, tokens)
        processed = round(min(prompt_s * pp, before)) if prompt_s else 0
        if processed > 1:
            timing |= {"pp": pp, "prompt_tokens": processed, "cached_tokens": before - processed}
        # The limit is that of the request, which may ask for less than the server has.
        yield line, timing | {"guessed": f"--contextsize {limit:.0f}"}


def cut_off_lines(log: str) -> list[int]:
    starts = matches_by_line(re.compile("CtxLimit:"), log)
    return [line + 1 for line, start in starts if not _REQUEST.match(log, start.start())]


def from_benchmarks(output: Output) -> list[Found]:
    """The console has a request's line for each benchmark too, which is then read instead."""
    if "GenAmount" not in output.text or "CtxLimit:" in output.text:
        return []
    found = []
    for pattern in (_SAVED, _PRINTED):
        for lines_before, match in matches_by_line(pattern, output.text):
            said, line = match.groupdict(""), lines_before + 1
            prompt = max(int(said["ctx"]) - int(said["tokens"]), 0)
            timing = _ENGINE | request_timing(
                float(said["tg"]) or None, prompt, int(said["tokens"])
            )
            timing |= {"pp": float(said["pp"]) or None, "prompt_tokens": prompt}
            model = Named(name=said["model"], quant=label_in(said["model"]) or "")
            machine = Seen(backend=backend_named(said["backend"]))
            setup = Found(
                output.where(line), {"flags": _flags(said)}, model, machine, "server", line
            )
            found.append(with_timing(setup._replace(hides_placement=True, may_hide_n=True), timing))
    return found


def _flags(said: dict[str, str]) -> str:
    flags = [f"--contextsize {said['ctx']}"]
    if int(said["layers"]) >= 0:
        flags.append(f"--gpulayers {said['layers']}")
    for flag, pattern in _FLAGS.items():
        if shown := re.search(pattern, said["flags"]):
            flags.append(f"{flag} {shown[1]}")
    if "FlashAttention=True" in said["flags"]:
        flags.append("--flashattention")
    return " ".join(flags)
