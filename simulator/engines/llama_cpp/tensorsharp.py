"""TensorSharp, with the options of its commit 07230ded.

Its memory figures are its usual excess over llama.cpp's rules in one author's sweeps
(rig rtxpro6000x2-xeon6952p-a in measurements/articles.jsonl).
"""

from collections.abc import Iterator, Sequence
from typing import Any

from simulator.domain import quantities
from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.schedule import Runtime
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.devices import group_of
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.runtime import logical_cpus
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.shells import shell_line
from simulator.engines.task import Task
from simulator.errors import InputError
from simulator.units import GIB

_BACKENDS = {"cuda": "ggml_cuda", "vulkan": "ggml_vulkan", "metal": "ggml_metal"}
_CONTEXT_VARIABLE = "MAX_CONTEXT"
_UNTOLD = "untold"
_MOST_CARDS = 64
_HALVES_THREADS_ABOVE = 8  # logical CPUs


class TensorSharpSettings(Settings):
    backend: str = ""  # by its own name; empty for the machine's


def _cards(text: str) -> dict[str, Any]:
    count = quantities.count(text)
    if not 1 <= count <= _MOST_CARDS:
        raise InputError(f"give a number of cards from 1 to {_MOST_CARDS}, not {text}")
    return {"split_mode": "layer", "tensor_split": [1] * count} if count > 1 else {}


def _named_backend(text: str) -> dict[str, Any]:
    is_modelled = text.lower() in (*_BACKENDS.values(), "ggml_cpu")
    return {"backend": text.lower(), "unmodelled": not is_modelled}


class TensorSharp(Family):
    about = About(
        "tensorsharp",
        "TensorSharp",
        "TensorSharp.Server.Host",
        started_as=("tensorsharp.",),
        overhead_mib=2100,
        speed_family="wrapper",
        basis=notes.Basis("one machine"),
    )
    own_takes = USUAL._replace(
        layers=False,
        split=False,
        quantised_cache=False,
        stated_in_plans={"backend": "", "split_mode": "layer"},
    )
    own_syntax = Syntax(
        flags=(
            Flag("--n-cpu-moe", "n_cpu_moe"),
            Flag("--cpu-moe", "cpu_moe", "", True),
            Flag("--cpu-moe-threads", "threads"),
            Flag("--backend", "backend", read=_named_backend),
            Flag("--layer-split", "cards", read=_cards),
            Flag("--model", "model"),
            Flag("--mmproj", "mmproj"),
        ),
        settings_type=TensorSharpSettings,
        variables={_CONTEXT_VARIABLE: Flag("", "ctx")},
        harmless=spellings("""
            --max-tokens --temperature --top-k --top-p --min-p --repeat-penalty --presence-penalty
            --frequency-penalty --seed --stop
        """),
        warned=spellings("--tp --kv-cache-dtype"),
        command_defaults={"backend": _UNTOLD, "split_mode": "none"},
        stops_at_borrowed=True,
    )
    defaults = {
        "fit": False,
        "n_gpu_layers": ALL_LAYERS,
        "ubatch": 2048,
        "load_mode": "none",
        "ctx": 8192,
    }

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        if task.machine.gpus and task.machine.backend not in _BACKENDS:
            yield f"TensorSharp has no {task.machine.backend} backend; use --backend vulkan"

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        """Unless it is told otherwise, it takes the CPU outside macOS, and then only one GPU."""
        backend = _backend(settings)
        if backend.endswith("cpu") or (backend == _UNTOLD and task.machine.os != "macos"):
            return settings.resolving(devices=(), n_gpu_layers=0)
        if "--tp" in task.other_flags:
            return settings.resolving(split_mode="layer")
        if len(settings.tensor_split) >= len(task.machine.gpus):  # It only counts the cards.
            return settings.resolving(tensor_split=())
        return settings

    def default_threads(self, machine: Machine) -> int:
        logical = logical_cpus(machine)
        return logical // 2 if logical > _HALVES_THREADS_ABOVE else super().default_threads(machine)

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        if task.machine.gpus and settings.devices == () and _backend(settings) == _UNTOLD:
            flag = f"--backend {_BACKENDS.get(task.machine.backend, 'ggml_vulkan')}"
            yield notes.CpuUnlessTold(self.about.title, flag)
        if len(group_of(task.machine, settings)) > 1 and "split_mode" not in task.spelled:
            yield notes.SplitForSomeModels()

    def runtime(self, task: Task, settings: Settings) -> Runtime:
        runtime = super().runtime(task, settings)
        return runtime._replace(staging_share=0.45, staging_most_bytes=4 * GIB)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting == "overrides":
            return all(rule.flag in ("-cmoe", "-ncmoe") for rule in settings.overrides)
        if setting == "n_gpu_layers":  # it offloads them all
            return settings.n_gpu_layers >= 99
        if setting == "split_mode":
            return settings.split_mode in ("layer", "none")
        if setting == "tensor_split":  # It takes only a number of cards.
            return set(settings.tensor_split) == {1}
        return setting in ("ctx", "threads", "mmproj", "backend", "visible_devices", "by_hand")

    def arguments(self, settings: Settings) -> list[str]:
        words = []
        if settings.states("ctx"):
            words.append(f"{_CONTEXT_VARIABLE}={settings.ctx}")
        words += self.dialect.override_words(settings.overrides, self.own_syntax.flags)
        if settings.threads > 0:
            words += ["--cpu-moe-threads", str(settings.threads)]
        if settings.mmproj:
            words += ["--mmproj", settings.mmproj]
        return words

    def other_words(self, task: Task) -> list[str]:
        settings = task.settings
        words, cards = [], len(group_of(task.machine, settings))
        if _backend(settings) not in ("", _UNTOLD):
            words += ["--backend", _backend(settings)]
        elif cards:
            words += ["--backend", _BACKENDS[task.machine.backend]]
        if cards > 1 and "--tp" not in task.other_flags:
            words += ["--layer-split", str(min(len(settings.tensor_split) or cards, cards))]
        return words

    def command_with(self, task: Task, words: Sequence[str], shell: str) -> str:
        """The first word is the context, which it takes from a variable."""
        variables = self.variables(task) | {_CONTEXT_VARIABLE: str(task.settings.ctx)}
        call = [task.program or self.program, *self.model_words(task.model), *words[1:]]
        return shell_line(variables, call, shell)


def _backend(settings: Settings) -> str:
    assert isinstance(settings, TensorSharpSettings)
    return settings.backend
