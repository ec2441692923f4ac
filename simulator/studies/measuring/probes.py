"""Choose the benchmarks that teach most: those that differ in which component does the work."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.registry import llama_bench
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.fitting.components import Component, component_seconds
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.search import Search
from simulator.studies.stages import load, step_of
from simulator.units import GB, Quantity

TEACHING_DEPTH = 8192
_MOST_PROBES = 8
_TOKENS: dict[Phase, int] = {"decode": 48, "prefill": 512}
_REPEATS = 2
_LOADING_GBS = 2  # a guess, which the first benchmark corrects
_PRIOR_OVER_NOISE = 6  # a factor's usual spread over a run's scatter
_LEAST_GAIN = 0.3  # in the log of the determinant; below it, a benchmark repeats the others


class Probe(NamedTuple):
    loaded: Loaded
    phase: Phase
    shares: dict[Component, float]  # of the step's time
    seconds: float  # predicted, with loading

    @property
    def words(self) -> list[str]:
        tokens = {"prefill": 0, "decode": 0, self.phase: _TOKENS[self.phase]}
        return bench_words(self.loaded, tokens["prefill"], tokens["decode"], _REPEATS)


def bench_words(loaded: Loaded, prompt: int, tokens: int, repeats: int) -> list[str]:
    job, settings = loaded.job, loaded.settings
    # Either of these would make llama-bench place the model afresh.
    stated = settings.model_fields_set - {"fit_ctx", "fit_target"}
    words = job.engine.arguments(settings.only_stating(stated))
    if job.workload.depth:
        words += ["-d", str(job.workload.depth)]
    return [*words, "-p", str(prompt), "-n", str(tokens), "-r", str(repeats), "-o", "jsonl"]


def bench_job(job: Job, depth: int) -> Job:
    engine = llama_bench(job.engine.build)
    own = replace(job.with_workload(depth=depth), engine=engine)
    # Older builds of llama-bench leave it off, unlike their servers.
    return own if own.settings.states("flash_attn") else own.stating(flash_attn="on")


def placements(job: Job) -> Iterator[Settings]:
    """Place as much on the GPUs as fits, then as little, and then an amount between."""
    layouts, most = Search(job, Goal()).layouts(), job.model.n_running_blocks
    settings = job.settings
    if not layouts.group:
        yield settings
    elif job.model.n_experts and layouts.fits(layouts.lean(most)):
        least = layouts.fewest_lean(layouts.base)
        for n in dict.fromkeys((least, most, (least + most) // 2)):
            yield layouts.lean(n, settings.stating(n_gpu_layers=ALL_LAYERS))
    else:
        layers = min(layouts.whole_layers().n_gpu_layers, most + 1)
        yield from (settings.stating(n_gpu_layers=n) for n in dict.fromkeys((layers, layers // 2)))


def fitting(job: Job, tried: Iterable[Settings]) -> list[Loaded]:
    """Keep the placements that fit with a margin and do not page."""
    placed = [load(replace(job, settings=settings)) for settings in tried]
    return [loaded for loaded in placed if Candidate(loaded, Goal()).fits]


def candidates(job: Job) -> list[Probe]:
    """List the benchmarks that fit. The likeliest everyday run is first."""
    found = []
    for depth in (0, min(TEACHING_DEPTH, job.model.training_context // 2)):
        own = bench_job(job, depth)
        for loaded in fitting(own, placements(own)):
            found += [_probe(loaded, phase) for phase in _TOKENS]
    return found


def _probe(loaded: Loaded, phase: Phase) -> Probe:
    split, step = component_seconds(loaded, phase)
    job = loaded.job
    seconds: Quantity = job.model.file_bytes / (_LOADING_GBS * GB)
    seconds += (_REPEATS + 1) * _TOKENS[phase] / step.tok_s  # with its warm-up
    seconds += _REPEATS * job.workload.depth / step_of(loaded, "prefill").tok_s
    shares = {component: float(time / step.total) for component, time in split.items()}
    return Probe(loaded, phase, shares, float(seconds))


def most_teaching(
    waiting: Sequence[Probe], done: Sequence[Probe], seconds: float, pace: float
) -> list[Probe]:
    """Choose greedily within the time. `pace` is a benchmark's real time over its predicted one."""
    components = sorted({component for probe in (*waiting, *done) for component in probe.shares})

    def knowledge(probes: Sequence[Probe]) -> float:
        rows = np.array([[probe.shares.get(c, 0) for c in components] for probe in probes])
        information = np.eye(len(components)) + _PRIOR_OVER_NOISE**2 * rows.T @ rows
        return float(np.linalg.slogdet(information)[1])

    chosen = list(waiting[:1] if not done else ())
    while len(done) + len(chosen) < _MOST_PROBES:
        known, left = [*done, *chosen], seconds - pace * sum(probe.seconds for probe in chosen)
        gains = [
            (knowledge([*known, probe]) - knowledge(known), probe)
            for probe in waiting
            if pace * probe.seconds <= left and all(probe is not other for other in known)
        ]
        useful = [(gain / probe.seconds**0.5, probe) for gain, probe in gains if gain > _LEAST_GAIN]
        if not useful:
            break
        chosen.append(max(useful, key=lambda pair: pair[0])[1])
    return chosen


def teaching_command(job: Job, shell: str) -> str:
    """Spell the ends of the same search as one command, for running by hand."""
    deep = bench_job(job, TEACHING_DEPTH)
    ends = list(placements(deep))[:2]
    layers = sorted({max(one.n_gpu_layers, 0) for one in ends})
    lean = sorted({one.overrides[-1].end_block or 0 if one.overrides else 0 for one in ends})
    words = []
    if job.machine.gpus:
        words += ["-ngl", ",".join(map(str, layers))]
    if any(lean):
        words += ["-ncmoe", ",".join(map(str, lean))]
    words += ["-fa", "1", "-d", f"0,{TEACHING_DEPTH}", "-n", "64", "-r", "2", "-o", "jsonl"]
    return llama_bench(deep.engine.build).command_with(deep, words, shell)
