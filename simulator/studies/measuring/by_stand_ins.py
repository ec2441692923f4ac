"""Measure models without their weights, on short copies that are written, timed and deleted.

Two placements of one file tell a block with its experts on the GPU from one with them in RAM. Two
lengths tell the blocks from a step's fixed cost. A deep run tells attention from the rest.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from simulator.domain.progress import Item, Progress
from simulator.domain.stand_ins import cuts, stand_in
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.errors import InputError
from simulator.readers.files import PathLike, reason
from simulator.readers.model.stand_in_file import check_writable, write_stand_in
from simulator.readers.runs.reading import Measured
from simulator.readers.scratch import free_ram_bytes, room_in, scratch_folder, scratch_parent
from simulator.studies.measuring import notes, trials
from simulator.studies.measuring.session import Session
from simulator.studies.measuring.trials import PROMPTS, Pace, Trial
from simulator.studies.stages import measured_points, step_of
from simulator.units import GB, GIB

# They differ in attention, in the size of an expert and in its type. What they share is the rig's.
USUAL_MODELS = ("qwen3-30b-a3b:Q4_K_M", "gpt-oss-20b:MXFP4", "qwen3.5-35b-a3b:IQ4_XS")
_GUESSED_PACE = Pace({"decode": 1, "prefill": 1}, 1 / (2 * GB), 1 / GB)
_FIRST_PROMPT, _FIRST_TOKENS = 32, 4  # of the call that only tries the program and finds the pace
_SHARE_OF_RAM = 0.45  # of what is free; the engine may hold a repacked copy beside the file
_SHARE_FOR_LONG = 0.5  # of a model's time
_SAFETY = 0.75  # of the time allowed is planned, since a run that is cut off gives nothing


def measure_stand_ins(
    session: Session,
    wholes: Sequence[Job],
    disk_bytes: float,
    scratch: PathLike | None,
    dry_run: bool,
    progress: Progress,
) -> None:
    """One file exists at a time, and those beyond each model's shortest keep the sum in budget."""
    lengths = [_lengths(whole, disk_bytes) for whole in wholes]
    shortest = [own[0].model.file_bytes for own in lengths]
    spare = min(disk_bytes - sum(shortest), free_ram_bytes() * _SHARE_OF_RAM)
    parent = scratch_parent(scratch, max(shortest), max(spare, *shortest))
    # Only the first model needs a second length, since a step's fixed cost is the machine's.
    longer = [job for job in lengths[0][1:] if job.model.file_bytes <= min(spare, room_in(parent))]
    most = max(shortest + [job.model.file_bytes for job in longer])
    labels = tuple(whole.model.label for whole in wholes)
    session.say(notes.StandInsPlanned(labels, most / GIB, str(parent), session.seconds / 60))
    runners = [
        _Runner(session, whole, own[0], [] if number else longer, progress)
        for number, (whole, own) in enumerate(zip(wholes, lengths, strict=True))
    ]
    if dry_run:
        for runner in runners:
            runner.show_plan(parent, session.seconds_left / len(runners))
        return
    with scratch_folder(parent) as folder:
        for number, runner in enumerate(runners):
            if not session.is_over:
                runner.measure(folder, session.seconds_left / (len(runners) - number))


def _lengths(whole: Job, disk_bytes: float) -> list[Job]:
    """Give a job for each stand-in that the budget allows, the shortest first."""
    check_writable(whole.model)
    jobs = [
        replace(whole, model=stand_in(whole.model, cut)) for cut in cuts(whole.model, disk_bytes)
    ]
    if not trials.ends(jobs[0], PROMPTS[0]):
        raise InputError(
            f"even a stand-in for {whole.model.label}, of {jobs[0].model.file_bytes / GIB:.1f} "
            f"GiB, does not fit on {whole.machine.label}, so neither does the model"
        )
    return jobs


