"""The benchmarks of one stand-in: where its tensors go, and how much work the time allows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simulator.domain.workload import Phase
from simulator.engines.devices import group_of
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.studies.measuring.probes import bench_job, bench_words, fitting, placements
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.search import Search
from simulator.studies.stages import load, step_of

PROMPTS = (512, 256, 128, 64, 32)  # 512 is a whole micro-batch, as in everyday use
_DEPTHS = (8192, 4096, 2048, 1024)
_REPEATS = (8, 4, 3, 2, 1)
_ENOUGH_SECONDS = 3  # of a phase; more would hardly steady its speed
_LEAST_TOKENS, _MOST_TOKENS = 8, 128  # in a reply, which must not build up a depth of its own


class Pace(NamedTuple):
    """This is how the computer has turned out so far, for judging what the time allows."""

    slowness: Mapping[Phase, float]  # real time over predicted time
    loading_s_per_byte: float
    writing_s_per_byte: float


class Trial(NamedTuple):
    """One call of llama-bench times both phases, so that the file is loaded once."""

    loaded: Loaded
    prompt: int
    tokens: int
    repeats: int

    @property
    def words(self) -> list[str]:
        return bench_words(self.loaded, self.prompt, self.tokens, self.repeats)

    def seconds(self, pace: Pace) -> float:
        """Each phase needs its depth filled, and older builds do that for every repeat."""
        job = self.loaded.job
        filled = job.workload.depth * (2 if self.prompt else 1)
        prompts = self.prompt + self.repeats * (self.prompt + filled)  # The first warms up.
        return (
            job.model.file_bytes * pace.loading_s_per_byte
            + prompts / _tok_s(self.loaded, "prefill", pace)
            + self.repeats * self.tokens / _tok_s(self.loaded, "decode", pace)
        )


def _tok_s(loaded: Loaded, phase: Phase, pace: Pace) -> float:
    return float(step_of(loaded, phase).tok_s) / pace.slowness[phase]


def ends(job: Job, depth: int = 0) -> list[Loaded]:
    """Place as much on the GPUs as fits, and then all experts in RAM. A CPU alone has one."""
    own = bench_job(job, depth)
    return fitting(own, list(placements(own))[:2])


def on_the_cpu(job: Job) -> list[Loaded]:
    own = bench_job(job, 0)
    return fitting(own, [own.settings.stating(n_gpu_layers=0)])


def needs_blocks_on_the_cpu(whole: Job) -> bool:
    """Tell whether the cards cannot hold the model even without its experts."""
    own = bench_job(whole, _DEPTHS[0])
    layers = next(placements(own)).n_gpu_layers
    return bool(group_of(own.machine, own.settings)) and 0 <= layers <= whole.model.n_blocks


def room_on_gpus(job: Job) -> float:
    """Count the bytes of weights that the cards can hold, beside a run's other buffers."""
    layouts = Search(bench_job(job, 0), Goal()).layouts()
    on_gpus = job.model.table.n_bytes[job.model.table.layer >= 0].sum()
    return float(layouts.room(layouts.base)[layouts.group].sum() + on_gpus) if layouts.group else 0


def deepest(job: Job, prompt: int, pace: Pace, seconds: float) -> Trial | None:
    for depth in _DEPTHS:
        if depth <= job.model.training_context // 2:
            for loaded in ends(job, depth)[:1]:
                if trial := repeated(quickest(loaded, prompt, pace), pace, seconds):
                    return trial
    return None


def quickest(loaded: Loaded, prompt: int, pace: Pace) -> Trial:
    """With no prompt, only decode is timed."""
    if prompt:
        loaded = load(loaded.job.with_workload(prompt=prompt))
    tokens = np.clip(_ENOUGH_SECONDS * _tok_s(loaded, "decode", pace), _LEAST_TOKENS, _MOST_TOKENS)
    return Trial(loaded, prompt, int(tokens), 1)


def repeated(once: Trial, pace: Pace, seconds: float) -> Trial | None:
    """Repeat it as often as is useful and the time allows, if that allows it at all."""
    shortest_s = once.tokens / _tok_s(once.loaded, "decode", pace)
    if once.prompt:
        shortest_s = min(shortest_s, once.prompt / _tok_s(once.loaded, "prefill", pace))
    useful = max(_ENOUGH_SECONDS / shortest_s, 3)
    trials = (once._replace(repeats=repeats) for repeats in _REPEATS if repeats <= useful)
    return next((trial for trial in trials if trial.seconds(pace) <= seconds), None)
