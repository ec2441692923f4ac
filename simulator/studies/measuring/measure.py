"""Run a few benchmarks on this computer, and calibrate on them."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.domain.validation import Positive, Validated
from simulator.engines.job import Job
from simulator.engines.shells import quote, shell_line, usual_shell
from simulator.errors import InputError
from simulator.readers.calibration import Calibration, calibration_to_add_to
from simulator.readers.files import PathLike, has_content
from simulator.readers.jobs import Flags, make_job
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.detect import detected
from simulator.readers.machine.load import load_machine
from simulator.readers.outputs import (
    MACHINE,
    SHARED_RUNS,
    check_distinct,
    check_output,
    write_output,
)
from simulator.readers.runs.bench_program import find_bench, run_bench
from simulator.readers.runs.formats import records_in
from simulator.readers.runs.reading import Measured, read_measured
from simulator.studies.calibrate import Calibrated, calibrated_on, write_calibration
from simulator.studies.measuring import notes
from simulator.studies.measuring.cards import check_cards
from simulator.studies.measuring.probes import Probe, candidates, most_teaching
from simulator.studies.result import worded

_MOST_RUNS, _MOST_FAILURES = 10, 3


class _Budget(Validated):
    minutes: Annotated[Positive, Field(le=24 * 60)]


def measure(
    model: PathLike,
    machine: Machine | None = None,
    flags: Flags = "",
    *,
    llama_bench: PathLike | None = None,
    minutes: float = 5,
    output: PathLike | None = None,
    share: PathLike | None = None,
    replace: bool = False,
    dry_run: bool = False,
    announce: Callable[[str], None] = lambda line: None,
    progress: Progress = silently,
) -> Calibrated:
    """Run your llama-bench on the placements that teach most, and calibrate on the results.

    Args:
        model: The path of a GGUF file.
        machine: This computer. By default it is detected, and written beside `output` as TOML.
        flags: The engine's own for every run, such as "-t 8".
        llama_bench: That program or `llama`, or its folder. By default it is looked for on
            the PATH.
        minutes: The time for all benchmarks together.
        output: The calibration to write, after every benchmark. Its earlier runs are kept.
        share: A file to add the runs to as records, with no path or user's name.
        replace: Drop this machine's earlier runs from both files.
        dry_run: Only announce what would be run.
        announce: Is given each line that says what will be run.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        `Calibrated`, also after a failed benchmark or Ctrl-C, if any benchmark finished.
    """
    seconds, program = 60 * _Budget.parse({"minutes": minutes}).minutes, find_bench(llama_bench)
    file = Path(model).expanduser().absolute()
    if not file.is_file():
        raise InputError(f"no such file: {model}. Measuring needs a GGUF file on this computer")
    check_distinct([output, share])
    if share:
        check_output(share, SHARED_RUNS)
    session = _Session(program, output, announce, replace)
    machine = machine or session.this_computer(saves=not dry_run)
    job = make_job(file, machine, flags, engine="llama-bench")
    if job.settings.states("n_gpu_layers", "overrides", "rpc", "fit_target", "fit_ctx"):
        raise InputError("measure chooses the placements, on this computer alone; leave those out")
    if not session.choose(job, seconds):
        raise InputError(
            f"{job.model.label} does not fit on {machine.label} without paging or spilling; "
            "measure with a smaller model"
        )
    if dry_run:
        return Calibrated(Calibration(rigs={}), [], session.warnings)
    result = session.run(job, seconds, progress)
    if share:
        result.share(share, replace)
    return result


class _Session:
    def __init__(
        self,
        program: Sequence[str],
        output: PathLike | None,
        announce: Callable[[str], None],
        replaces: bool,
    ):
        self.program, self.output, self.announce = program, output, announce
        self.stored, self.replaces = calibration_to_add_to(output), replaces
        self.warnings: list[Note] = []
        self.waiting: list[Probe] = []
        self.done: list[Probe] = []
        self.failures: list[str] = []
        self.measured: list[Measured] = []
        self.result: Calibrated | None = None
        self.pace = 1.0  # the last benchmark's real time over its predicted one
        self.shown: list[str] = []
        self.detected: tuple[Path, dict[str, Any]] | None = None

    def this_computer(self, saves: bool) -> Machine:
        """A machine file that is there already may have been edited, so it is used as it is."""
        path = Path(self.output).expanduser().with_suffix(".toml") if self.output else None
        if path and path == Path(self.output or "").expanduser():
            raise InputError(f"the calibration is JSON, and {path} would be the machine's file")
        if path and has_content(path):
            self.say(notes.MachineFileUsed(str(path)))
            return load_machine(path)
        described, missing = detected(measure=saves)
        self.warnings += missing
        if not path or not saves:
            return assemble(MachineDescription.parse(described))
        write_output(path, MACHINE, tomli_w.dumps(described))
        self.say(notes.MachineFileWritten(str(path)))
        self.detected = path, described
        return load_machine(path)

    def command(self, probe: Probe) -> list[str]:
        job = probe.loaded.job
        return [*self.program, "-m", job.model.location, *probe.words, *job.other_flags]

    def choose(self, job: Job, seconds: float) -> list[Probe]:
        self.waiting = candidates(job)
        chosen = most_teaching(self.waiting, [], seconds, 1) if self.waiting else []
        self.show(chosen, notes.BenchmarksPlanned())
        return chosen

    def show(self, probes: Sequence[Probe], title: Note) -> None:
        lines = []
        for probe in probes:
            job = probe.loaded.job
            line = shell_line(job.engine.variables(job), self.command(probe), usual_shell(""))
            if line not in self.shown:
                self.shown.append(line)
                lines.append(notes.BenchmarkCommand(line))
        if lines:
            self.say(title, *lines)

    def say(self, *said: Note) -> None:
        for note in said:
            self.announce(worded(note))

    def run(self, job: Job, seconds: float, progress: Progress) -> Calibrated:
        end = time.monotonic() + seconds
        try:
            for _ in progress(range(_MOST_RUNS), "Measuring"):
                left = end - time.monotonic()
                chosen = most_teaching(self.waiting, self.done, left, self.pace)
                if not chosen or left <= 0 or len(self.failures) == _MOST_FAILURES:
                    break
                job = self._benchmark(job, chosen[0], left)
        except KeyboardInterrupt:
            if self.result is None:
                raise
            self.warnings.append(notes.Interrupted())
        if self.result is None:
            raise InputError(". ".join(["no benchmark finished", *self.failures[:1]]).rstrip(". "))
        warnings = [*self.warnings, *map(notes.BenchmarkFailed, self.failures)]
        return dataclasses.replace(self.result, _warnings=warnings + self.result._warnings)

    def _benchmark(self, job: Job, probe: Probe, seconds: float) -> Job:
        """Run and store one benchmark. The job comes back with what that showed of the program."""
        self.show([probe], notes.BenchmarkAdded())
        self.waiting = [other for other in self.waiting if other is not probe]
        start = time.monotonic()
        output, failure, was_interrupted = run_bench(
            self.command(probe), job.engine.variables(job), seconds
        )
        try:
            runs, _ = read_measured(output + "\n", job.model, job.machine)
        except InputError:
            self.failures.append(f"{quote(probe.words)}: {failure or 'it printed no speed'}")
        else:
            if runs[0].job.settings.devices != ():
                seen = records_in(output, "llama-bench", [])[0].machine
                check_cards(seen.cards if seen else (), job.machine)
            job = self._following(job, runs[0].job)
            for run, own in runs:
                self.measured.append(Measured(run, dataclasses.replace(own, machine=job.machine)))
            self._save()
            self.pace = (time.monotonic() - start) / probe.seconds
            self.done.append(probe)
        if was_interrupted:
            raise KeyboardInterrupt
        return job

    def _save(self) -> None:
        self.result = calibrated_on(
            self.measured, [], self.stored, replace=self.replaces, are_new=True
        )
        if self.output:
            write_calibration(self.result.calibration, self.output)

    def _following(self, job: Job, ran: Job) -> Job:
        """The program's own backend decides what can be measured, whatever was detected."""
        if ran.settings.devices == () and job.machine.gpus and job.settings.devices != ():
            self.warnings.append(notes.BenchFoundNoGpu())
            job = job.stating(devices=())
            self.waiting = candidates(job)[1:]
        elif ran.machine.backend not in ("cpu", job.machine.backend) and job.machine.gpus:
            backend = ran.machine.backend
            machine = dataclasses.replace(job.machine, backend=backend)
            job = dataclasses.replace(job, machine=machine)
            if self.detected:
                self.detected[1]["backend"] = backend
                write_output(self.detected[0], MACHINE, tomli_w.dumps(self.detected[1]))
            else:
                self.warnings.append(notes.BenchUsesBackend(backend))
        return job