class _Runner:
    """This measures one model, within its share of the time."""

    def __init__(
        self, session: Session, whole: Job, short: Job, longer: Sequence[Job], progress: Progress
    ):
        self.session, self.whole, self.progress = session, whole, progress
        self.short, self.longer = short, longer
        self.pace, self.prompt, self.end = _GUESSED_PACE, PROMPTS[0], 0.0

    @property
    def _seconds_left(self) -> float:
        return self.end - time.monotonic()

    def show_plan(self, folder: Path, seconds: float) -> None:
        """Say what would be run if the computer is as fast as its specifications say."""
        self.end = time.monotonic() + seconds
        short = self._placed(self.short, folder)
        self._choose_prompt(short)
        for trial in self._short_trials(short):
            self.session.show(trial.loaded.job, trial.words)
        if long := self._longest(seconds * _SHARE_FOR_LONG):
            for trial in self._sized(trials.ends(self._placed(long, folder), self.prompt), 0):
                self.session.show(trial.loaded.job, trial.words)

    def measure(self, folder: Path, seconds: float) -> None:
        self.end = time.monotonic() + seconds
        try:
            with self._written(self.short, folder) as short:
                self._try_out(short)
                short = self.session.as_found(short)
                self._choose_prompt(short)
                self._run(self._short_trials(short))
            if not self.session.is_over and (chosen := self._longest(self._seconds_left)):
                with self._written(chosen, folder) as long:
                    self._run(self._sized(trials.ends(long, self.prompt), 0))
        except _CannotGoOnError as error:
            self.session.failures.append(str(error))

    def _placed(self, job: Job, folder: Path) -> Job:
        model = job.model
        self.session.say(
            notes.StandIn(
                self.whole.model.label,
                model.n_running_blocks,
                self.whole.model.n_running_blocks,
                model.file_bytes / GIB,
            )
        )
        fewer = notes.FewerExperts(model.n_experts, self.whole.model.n_experts)
        if model.n_experts < self.whole.model.n_experts and fewer not in self.session.warnings:
            self.session.warnings.append(fewer)
        file = folder / f"{model.n_running_blocks}-blocks-{model.architecture}.gguf"
        return self.session.as_found(replace(job, model=replace(model, location=str(file))))

    @contextmanager
    def _written(self, job: Job, folder: Path) -> Iterator[Job]:
        job, start = self._placed(job, folder), time.monotonic()
        file = Path(job.model.location)
        try:
            write_stand_in(job.model, file, self._progress_in_time)
        except OSError as error:
            file.unlink(missing_ok=True)  # or a full disk would stay full
            raise _CannotGoOnError(
                f"Could not write a stand-in in {folder.parent}: {reason(error)}; name another "
                "folder with --scratch"
            ) from None
        seconds = time.monotonic() - start
        self.pace = self.pace._replace(writing_s_per_byte=seconds / job.model.file_bytes)
        try:
            yield job
        finally:
            file.unlink()

    def _progress_in_time(self, items: Sequence[Item], description: str, /) -> Iterable[Item]:
        for item in self.progress(items, description):
            if self.session.seconds_left <= 0:
                raise _CannotGoOnError("The time ran out while writing; allow more --minutes")
            yield item

    def _try_out(self, job: Job) -> None:
        """A moment's run shows whether the program loads the file, on what, and how fast."""
        trial = Trial(trials.ends(job, _FIRST_PROMPT)[-1], _FIRST_PROMPT, _FIRST_TOKENS, 1)
        words = [*trial.words, "-v"]  # Only then does it say why it cannot load a file.
        self.session.show(trial.loaded.job, words)
        start = time.monotonic()
        runs = self.session.run(trial.loaded.job, words, keeps=False)
        if not runs:
            raise _CannotGoOnError(_explained(self.session.failures.pop(), self.whole))
        self._learn_pace(trial, runs)
        working_s = trial.seconds(self.pace._replace(loading_s_per_byte=0))
        loading_s = max(time.monotonic() - start - working_s, 0)
        self.pace = self.pace._replace(loading_s_per_byte=loading_s / job.model.file_bytes)

    def _learn_pace(self, trial: Trial, runs: Sequence[Measured]) -> None:
        slowness = dict(self.pace.slowness)
        for point in measured_points(runs):
            planned = point.loaded if self.session.found_no_gpu else trial.loaded
            slowness[point.phase] = float(step_of(planned, point.phase).tok_s) / point.tok_s
        self.pace = self.pace._replace(slowness=slowness)

    def _choose_prompt(self, short: Job) -> None:
        """All runs of a model take the same, so that they differ only in what is compared."""
        for self.prompt in PROMPTS:
            if self._least_seconds(short) <= self._seconds_left / 6:
                break

    def _least_seconds(self, job: Job) -> float:
        placed = trials.ends(job, self.prompt)
        return sum(trials.quickest(loaded, self.pace).seconds(self.pace) for loaded in placed)

    def _short_trials(self, job: Job) -> Iterator[Trial]:
        """Each is sized when its turn comes, by the time and the pace that there are then."""
        kept_s = self._seconds_left * _SHARE_FOR_LONG if self.longer else 0
        placed = trials.ends(job, self.prompt)
        if trials.needs_blocks_on_the_cpu(self.session.as_found(self.whole)):
            placed += trials.on_the_cpu(job, self.prompt)
        yield from self._sized(placed, (self._seconds_left + kept_s) / 2)
        seconds = (self._seconds_left - kept_s) * _SAFETY
        if deep := trials.deepest(job, self.prompt, self.pace, seconds):
            yield deep
        else:
            self.session.warnings.append(notes.DepthNotMeasured(self.whole.model.label))

    def _sized(self, placed: Sequence[Loaded], kept_s: float) -> Iterator[Trial]:
        for number, loaded in enumerate(placed):
            seconds = (self._seconds_left - kept_s) * _SAFETY / (len(placed) - number)
            yield trials.within(loaded, self.pace, seconds) or trials.quickest(loaded, self.pace)

    def _longest(self, seconds: float) -> Job | None:
        """One that the cards hold whole is better than a longer one, if it is long enough."""
        affordable = []
        for job in map(self.session.as_found, self.longer):
            writing_s = job.model.file_bytes * self.pace.writing_s_per_byte
            placed = trials.ends(job, self.prompt)
            if not placed or writing_s + self._least_seconds(job) > seconds * _SAFETY:
                break
            is_long = job.model.n_running_blocks >= 2 * self.short.model.n_running_blocks
            affordable.append((is_long and trials.is_all_on_gpus(placed[0]), job))
        on_gpus = [job for is_on_gpus, job in affordable if is_on_gpus]
        return (on_gpus or [job for _, job in affordable] or [None])[-1]

    def _run(self, planned: Iterable[Trial]) -> None:
        for trial in planned:
            if self.session.is_over:
                return
            self.session.show(trial.loaded.job, trial.words)
            runs = self.session.run(trial.loaded.job, trial.words)
            if runs and not trials.is_all_on_gpus(trial.loaded):  # The CPU is what can be slow.
                self._learn_pace(trial, runs)


class _CannotGoOnError(Exception):
    """This ends one model's measurement. The runs that finished are kept."""


def _explained(failure: str, whole: Job) -> str:
    cause = failure.partition(": ")[2]
    if "unknown model architecture" in cause:
        return (
            f"This llama-bench does not know the architecture {whole.model.architecture}, so it "
            f"could not run {whole.model.label} either; update llama.cpp"
        )
    return f"This llama-bench could not run a stand-in for {whole.model.label}; {cause}"
