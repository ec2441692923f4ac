"""Ollama: its options, its choice of context and batch, and the split of its older releases."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.engines.flags import Flag
from simulator.engines.job import Job
from simulator.engines.llama_cpp.builds import CURRENT, Build, build_on
from simulator.engines.llama_cpp.devices import group_of, visible_gpus
from simulator.engines.llama_cpp.fit import Measure, fit
from simulator.engines.llama_cpp.placements import largest, with_layers
from simulator.engines.llama_cpp.spelling import value_text
from simulator.engines.patterns import pattern_text
from simulator.engines.settings import AUTO, Settings
from simulator.units import GIB, MIB, Floats

# From this release, and the llama.cpp build of its day, it starts llama-server and uses --fit.
_FIRST_FITTING_RELEASE, _FIRST_FITTING_BUILD = (0, 30), 9200
_CONTEXT_BY_VRAM = ((47, 262144), (23, 32768), (0, 4096))  # from so many GiB in all
_BATCH_BY_CONTEXT = ((32768, 0.60, 2048), (4096, 0.75, 1024))  # above a context, below a share
_ONE_GPU_SHARE = 0.8


class Ollama(Engine):
    name, title = "ollama", "Ollama"
    program = "ollama serve"
    own_flags = (
        Flag("--num-gpu", "n_gpu_layers"),
        Flag("--num-ctx", "ctx", "CONTEXT_LENGTH"),
        Flag("--num-batch", "batch_and_ubatch"),
        Flag("--num-thread", "threads"),
        Flag("--use-mmap", "mmap", "", True),
        Flag("--num-parallel", "parallel", "NUM_PARALLEL"),
        Flag("--kv-cache-type", "cache_types", "KV_CACHE_TYPE"),
        Flag("--flash-attention", "flash_attn", "FLASH_ATTENTION", bare="on"),
    )
    variable_prefix = "OLLAMA_"
    model_flag = None
    chooses_context = True
    speed_family = "wrapper"

    @classmethod
    def is_started_by(
        cls, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        is_named = any(name.startswith(cls.variable_prefix) for name in variables)
        return program == "ollama" or (not program and is_named)

    def recognise_build(self, text: str, date: str = "") -> Build | None:
        release = re.fullmatch(r"v?(\d{1,3})\.(\d{1,3})(\.\S+)?", text)
        if not release:
            return super().recognise_build(text, date)
        dated = build_on(date)
        number = dated.number if dated else CURRENT
        if (int(release[1]), int(release[2])) < _FIRST_FITTING_RELEASE:
            return Build(min(number, _FIRST_FITTING_BUILD - 1), True)
        return Build(max(number, _FIRST_FITTING_BUILD), True)

    @property
    def takes_overrides(self) -> bool:
        return self.build.number >= _FIRST_FITTING_BUILD

    def choose(
        self, job: Job, settings: Settings, free_bytes: Floats, measure: Measure
    ) -> Settings:
        machine, is_recent = job.machine, self.takes_overrides
        gpus = list(group_of(machine, settings))
        vram_gib = sum(machine.gpus[gpu].vram_gib for gpu in gpus) if is_recent else 0
        usual = next(ctx for least, ctx in _CONTEXT_BY_VRAM if vram_gib >= least)
        num_ctx = min(settings.ctx or max(usual, settings.fit_ctx), job.model.training_context)
        settings = settings.stating(ctx=num_ctx * settings.parallel)
        if not gpus or (machine.os, machine.backend) == ("windows", "cuda"):
            settings = settings.with_defaults(load_mode="none")
        if not gpus:
            return settings

        cache_values = sum(
            (c.key_values + c.value_values) * len(b) for c, b in job.model.caches.items()
        )
        rough_need = job.model.file_bytes + 2 * cache_values * num_ctx * settings.parallel
        roomiest = max(gpus, key=lambda gpu: free_bytes[gpu])
        if len(gpus) > 1 and rough_need < _ONE_GPU_SHARE * free_bytes[roomiest]:
            settings = settings.with_defaults(
                split_mode="none", main_gpu=visible_gpus(machine, settings).index(roomiest)
            )
            gpus = list(group_of(machine, settings))
        if not is_recent:
            if settings.n_gpu_layers != AUTO:
                return settings
            return _whole_blocks(job, settings, free_bytes[gpus], gpus, measure)
        share = rough_need / max(free_bytes[gpus].sum(), GIB)
        batch = next(
            (b for ctx, most, b in _BATCH_BY_CONTEXT if num_ctx > ctx and share < most), 512
        )
        return fit(job, settings.with_defaults(batch=batch, ubatch=batch), free_bytes, measure)

    def warnings(self, job: Job, settings: Settings) -> list[str]:
        if settings.has_overrides and not self.takes_overrides:
            return [
                "Ollama passes LLAMA_ARG_* on only since May 2026; it is modelled all the same."
            ]
        return []

    def arguments(self, settings: Settings) -> list[str]:
        return [*_variables(settings), *_options(settings)]

    def invocation(self, model: Model, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        assignments = (
            re.fullmatch(r"((?:LLAMA_ARG|OLLAMA)_\w+)=(.*)", word, re.DOTALL) for word in words
        )
        return {match[1]: match[2] for match in assignments if match}, self.program.split()

    def after_launch(self, words: Sequence[str]) -> tuple[str, str] | None:
        options = " ".join(word for word in words if word.startswith("num_"))
        return "Then set its options, with /set parameter or in a Modelfile:", options


def _whole_blocks(
    job: Job, settings: Settings, free: Floats, gpus: list[int], measure: Measure
) -> Settings:
    """Blocks with their experts, from the last backwards, on as few GPUs as will do."""
    target, layers = free - settings.fit_target[0] * MIB, [0] * len(gpus)

    def fits(device: int, count: int) -> bool:
        trial = with_layers(settings, [*layers[:device], count, *layers[device + 1 :]])
        return bool(measure(trial)[gpus[device]] <= target[device])

    for device in sorted(range(len(gpus)), key=lambda device: -free[device]):
        layers[device] = largest(0, job.model.n_blocks + 1 - sum(layers), partial(fits, device))
    return with_layers(settings, layers)


def _variables(settings: Settings) -> Iterator[str]:
    """It hands LLAMA_ARG_* on to its llama-server."""
    for rule in settings.overrides:
        if rule.flag == "-cmoe":
            yield "LLAMA_ARG_CPU_MOE=1"
        elif rule.flag == "-ncmoe":
            yield f"LLAMA_ARG_N_CPU_MOE={rule.end_block}"
    patterns = [r for r in settings.overrides if r.flag not in ("-cmoe", "-ncmoe")]
    if patterns:
        yield "LLAMA_ARG_OVERRIDE_TENSOR=" + ",".join(
            f"{pattern_text(r)}={r.device}" for r in patterns
        )
    if settings.tensor_split:
        yield "LLAMA_ARG_TENSOR_SPLIT=" + ",".join(map(value_text, settings.tensor_split))
    if settings.states("cache_type_k"):
        yield f"OLLAMA_KV_CACHE_TYPE={settings.cache_type_k}"
    if settings.states("flash_attn") and settings.flash_attn != "auto":
        yield f"OLLAMA_FLASH_ATTENTION={int(settings.flash_attn == 'on')}"
    if not settings.kv_offload:
        yield "LLAMA_ARG_NO_KV_OFFLOAD=1"
    if settings.parallel > 1:
        yield f"OLLAMA_NUM_PARALLEL={settings.parallel}"


def _options(settings: Settings) -> Iterator[str]:
    if settings.n_gpu_layers != AUTO:
        yield f"num_gpu={settings.n_gpu_layers}"
    yield f"num_ctx={(settings.ctx or 0) // settings.parallel}"
    if settings.states("ubatch"):
        yield f"num_batch={settings.ubatch}"
    if settings.threads:
        yield f"num_thread={settings.threads}"
