"""The summary of `vllm bench serve`, as it is printed or saved. It can time any engine's server.

The meaning of its figures is from vllm/benchmarks/serve.py, in vLLM 0.36.0.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from simulator.readers.runs.formats.log_timings import (
    asked_for,
    request_timing,
    speculation,
    with_timing,
)
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found
from simulator.readers.runs.notes import SequencesEstimated

# Each printed label, with its name in the saved JSON.
_LABELS = {
    "successful requests": "completed",
    "maximum request concurrency": "max_concurrency",
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "mean ttft (ms)": "mean_ttft_ms",
    "mean tpot (ms)": "mean_tpot_ms",
    "draft tokens": "spec_decode_draft_tokens",
    "accepted tokens": "spec_decode_accepted_tokens",
}
_FIGURE = re.compile(
    rf"({'|'.join(map(re.escape, _LABELS))}):[ \t]*(\d{{1,12}}(?:\.\d+)?)\s*$", re.IGNORECASE
)


def from_text(output: Output) -> list[Found]:
    if "Successful requests" not in output.text:
        return []
    summaries: list[tuple[int, dict[str, float]]] = []
    for number, line in enumerate(output.lines, 1):
        if figure := _FIGURE.search(line):
            name = _LABELS[figure[1].lower()]
            if name == "completed":
                summaries.append((number, {}))
            if summaries:
                summaries[-1][1][name] = float(figure[2])
    return [run for line, figures in summaries for run in _runs(figures, None, line, output)]


def from_json(saved: Mapping[str, Any], line: int, output: Output) -> list[Found] | None:
    if "completed" not in saved or "total_input_tokens" not in saved:
        return None
    figures = {
        name: saved[name]
        for name in _LABELS.values()
        if isinstance(saved.get(name), int | float) and 0 < saved[name] < 1e12
    }
    return _runs(figures, saved.get("model_id"), line, output)


def _runs(figures: dict[str, float], model: Any, line: int, output: Output) -> list[Found]:
    """TPOT is one request's time for each token after its first. The throughputs are no use."""
    requests, tpot_ms = figures.get("completed"), figures.get("mean_tpot_ms")
    if not requests or not tpot_ms:
        output.leave_out(line, "no TPOT" if requests else "no speed")
        return []
    prompt = figures.get("total_input_tokens", 0) / requests
    tokens = figures.get("total_output_tokens", 0)
    most = math.ceil(min(figures.get("max_concurrency") or requests, requests))
    sequences = _sequences(most, tokens * tpot_ms / 1000, figures.get("duration"))
    timing = request_timing(sequences * 1000 / tpot_ms, prompt, tokens / requests)
    timing["parallel"] = sequences
    if most > 1:  # The time to a first token then includes waiting, so it gives no prefill speed.
        output.warnings.append(SequencesEstimated(sequences))
    elif prompt >= 1 and (ttft_ms := figures.get("mean_ttft_ms")):
        timing |= {"pp": prompt * 1000 / ttft_ms, "prompt_tokens": round(prompt)}
    drafts = [int(figures.get(f"spec_decode_{kind}_tokens", 0)) for kind in ("accepted", "draft")]
    setup = asked_for(output.setup, model)._replace(where=output.where(line), line=line)
    return [with_timing(setup, timing | speculation(int(tokens), *drafts))]


def _sequences(most: int, decoding_s: float, duration_s: float | None) -> int:
    """A server with few slots queues the other requests, and then fewer decode on average."""
    mean = decoding_s / duration_s if duration_s else most
    return most if mean > most / 2 else max(math.ceil(mean), 1)
