"""Measure with the real weights of a local file."""

import time

from simulator.domain.progress import Progress
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.studies.measuring import notes
from simulator.studies.measuring.probes import Probe, candidates, most_teaching
from simulator.studies.measuring.session import Session

_MOST_RUNS = 10


def measure_file(session: Session, job: Job, dry_run: bool, progress: Progress) -> None:
    waiting = candidates(job)
    if not waiting:
        raise InputError(
            f"{job.model.label} does not fit on {job.machine.label} without paging or spilling; "
            "measure with a smaller model"
        )
    session.say(notes.BenchmarksPlanned())
    for probe in most_teaching(waiting, [], session.seconds_left, 1):
        session.show(probe.loaded.job, probe.words)
    if dry_run:
        return
    done: list[Probe] = []
    pace = 1.0  # the last benchmark's real time over its predicted one
    for _ in progress(range(_MOST_RUNS), "Measuring"):
        chosen = most_teaching(waiting, done, session.seconds_left, pace)
        if not chosen or session.is_over:
            break
        probe, start, had_gpu = chosen[0], time.monotonic(), not session.found_no_gpu
        waiting = [other for other in waiting if other is not probe]
        session.show(probe.loaded.job, probe.words, notes.BenchmarkAdded())
        if session.run(probe.loaded.job, probe.words):
            pace = (time.monotonic() - start) / probe.seconds
            done.append(probe)
        if had_gpu and session.found_no_gpu:
            waiting = candidates(session.as_found(job))[1:]
