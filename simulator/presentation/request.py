"""Make a machine and a job of what a front end collects from its user."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.quantities import count
from simulator.engines.job import Job
from simulator.engines.parser import ParsedFlags
from simulator.engines.registry import find_engine
from simulator.engines.rivals import engine_for
from simulator.errors import InputError
from simulator.readers.command_models import model_named
from simulator.readers.jobs import Options, job_with_options, model_for, read_flags
from simulator.readers.machine import catalogue
from simulator.readers.machine.load import load_machine, machine
from simulator.readers.pasted.command import CommandText, read_command, read_text
from simulator.readers.pasted.notes import LoadedWithOthers
from simulator.studies.neighbours import Neighbours
from simulator.studies.sweeping.axes import AXES

_BENCH_AXES = {
    "-ngl": "n_gpu_layers", "-ncmoe": "n_cpu_moe", "-ub": "ubatch", "-b": "batch", "-t": "threads",
    "-d": "depth", "-p": "prompt", "-fa": "flash_attn", "-ctk": "cache_type_k",
    "-ctv": "cache_type_v", "-lm": "load_mode", "-ts": "tensor_split", "-sm": "split_mode",
}  # fmt: skip


class MachineRequest(NamedTuple):
    """A machine is a file, changed by any parts that are given beside it, or the parts alone."""

    parts: Mapping[str, Any]  # the keywords of `machine`, figures included
    file: str | None = None  # or the name of a unified-memory machine

    def machine_if_any(self) -> Machine | None:
        parts = dict(self.parts)
        if self.file and not Path(self.file).exists() and catalogue.index("unified").get(self.file):
            parts["unified"] = self.file
        elif self.file:
            return load_machine(self.file, **parts)
        return machine(**parts) if parts.keys() & {"gpu", "cpu", "ram", "unified"} else None

    def machine(self) -> Machine:
        found = self.machine_if_any()
        if found is None:
            raise InputError(
                "describe the machine with --gpu, --cpu and --ram, "
                "or give --machine FILE (`moesim detect` writes one)"
            )
        return found


class Request(NamedTuple):
    """A pasted command may name the model and the engine; `flags` come after its own."""

    model: str | Model | None
    hardware: MachineRequest | Machine
    options: Options
    flags: Sequence[str] = ()
    command: str | CommandText | None = None
    file_gib: float | None = None
    entry: str | None = None

    def job(self) -> Job:
        return self._among_others(takes_lists=False)[0]

    def text(self) -> CommandText:
        if self.command is None:
            raise InputError("--entry goes with --command or --command-file")
        return read_text(self.command) if isinstance(self.command, str) else self.command

    def each_alone(self) -> dict[str, Callable[[], Job]]:
        """Give a way to read each entry's job, as if it had the machine to itself."""
        whole = self._replace(command=self.text())
        return {one.name: whole._replace(entry=one.name)._alone for one in whole.text().entries}

    def job_and_axes(self) -> tuple[Job, dict[str, list[Any]]]:
        """Also give the axes of the sweep that the lists of a llama-bench command ask for."""
        return self._among_others(takes_lists=True)

    def _alone(self) -> Job:
        return self._read(takes_lists=False)[0]

    def _among_others(self, takes_lists: bool) -> tuple[Job, dict[str, list[Any]]]:
        job, axes, entry = self._read(takes_lists)
        return self.beside_others(job, entry), axes

    def beside_others(self, job: Job, entry: str) -> Job:
        """Leave an entry's job the memory that those loaded with it do not take."""
        if not any(isinstance(note, LoadedWithOthers) for note in job.warnings):
            return job
        # The model, flags and options that the user added are meant for this entry alone.
        others = Request(None, self.hardware, {}, command=self.text())
        neighbours = Neighbours(others.each_alone() | {entry: lambda: job})
        sets = others.text().sets_under(self.flags).get(entry, ())
        return neighbours.job_beside(job, entry, sets)

    def _read(self, takes_lists: bool) -> tuple[Job, dict[str, list[Any]], str]:
        named = self.options.get("engine")
        engine = find_engine(named, self.options.get("build"))
        like = self.options.get("like")
        model = model_for(engine, self.model, like, self.file_gib) if self.model else None
        if self.command is None and self.entry:
            raise InputError("--entry goes with --command or --command-file")
        if self.command is None:
            if model and not named:
                engine = engine_for(model, self._machine(), engine)
            parsed, entry = read_flags(self.flags, engine), ""
        else:
            stated, wanted = engine if named else None, self.entry or model
            pasted = read_command(self.command, stated, self.flags, engine.build, wanted)
            pasted.check_complete(has_model=model is not None)
            parsed, engine, entry = pasted.flags, pasted.engine, pasted.entry
        model = model_named(parsed, model, self.file_gib)
        if model is None:
            raise InputError("name a model: one from `moesim list models`, or a GGUF file")
        axes = _bench_axes(parsed) if takes_lists else {}
        job = job_with_options(model, self._machine(), engine, parsed, self.options)
        return job, axes, entry

    def _machine(self) -> Machine:
        return self.hardware if isinstance(self.hardware, Machine) else self.hardware.machine()


def _bench_axes(parsed: ParsedFlags) -> dict[str, list[Any]]:
    """Take the llama-bench lists that a sweep can vary out of the parsed flags."""
    axes: dict[str, list[Any]] = {}
    for flag in [flag for flag in parsed.lists if flag in _BENCH_AXES]:
        name, texts = _BENCH_AXES[flag], parsed.lists.pop(flag)
        if AXES[name].takes is str:
            axes[name] = list(texts)
        else:
            axes[name] = [count(text) for text in texts if (flag, text) != ("-p", "0")]
    return axes
