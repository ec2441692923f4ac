"""TensorSharp, with the options of its commit 07230ded.

Its memory figures are its usual excess over llama.cpp's rules in one author's sweeps
(rig rtxpro6000x2-xeon6952p-a in measurements/articles.jsonl).
"""

from collections.abc import Iterator, Sequence

from simulator.domain.model import Model
from simulator.domain.schedule import Runtime
from simulator.engines.base import Engine
from simulator.engines.flags import Flag, spellings
from simulator.engines.job import Job
from simulator.engines.llama_cpp.devices import group_of
from simulator.engines.llama_cpp.spelling import override_words
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.units import GIB

_BACKENDS = {"cuda": "ggml_cuda", "vulkan": "ggml_vulkan", "metal": "ggml_metal"}
_CONTEXT_VARIABLE = "MAX_CONTEXT"


class TensorSharp(Engine):
    name, title = "tensorsharp", "TensorSharp"
    program = "TensorSharp.Server.Host"
    own_flags = (
        Flag("--n-cpu-moe", "n_cpu_moe"),
        Flag("--cpu-moe", "cpu_moe", "", True),
        Flag("--cpu-moe-threads", "threads"),
    )
    own_variables = {_CONTEXT_VARIABLE: Flag("", "ctx")}
    warned_flags = spellings("--tp --kv-cache-dtype")
    harmless_flags = spellings("--backend --layer-split")
    defaults = {
        "fit": False,
        "n_gpu_layers": ALL_LAYERS,
        "ubatch": 2048,
        "load_mode": "none",
        "ctx": 8192,
    }
    overhead_mib = 2100
    speed_family = "wrapper"
    basis = "llama.cpp's placement, with the memory that one machine's runs took"
    takes_layers = takes_split = takes_block_quantised_cache = False

    @classmethod
    def is_started_by(
        cls, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        return program.startswith("tensorsharp.")

    def refusals(self, job: Job, settings: Settings) -> Iterator[str]:
        if job.machine.gpus and job.machine.backend not in _BACKENDS:
            yield f"TensorSharp has no {job.machine.backend} backend; use --backend vulkan"

    def runtime(self, job: Job, settings: Settings) -> Runtime:
        return (
            super().runtime(job, settings)._replace(staging_share=0.45, staging_most_bytes=4 * GIB)
        )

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
        words += override_words(settings.overrides, self)
        if settings.threads > 0:
            words += ["--cpu-moe-threads", str(settings.threads)]
        if settings.mmproj:
            words += ["--mmproj", settings.mmproj]
        return words

    def other_words(self, job: Job) -> list[str]:
        """Unless it is told otherwise, it takes the CPU, and then only one GPU."""
        words, cards = [], len(group_of(job.machine, job.settings))
        if cards and "--backend" not in job.other_flags:
            words += ["--backend", _BACKENDS[job.machine.backend]]
        if cards > 1 and not {"--layer-split", "--tp"} & {*job.other_flags}:
            words += ["--layer-split", str(cards)]
        return words

    def invocation(self, model: Model, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        context, *others = words
        variables = {_CONTEXT_VARIABLE: context.partition("=")[2]}
        return variables, [self.program, *self.model_words(model), *others]
