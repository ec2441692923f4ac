"""Report a prediction."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from simulator.physics.timing.step import TERMS
from simulator.presentation.blocks import (
    Block,
    Code,
    Detail,
    Line,
    Notes,
    Table,
    code_if_short,
    figure,
    percent,
    span,
    whole,
)
from simulator.presentation.reports.assumed import assumed_briefly
from simulator.presentation.reports.headline import headline
from simulator.presentation.reports.users import waits
from simulator.studies.nearest import MeasuredRun
from simulator.studies.planning.remedy import remedy_for
from simulator.studies.prediction.memory import GpuMemory, HostMemory, Memory
from simulator.studies.prediction.record import Prediction
from simulator.studies.prediction.speed import Speed
from simulator.studies.waiting import SharedWaiting
from simulator.units import duration

_LEAST_SHARE = 0.005


def prediction_report(result: Prediction) -> Iterator[Block | Detail]:
    yield Line(headline(result), strong=True)
    yield Line(f"{result.model} on {result.machine}")
    if result.what_if:
        yield Line("No flags give this. These come nearest:")
        yield Code(result.flags)
    elif result._loaded.job.settings.hot_experts:  # Its flags are then part of the answer.
        yield Code(result.flags)
    elif result.flags:
        yield code_if_short(result.flags)
    yield from speeds(result)
    if result.verdict != "fits":
        yield from _remedy(result)
    yield from memory(result)
    yield from map(Detail, _time(result))
    yield Detail(
        lambda: Notes("Nearest measured runs", list(map(run_in_words, result.nearest_runs)))
    )
    yield from assumed_briefly(result._assumptions)


def _remedy(result: Prediction) -> Iterator[Block]:
    remedy = remedy_for(result._loaded)
    if remedy.flags:
        speed = figure(remedy.decode_tok_s)
        whom = " for each user" if result._loaded.job.workload.users else ""
        yield Line(f"These flags would fit, and decode at {speed} tok/s{whom}:", strong=True)
        yield Code(remedy.flags)
    elif remedy.advice:
        yield Line("With the best flags, as `plan` gives them:", strong=True)
        yield from map(Line, remedy.advice)


def run_in_words(run: MeasuredRun) -> str:
    doubt = " (an unhealthy or vague run)" if run.grade == "C" else ""
    flags = run.flags if len(run.flags) <= 70 else f"{run.flags[:70]}..."
    setup = f"{run.model} on {run.hardware}, {run.engine} {flags}"
    return f"{figure(run.decode_tok_s)} tok/s{doubt}: {setup} <{run.source}>"


def speeds(result: Prediction) -> Iterator[Block | Detail]:
    if isinstance(shared := result.workload, SharedWaiting):
        yield from waits(shared)
    else:
        yield Line(_conditions(result))
    if (hit_rate := result.expert_cache_hit_rate) is not None:
        yield Line(f"The hit rate of the single experts in VRAM is {hit_rate:.0%}.")
    if wait := result.workload:
        whom = "each user " if isinstance(wait, SharedWaiting) else ""
        is_evicted = isinstance(wait, SharedWaiting) and wait.evicted_turns
        later = "a later one that is cached" if is_evicted else "a later one"
        yield Line(
            f"The {wait.name} workload takes {whom}{duration(wait.total_s)}: "
            f"{duration(wait.first_turn_s)} for its first turn, and {duration(wait.turn_s)} "
            f"for {later}."
        )
        times = (wait.first_turn_s, wait.turn_s, wait.cache_miss_s, wait.total_s)
        row = [*map(figure, times), span(wait.total_low_s, wait.total_high_s)]
        columns = ["First turn", "Cached turn", "Cache miss", "Total", "80% range"]
        yield Detail(Table(f"The {wait.name} workload, in seconds", columns, [row]))
    yield Detail(_speed_table(result))


def memory(result: Prediction) -> Iterator[Block | Detail]:
    yield Table(
        "Memory in MiB",
        ["Device", "Weights", "Context", "Compute", "Overhead", "Total", "Capacity"],
        [[name, *map(whole, sizes)] for name, *sizes in _memory_rows(result.memory)],
    )
    if result.outcome != "oom":
        yield Line(_loading(result))
    host = result.memory.host
    kept = {"its prompt cache": host.prompt_cache_mib, "checkpoints": host.checkpoints_mib}
    growing = []
    for name, mib in kept.items():
        if mib:
            amount = whole(mib) if math.isfinite(mib) else "any number of"
            growing.append(f"{amount} MiB for {name}")
    if growing:
        added = " and ".join(growing)
        yield Detail(Line(f"In use, the server adds up to {added} to the host's total."))


def _loading(result: Prediction) -> str:
    drive = result._loaded.job.machine.drive.name
    text = f"Loading takes at least {duration(result.load_s)} from the drive ({drive})"
    if result.load_cached_s is None:
        return f"{text}; RAM cannot keep it cached."
    return f"{text}, or {duration(result.load_cached_s)} from the page cache."


def _conditions(result: Prediction) -> str:
    depth, full = result.decode.depth, result.decode_full
    cache = f"{depth:,} tokens in the context" if depth else "an empty context"
    prompt = result._loaded.job.workload.prompt
    return (
        f"Speeds are for {cache} and a {prompt:,}-token prompt, with 80% ranges. "
        f"At the full {full.depth:,} tokens, decode is {figure(full.tok_s)} tok/s."
    )


def _speed_table(result: Prediction) -> Table:
    def row(label: str, decode: Speed, prefill: Speed, first_token_s: float) -> list[str]:
        cells = []
        for speed in (decode, prefill):
            cells += [figure(speed.tok_s), span(speed.low, speed.high)]
        return [label, *cells, f"{figure(first_token_s)} s"]

    stated = f"at {result.decode.depth:,}" if result.decode.depth else "empty"
    full = f"full ({result.decode_full.depth:,})"
    return Table(
        "Speed in tok/s, with enough memory" if result.outcome == "oom" else "Speed in tok/s",
        ["Context", "Decode", "Decode range", "Prefill", "Prefill range", "First token"],
        [
            row(stated, result.decode, result.prefill, result.first_token_s),
            row(full, result.decode_full, result.prefill_full, result.first_token_full_s),
        ],
    )


def _memory_rows(memory: Memory) -> Iterator[tuple[Any, ...]]:
    def row(name: str, held: GpuMemory | HostMemory, overhead: float | None) -> tuple[Any, ...]:
        buffers = (held.weights_mib, held.context_mib, held.compute_mib)
        return name, *buffers, overhead, held.total_mib, held.capacity_mib

    for gpu in memory.gpus:
        name = f"{gpu.name}, remote {gpu.computer}" if gpu.computer else gpu.name
        yield row(name, gpu, gpu.overhead_mib)
    # A lazy table also counts among the host's weights, as in llama.cpp's log. Show it once.
    in_ram = replace(memory.host, weights_mib=memory.host.weights_mib - memory.host.lazy_mib)
    yield row("Host", in_ram, None)
    for number, host in enumerate(memory.remote_hosts, 1):
        if host.total_mib:
            yield row(f"Host, remote {number}", host, None)
    for tier in memory.tiers:
        if tier.total_mib:
            held = (tier.weights_mib, tier.context_mib, None, None)
            yield tier.name, *held, tier.total_mib, tier.capacity_mib
    if memory.disk_mib:
        yield "Drive", None, None, None, None, memory.disk_mib, None


def _time(result: Prediction) -> Iterator[Block]:
    decode, prefill = result.decode, result.prefill

    rows = []
    for term, words in TERMS.items():
        shares = [speed.seconds[term] / sum(speed.seconds.values()) for speed in (decode, prefill)]
        if max(shares) >= _LEAST_SHARE:
            ms = 1000 * decode.seconds[term] / decode.tokens_per_step
            rows.append([words, figure(ms), *map(percent, shares)])
    yield Table("Where the time goes", ["", "Decode ms", "Decode", "Prefill"], rows)
    in_decode = f"In decode, {decode.explanation}."
    if result.memory.gpus:
        in_decode += f" The GPU is busy for {decode.gpu_busy:.0%} of each token."
    yield Line(in_decode)
    yield Line(f"In prefill, {prefill.explanation}.")
    if decode.disk_mib_per_token:
        yield Line(f"Each token reads {figure(decode.disk_mib_per_token)} MiB from the drive.")
    if drafted := result.speculation:
        gain = f"Speculation gives {drafted.gain:.2f}x the speed"
        if drafted.gain_all_on_gpu:
            gain += f", against {drafted.gain_all_on_gpu:.2f}x if everything were in VRAM"
        yield Line(f"{gain}.")
