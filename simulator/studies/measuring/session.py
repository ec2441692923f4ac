"""Run benchmarks one by one within a time, and keep the calibration up to date after each."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.engines.shells import quote, shell_line, usual_shell
from simulator.errors import InputError
from simulator.readers.calibration import calibration_to_add_to
from simulator.readers.files import PathLike, has_content
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.detect import detected
from simulator.readers.machine.load import load_machine
from simulator.readers.outputs import MACHINE, write_output
from simulator.readers.runs.bench_program import run_bench
from simulator.readers.runs.formats import records_in
from simulator.readers.runs.reading import Measured, read_measured
from simulator.studies.calibrate import Calibrated, calibrated_on, write_calibration
from simulator.studies.measuring import notes
from simulator.studies.measuring.cards import check_cards
from simulator.studies.result import worded

_MOST_FAILURES = 3
_SHARE_FOR_BENCHMARKS = 0.95  # The rest is for cleaning up, the last fit and the plan.


def machine_file_beside(output: PathLike) -> Path:
    return Path(output).expanduser().with_suffix(".toml")


class Session:
    def __init__(
        self,
        program: Sequence[str],
        seconds: float,
        output: PathLike | None,
        announce: Callable[[str], None],
        replaces: bool,
    ):
        self.program, self.output, self.announce = program, output, announce
        self.seconds, self.end = seconds, time.monotonic() + seconds * _SHARE_FOR_BENCHMARKS
        self.stored, self.replaces = calibration_to_add_to(output), replaces
        self.warnings: list[Note] = []
        self.failures: list[str] = []
        self.measured: list[Measured] = []
        self.result: Calibrated | None = None
        self.shown: list[str] = []
        self.detected: tuple[Path, dict[str, Any]] | None = None
        # What the program's output showed, whatever was detected or stated.
        self.found_no_gpu = False
        self.other_backend: Machine | None = None

    @property
    def seconds_left(self) -> float:
        return self.end - time.monotonic()

    @property
    def is_over(self) -> bool:
        return self.seconds_left <= 0 or len(self.failures) >= _MOST_FAILURES

    def say(self, *said: Note) -> None:
        for note in said:
            self.announce(worded(note))

    def this_computer(self, saves: bool) -> Machine:
        """A machine file that is there already may have been edited, so it is used as it is."""
        path = machine_file_beside(self.output) if self.output else None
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

    def _command(self, job: Job, words: Sequence[str]) -> list[str]:
        return [*self.program, "-m", job.model.location, *words, *job.other_flags]

    def show(self, job: Job, words: Sequence[str], *title: Note) -> None:
        """Announce a command, unless that has been done."""
        line = shell_line(job.engine.variables(job), self._command(job, words), usual_shell(""))
        if line not in self.shown:
            self.shown.append(line)
            self.say(*title, notes.BenchmarkCommand(line))

    def run(self, job: Job, words: Sequence[str], keeps: bool = True) -> list[Measured]:
        """Run one benchmark. What it printed before a failure or Ctrl-C is kept too."""
        output, failure, was_interrupted = run_bench(
            self._command(job, words), job.engine.variables(job), self.seconds_left
        )
        try:
            runs, _ = read_measured(output + "\n", job.model, job.machine)
        except InputError:
            runs, failure = [], failure or "it printed no speed"
        if runs:
            self._follow(job, runs[0].job, output)
            machine = self.as_found(job).machine
            runs = [Measured(run, dataclasses.replace(own, machine=machine)) for run, own in runs]
        if runs and keeps:
            self._keep(runs)
        if was_interrupted:
            raise KeyboardInterrupt
        if failure:
            self.failures.append(f"{quote(words)}: {failure}")
        return runs

    def _keep(self, runs: Sequence[Measured]) -> None:
        self.measured += runs
        self.result = calibrated_on(
            self.measured, [], self.stored, replace=self.replaces, are_new=True
        )
        if self.output:
            write_calibration(self.result.calibration, self.output)

    def as_found(self, job: Job) -> Job:
        """The program's own backend decides what can be measured."""
        job = dataclasses.replace(job, machine=self.other_backend or job.machine)
        return job.stating(devices=()) if self.found_no_gpu else job

    def _follow(self, job: Job, ran: Job, output: str) -> None:
        if ran.settings.devices == ():
            if job.machine.gpus and job.settings.devices != ():
                self.warnings.append(notes.BenchFoundNoGpu())
                self.found_no_gpu = True
            return
        seen = records_in(output, "llama-bench", [])[0].machine
        check_cards(seen.cards if seen else (), job.machine)
        backend = ran.machine.backend
        if job.machine.gpus and backend not in ("cpu", self.as_found(job).machine.backend):
            self.other_backend = dataclasses.replace(job.machine, backend=backend)
            if self.detected:
                self.detected[1]["backend"] = backend
                write_output(self.detected[0], MACHINE, tomli_w.dumps(self.detected[1]))
            else:
                self.warnings.append(notes.BenchUsesBackend(backend))

    def calibrated(self) -> Calibrated:
        if self.result is None:
            raise InputError(". ".join(["no benchmark finished", *self.failures[:1]]).rstrip(". "))
        warnings = [*self.warnings, *map(notes.BenchmarkFailed, self.failures)]
        return dataclasses.replace(self.result, _warnings=warnings + self.result._warnings)
