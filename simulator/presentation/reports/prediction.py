"""The report of a prediction."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from simulator.physics.timing.step import TERMS
from simulator.presentation.blocks import (
    Block,
    Code,
    Line,
    Notes,
    Table,
    figure,
    percent,
    span,
    whole,
)
from simulator.presentation.reports.assumed import assumed
from simulator.studies.predict import GpuMemory, HostMemory, Memory, Prediction, Speed

OUTCOMES = {
    "ok": "fits",
    "spill": "spills into shared GPU memory",
    "paging": "pages from the drive",
    "oom": "does not fit",
}
_LEAST_SHARE = 0.005


def prediction_report(result: Prediction) -> Iterator[Block]:
    yield Line(f"{result.model} on {result.machine}: {OUTCOMES[result.outcome]}", strong=True)
    if result.flags:
        yield Code(result.flags)
    yield from speed_and_memory(result)
    yield from _time(result)
    yield Notes(
        "Nearest measured runs",
        [
            f"{figure(run.decode_tok_s)} "
            f"tok/s{' (an unhealthy or vague run)' * (run.grade == 'C')}: "
            f"{run.model} on {run.hardware}, {run.engine} "
            f"{run.flags[:70]}{'...' * (len(run.flags) > 70)} <{run.source}>"
            for run in result.nearest_runs
        ],
    )
    yield assumed(result.assumptions)


def speed_and_memory(result: Prediction) -> Iterator[Block]:
    def row(label: str, decode: Speed, prefill: Speed, first_token_s: float) -> list[str]:
        speeds = [
            cell for s in (decode, prefill) for cell in (figure(s.tok_s), span(s.low, s.high))
        ]
        return [label, *speeds, f"{figure(first_token_s)} s"]

    depth = result.decode.depth
    if wait := result.workload:
        times = (wait.first_turn_s, wait.turn_s, wait.cache_miss_s, wait.total_s)
        yield Table(
            f"The {wait.name} workload, in seconds",
            ["First turn", "Cached turn", "Cache miss", "Total", "80% range"],
            [[*map(figure, times), span(wait.total_low_s, wait.total_high_s)]],
        )
    yield Table(
        "Speed in tok/s" + ", if there were enough memory" * (result.outcome == "oom"),
        ["Context", "Decode", "80% range", "Prefill", "80% range", "First token"],
        [
            row(
                f"at {depth:,}" if depth else "empty",
                result.decode,
                result.prefill,
                result.first_token_s,
            ),
            row(
                f"full ({result.decode_full.depth:,})",
                result.decode_full,
                result.prefill_full,
                result.first_token_full_s,
            ),
        ],
    )
    yield Table(
        "Memory in MiB",
        ["Device", "Weights", "Context", "Compute", "Overhead", "Total", "Capacity"],
        [[name, *map(whole, sizes)] for name, *sizes in _memory_rows(result.memory)],
    )
    host = result.memory.host
    kept = {"its prompt cache": host.prompt_cache_mib, "checkpoints": host.checkpoints_mib}
    if growing := [
        f"{whole(mib) if math.isfinite(mib) else 'any number of'} MiB for {name}"
        for name, mib in kept.items()
        if mib
    ]:
        yield Line(f"In use, the server adds up to {' and '.join(growing)} to the host's total.")


def _memory_rows(memory: Memory) -> Iterator[tuple[Any, ...]]:
    def row(name: str, held: GpuMemory | HostMemory, overhead: float | None) -> tuple[Any, ...]:
        buffers = (held.weights_mib, held.context_mib, held.compute_mib)
        return name, *buffers, overhead, held.total_mib, held.capacity_mib

    for gpu in memory.gpus:
        yield row(gpu.name + f", remote {gpu.computer}" * bool(gpu.computer), gpu, gpu.overhead_mib)
    # A lazy table also counts among the host's weights, as in llama.cpp's log. Show it once.
    in_ram = replace(memory.host, weights_mib=memory.host.weights_mib - memory.host.lazy_mib)
    yield row("Host", in_ram, None)
    for number, host in enumerate(memory.remote_hosts, 1):
        if host.total_mib:
            yield row(f"Host, remote {number}", host, None)
    if memory.disk_mib:
        yield "Drive", None, None, None, None, memory.disk_mib, None


def _time(result: Prediction) -> Iterator[Block]:
    decode, prefill = result.decode, result.prefill

    def share(speed: Speed, term: str) -> float:
        return speed.seconds[term] / sum(speed.seconds.values())

    yield Table(
        "Where the time goes",
        ["", "Decode ms", "Decode", "Prefill"],
        [
            [
                words,
                figure(1000 * decode.seconds[term] / decode.tokens_per_step),
                percent(share(decode, term)),
                percent(share(prefill, term)),
            ]
            for term, words in TERMS.items()
            if max(share(decode, term), share(prefill, term)) >= _LEAST_SHARE
        ],
    )
    busy = f" The GPU is busy for {decode.gpu_busy:.0%} of each token." * bool(result.memory.gpus)
    yield Line(f"In decode, {decode.explanation}.{busy}")
    yield Line(f"In prefill, {prefill.explanation}.")
    if decode.disk_mib_per_token:
        yield Line(f"Each token reads {figure(decode.disk_mib_per_token)} MiB from the drive.")
    if result.expert_cache_hit_rate is not None:
        yield Line(
            f"The expert cache serves {result.expert_cache_hit_rate:.0%} of the experts that "
            "a token uses."
        )
    if drafted := result.speculation:
        resident = (
            f", against {drafted.gain_all_on_gpu:.2f}x if everything were in VRAM"
            if drafted.gain_all_on_gpu
            else ""
        )
        yield Line(f"Speculation gives {drafted.gain:.2f}x the speed{resident}.")
