"""TensorSharp, with the options of its commit 07230ded.

Its memory figures are its usual excess over llama.cpp's rules in one author's sweeps
(rig rtxpro6000x2-xeon6952p-a in measurements/articles.jsonl).
"""

from collections.abc import Iterator, Sequence

from simulator.domain.schedule import Runtime
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.devices import group_of
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.shells import shell_line
from simulator.engines.task import Task
from simulator.units import GIB

_BACKENDS = {"cuda": "ggml_cuda", "vulkan": "ggml_vulkan", "metal": "ggml_metal"}
_CONTEXT_VARIABLE = "MAX_CONTEXT"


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
    own_takes = USUAL._replace(layers=False, split=False, quantised_cache=False)
    own_syntax = Syntax(
        flags=(
            Flag("--n-cpu-moe", "n_cpu_moe"),
            Flag("--cpu-moe", "cpu_moe", "", True),
            Flag("--cpu-moe-threads", "threads"),
        ),
        variables={_CONTEXT_VARIABLE: Flag("", "ctx")},
        harmless=spellings("--backend --layer-split"),
        warned=spellings("--tp --kv-cache-dtype"),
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

    def runtime(self, task: Task, settings: Settings) -> Runtime:
        runtime = super().runtime(task, settings)
        return runtime._replace(staging_share=0.45, staging_most_bytes=4 * GIB)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting == "overrides":
            return all(rule.flag in ("-cmoe", "-ncmoe") for rule in settings.overrides)
        if setting == "n_gpu_layers":  # it offloads them all
            return settings.n_gpu_layers >= 99
        return setting in ("ctx", "threads", "mmproj", "visible_devices", "by_hand")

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
        """Unless it is told otherwise, it takes the CPU, and then only one GPU."""
        words, cards = [], len(group_of(task.machine, task.settings))
        if cards and "--backend" not in task.other_flags:
            words += ["--backend", _BACKENDS[task.machine.backend]]
        if cards > 1 and not {"--layer-split", "--tp"} & {*task.other_flags}:
            words += ["--layer-split", str(cards)]
        return words

    def command_with(self, task: Task, words: Sequence[str], shell: str) -> str:
        """The first word is the context, which it takes from a variable."""
        variables = self.variables(task) | {_CONTEXT_VARIABLE: str(task.settings.ctx)}
        call = [task.program or self.program, *self.model_words(task.model), *words[1:]]
        return shell_line(variables, call, shell)
