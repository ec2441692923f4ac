"""The benchmarks of one stand-in: where its tensors go, and how much work the time allows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.studies.measuring.probes import bench_job, bench_words, fitting, placements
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
        prompts = self.prompt + self.repeats * (self.prompt + 2 * job.workload.depth)
        return (
            job.model.file_bytes * pace.loading_s_per_byte
            + prompts / _tok_s(self.loaded, "prefill", pace)
            + self.repeats * self.tokens / _tok_s(self.loaded, "decode", pace)
        )


def _tok_s(loaded: Loaded, phase: Phase, pace: Pace) -> float:
    return float(step_of(loaded, phase).tok_s) / pace.slowness[phase]


def ends(job: Job, prompt: int, depth: int = 0) -> list[Loaded]:
    """Place as much on the GPUs as fits, and then all experts in RAM. A CPU alone has one."""
    own = bench_job(job, depth).with_workload(prompt=prompt)
    return fitting(own, list(placements(own))[:2])


def on_the_cpu(job: Job, prompt: int) -> list[Loaded]:
    """Whole blocks run there when a card cannot hold the model even without its experts."""
    own = bench_job(job, 0).with_workload(prompt=prompt)
    return fitting(own, [own.settings.stating(n_gpu_layers=0)])


def deepest(job: Job, prompt: int, pace: Pace, seconds: float) -> Trial | None:
    for depth in _DEPTHS:
        if depth <= job.model.training_context // 2:
            for loaded in ends(job, prompt, depth)[:1]:
                if trial := within(loaded, pace, seconds):
                    return trial
    return None


def quickest(loaded: Loaded, pace: Pace) -> Trial:
    tokens = np.clip(_ENOUGH_SECONDS * _tok_s(loaded, "decode", pace), _LEAST_TOKENS, _MOST_TOKENS)
    return Trial(loaded, loaded.job.workload.prompt, int(tokens), 1)


def within(loaded: Loaded, pace: Pace, seconds: float) -> Trial | None:
    """Repeat as often as is useful and the time allows."""
    once = quickest(loaded, pace)
    shorter_phase_s = min(
        once.prompt / _tok_s(loaded, "prefill", pace), once.tokens / _tok_s(loaded, "decode", pace)
    )
    useful = max(_ENOUGH_SECONDS / shorter_phase_s, 3)
    trials = (once._replace(repeats=repeats) for repeats in _REPEATS if repeats <= useful)
    return next((trial for trial in trials if trial.seconds(pace) <= seconds), None)


def is_all_on_gpus(loaded: Loaded) -> bool:
    settings = loaded.settings
    has_every_layer = not 0 <= settings.n_gpu_layers <= loaded.job.model.n_blocks
    return bool(loaded.schedule.layout.group) and has_every_layer and not settings.has_overrides


def needs_blocks_on_the_cpu(whole: Job) -> bool:
    own = bench_job(whole, _DEPTHS[0])
    loaded = load(replace(own, settings=next(placements(own))))
    return bool(loaded.schedule.layout.group) and (
        0 <= loaded.settings.n_gpu_layers <= whole.model.n_blocks
    )
