"""Measure models without their weights, on short copies that are written, timed and deleted.

Two placements of one file tell a block with its experts on the GPU from one with them in RAM. Two
lengths tell the blocks from a step's fixed cost. A deep run tells attention from the rest.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from simulator.domain.progress import Item, Progress
from simulator.domain.stand_ins import cuts, stand_in
from simulator.engines.devices import group_of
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
_FIRST_PROMPT, _FIRST_TOKENS = 32, 8  # of the call that only tries the program and finds the pace
_SHARE_OF_DISK = 0.93  # for a second stand-in, so that 8 GiB allowed stays under 8 GB too
_SHARE_OF_RAM = 0.45  # of what is free; the engine may hold a repacked copy beside the file
_SHARE_FOR_LONG, _SHARE_FOR_ONE_PASS = 0.4, 0.25  # of a model's time
_SAFETY = 0.75  # of the time allowed is planned, since a run that is cut off gives nothing


def measure_stand_ins(
    session: Session,
    wholes: Sequence[Job],
    disk_bytes: float,
    scratch: PathLike | None,
    dry_run: bool,
    progress: Progress,
) -> None:
    """One file exists at a time, so each may take the whole budget."""
    shorts = [_shortest(whole, disk_bytes) for whole in wholes]
    needed = max(short.model.file_bytes for short in shorts)
    parent = scratch_parent(scratch, needed, disk_bytes)
    spare = min(disk_bytes * _SHARE_OF_DISK, room_in(parent), free_ram_bytes() * _SHARE_OF_RAM)
    # Only the first model needs a second length, since a step's fixed cost is the machine's.
    longer = _longer(wholes[0], shorts[0], spare)
    most = max([needed, *(job.model.file_bytes for job in longer)])
    labels = tuple(whole.model.label for whole in wholes)
    session.say(notes.StandInsPlanned(labels, most / GIB, str(parent), session.seconds / 60))
    if len(wholes) == 1 and not trials.ends(wholes[0]):
        session.say(notes.WholeDoesNotFit(labels[0]))
    session.warnings += [
        notes.FewerExperts(short.model.n_experts, whole.model.n_experts)
        for whole, short in zip(wholes, shorts, strict=True)
        if short.model.n_experts < whole.model.n_experts
    ]
    runners = [
        _Runner(session, whole, short, [] if number else longer, progress)
        for number, (whole, short) in enumerate(zip(wholes, shorts, strict=True))
    ]
    if dry_run:
        for runner in runners:
            runner.show_plan(parent, session.seconds_left / len(runners))
        return
    with scratch_folder(parent) as folder:
        for number, runner in enumerate(runners):
            if not session.is_over:
                runner.measure(folder, session.seconds_left / (len(runners) - number))


def _shortest(whole: Job, disk_bytes: float) -> Job:
    check_writable(whole.model)
    cpu = whole.machine.cpu
    # Beside a GPU, the CPU reads only experts, and those are drawn from gigabytes.
    cores = 0 if group_of(whole.machine, whole.settings) else cpu.cores * cpu.sockets
    try:
        cut = cuts(whole.model, disk_bytes, cores=cores)[0]
    except InputError as error:
        raise InputError(f"{error}; raise --disk-gib") from None
    short = replace(whole, model=stand_in(whole.model, cut))
    if not trials.ends(short):
        raise InputError(
            f"even a stand-in for {whole.model.label}, of {short.model.file_bytes / GIB:.1f} GiB, "
            f"does not fit on {whole.machine.label}, so neither does the model"
        )
    return short


def _longer(whole: Job, short: Job, most_bytes: float) -> list[Job]:
    """List those of twice the length or more, and if any can, those that the cards hold whole.

    Such a one may have fewer experts. So even a small card times blocks with all that they read.
    """
    for room in (min(trials.room_on_gpus(short), most_bytes), most_bytes):
        with suppress(InputError):
            found = cuts(whole.model, room, 2 * short.model.n_running_blocks)
            return [replace(whole, model=stand_in(whole.model, cut)) for cut in found]
    return []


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
        long, prompt = self._longest(seconds * _SHARE_FOR_LONG)
        if long:
            for trial in self._sized(trials.ends(self._placed(long, folder)), prompt):
                self.session.show(trial.loaded.job, trial.words)

    def measure(self, folder: Path, seconds: float) -> None:
        self.end = time.monotonic() + seconds
        try:
            with self._written(self.short, folder) as short:
                self._try_out(short)
                short = self.session.as_found(short)
                self._choose_prompt(short)
                self._run(self._short_trials(short))
            chosen, prompt = self._longest(self._seconds_left)
            if chosen and not self.session.is_over:
                with self._written(chosen, folder) as long:
                    self._run(self._sized(trials.ends(long), prompt))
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
        trial = trials.quickest(trials.ends(job)[-1], _FIRST_PROMPT, self.pace)
        trial = trial._replace(tokens=_FIRST_TOKENS)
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
        """The slowest so far counts, since the next placement may use what made it slow."""
        slowness = dict(self.pace.slowness)
        for point in measured_points(runs):
            planned = point.loaded if self.session.found_no_gpu else trial.loaded
            seen = float(step_of(planned, point.phase).tok_s) / point.tok_s
            slowness[point.phase] = max(slowness[point.phase], seen)
        self.pace = self.pace._replace(slowness=slowness)

    def _choose_prompt(self, short: Job) -> None:
        """All runs of a model take the same, so that they differ only in what is compared."""
        allowed_s = self._seconds_left * _SHARE_FOR_ONE_PASS
        prompts = (max(short.settings.ubatch, PROMPTS[0]), *PROMPTS)
        affordable = (n for n in prompts if self._least_seconds(short, n) <= allowed_s)
        can_finish = self._least_seconds(short, PROMPTS[-1]) <= self._seconds_left * _SAFETY
        self.prompt = next(affordable, PROMPTS[-1] if can_finish else 0)
        if not self.prompt:
            self.session.warnings.append(notes.PrefillNotMeasured(self.whole.model.label))
        elif self.prompt < PROMPTS[0]:
            self.session.warnings.append(notes.ShortPrompt(self.whole.model.label, self.prompt))

    def _least_seconds(self, job: Job, prompt: int) -> float:
        quickest = [trials.quickest(loaded, prompt, self.pace) for loaded in trials.ends(job)]
        return sum(trial.seconds(self.pace) for trial in quickest) if quickest else math.inf

    def _short_trials(self, job: Job) -> Iterator[Trial]:
        """Each is sized when its turn comes, by the time and the pace that there are then."""
        for_long_s = self._seconds_left * _SHARE_FOR_LONG if self.longer else 0
        for_deep_s = (self._seconds_left - for_long_s) / 2
        placed = trials.ends(job)
        if trials.needs_blocks_on_the_cpu(self.session.as_found(self.whole)):
            placed += trials.on_the_cpu(job)
        yield from self._sized(placed, self.prompt, for_long_s + for_deep_s)
        seconds = (self._seconds_left - for_long_s) * _SAFETY
        deep = trials.deepest(job, self.prompt, self.pace, seconds)
        if deep := deep or trials.deepest(job, 0, self.pace, seconds):
            yield deep
        else:
            self.session.warnings.append(notes.DepthNotMeasured(self.whole.model.label))

    def _sized(self, placed: Sequence[Loaded], prompt: int, kept_s: float = 0) -> Iterator[Trial]:
        for number, loaded in enumerate(placed):
            seconds = (self._seconds_left - kept_s) * _SAFETY / (len(placed) - number)
            once = trials.quickest(loaded, prompt, self.pace)
            yield trials.repeated(once, self.pace, seconds) or once

    def _longest(self, seconds: float) -> tuple[Job | None, int]:
        """Choose the second stand-in and its prompt. With fewer experts, prefill would mislead."""
        has_as_many = all(job.model.n_experts == self.short.model.n_experts for job in self.longer)
        for prompt in (self.prompt, 0) if has_as_many else (0,):
            for job in map(self.session.as_found, reversed(self.longer)):
                writing_s = job.model.file_bytes * self.pace.writing_s_per_byte
                if writing_s + self._least_seconds(job, prompt) <= seconds * _SAFETY:
                    return job, prompt
        return None, 0

    def _run(self, planned: Iterable[Trial]) -> None:
        for trial in planned:
            if self.session.is_over:
                return
            title = notes.NextRun(trial.seconds(self.pace), self.session.seconds_left)
            self.session.show(trial.loaded.job, trial.words, title)
            self._learn_pace(trial, self.session.run(trial.loaded.job, trial.words))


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
