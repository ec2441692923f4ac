"""Ollama: its options, its choice of context and batch, and the split of its older releases."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from simulator.domain.notes import AnyNote
from simulator.engines.base import Engine
from simulator.engines.flags import Flag, spellings
from simulator.engines.job import Job
from simulator.engines.llama_cpp.builds import CURRENT, Build, build_on
from simulator.engines.llama_cpp.devices import group_of, visible_gpus
from simulator.engines.llama_cpp.engine import LlamaCpp
from simulator.engines.llama_cpp.fit import Measure, fit
from simulator.engines.llama_cpp.flag_table import LLAMA_FLAGS, OTHER_VARIABLES
from simulator.engines.llama_cpp.placements import largest, with_layers
from simulator.engines.llama_cpp.spelling import spell
from simulator.engines.ollama_command import steps
from simulator.engines.patterns import pattern_text
from simulator.engines.settings import AUTO, Settings
from simulator.engines.shells import quote
from simulator.engines.values import own_threads
from simulator.units import GIB, MIB, Floats

# From this release, and the llama.cpp build of its day, it starts llama-server and uses --fit.
_FIRST_FITTING_RELEASE, _FIRST_FITTING_BUILD = (0, 30), 9200
_CONTEXT_BY_VRAM = ((47, 262144), (23, 32768), (0, 4096))  # from so many GiB in all
_BATCH_BY_CONTEXT = ((32768, 0.60, 2048), (4096, 0.75, 1024))  # above a context, below a share
_ONE_GPU_SHARE = 0.8
_ONE_SEQUENCE_ONLY = (
    "qwen35", "qwen35moe", "qwen3next", "qwen3vl", "qwen3vlmoe", "lfm2", "lfm2moe", "nemotron_h",
    "nemotron_h_moe",
)  # fmt: skip
# Settings that it passes itself, so that llama-server's variables cannot change them.
_ITS_OWN = (
    "n_gpu_layers", "ctx", "batch", "ubatch", "threads", "parallel", "cache_type_k", "cache_type_v",
    "flash_attn", "overrides", "spec_type", "draft_tokens", "fit_ctx",
)  # fmt: skip
_BEFORE_LLAMA_SERVER = (
    "n_gpu_layers", "ctx", "ubatch", "threads", "parallel", "flash_attn", "load_mode", "by_hand",
    "visible_devices", "managed_memory", "graphs",
)  # fmt: skip


def _own_head(text: str) -> dict[str, Any]:
    return {} if text == "0" else {"spec_type": ["draft-mtp"], "draft_tokens": text}


class Ollama(Engine):
    name, title = "ollama", "Ollama"
    program = "ollama serve"
    own_flags = (
        Flag("--num-gpu", "n_gpu_layers"),
        Flag("--num-ctx", "ctx", "CONTEXT_LENGTH"),
        Flag("--num-batch", "batch_and_ubatch"),
        Flag("--num-thread", "threads", read=own_threads("threads")),
        Flag("--draft-num-predict", "draft_tokens", read=_own_head),
        Flag("--use-mmap", "mmap", "", True),
        Flag("--num-parallel", "parallel", "NUM_PARALLEL"),
        Flag("--kv-cache-type", "cache_types", "KV_CACHE_TYPE"),
        Flag("--flash-attention", "flash_attn", "FLASH_ATTENTION", bare="on"),
    )
    harmless_flags = spellings("--verbose --keepalive --think --hidethinking --nowordwrap")
    how_to_see_layers = "`ollama ps` shows the CPU's share."
    variable_prefix = "OLLAMA_"
    model_flag = None
    chooses_context = True
    context_is_per_sequence = True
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
        if job.model.architecture in _ONE_SEQUENCE_ONLY and job.workload.parallel == 1:
            settings = settings.stating(parallel=1)
        gpus = list(group_of(machine, settings))
        vram_gib = sum(machine.gpus[gpu].vram_gib for gpu in gpus) if is_recent else 0
        usual = next(ctx for least, ctx in _CONTEXT_BY_VRAM if vram_gib >= least)
        usual = min(max(usual, settings.fit_ctx), job.model.training_context)
        num_ctx = int(min(settings.ctx or usual, job.model.longest_context))
        settings = settings.stating(ctx=num_ctx * settings.parallel)
        if not gpus or (machine.os, machine.backend) == ("windows", "cuda"):
            settings = settings.with_defaults(load_mode="none")
        if not gpus:
            return settings
        if machine.backend in ("cuda", "rocm") and machine.gpus[gpus[0]].integrated:
            settings = settings.with_defaults(load_mode="dio")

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
        settings = fit(job, settings.with_defaults(batch=batch, ubatch=batch), free_bytes, measure)
        is_partial = settings.has_overrides or 0 <= settings.n_gpu_layers <= job.model.n_blocks
        is_unmapped = is_partial and machine.backend == "metal"
        return settings.with_defaults(load_mode="none") if is_unmapped else settings

    def refusals(self, job: Job, settings: Settings) -> Iterator[str]:
        if job.model.architecture in _ONE_SEQUENCE_ONLY and job.workload.parallel > 1:
            yield f"Ollama runs {job.model.name} one sequence at a time; llama-server can do more"

    def warnings(self, job: Job, settings: Settings) -> list[AnyNote]:
        found = super().warnings(job, settings)
        if job.model.architecture in _ONE_SEQUENCE_ONLY and job.settings.parallel > 1:
            found.append(f"Ollama runs {job.model.name} one sequence at a time, as predicted.")
        return found

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("cache_type_k", "cache_type_v"):
            return settings.cache_type_k == settings.cache_type_v in ("f16", "q8_0", "q4_0")
        if setting == "batch":  # num_batch sets both
            return settings.states("ubatch")
        if setting == "spec_type":
            return settings.spec_type == ("draft-mtp",) and self.takes_overrides
        if not self.takes_overrides:  # it started no llama-server, so LLAMA_ARG_* did nothing
            return setting in _BEFORE_LLAMA_SERVER
        by_variable = (*LLAMA_FLAGS, *OTHER_VARIABLES.values())
        is_passed = any(
            flag.setting == setting and (flag.variable or not flag.spellings)
            for flag in by_variable
        )
        return setting in (*_ITS_OWN, "by_hand") or (is_passed and setting != "draft_model")

    def arguments(self, settings: Settings) -> list[str]:
        if self.takes_overrides:
            return [*_passed_on(settings), *_variables(settings), *_options(settings)]
        words = [*_variables(settings), *_options(settings)]
        if settings.states("load_mode"):
            words.append(f"use_mmap={str(settings.mmap).lower()}")
        return words

    def command(self, job: Job, words: Sequence[str], shell: str) -> str:
        """Variables say as much as they can, and the other options go in a Modelfile."""
        as_variable = {"num_ctx": "OLLAMA_CONTEXT_LENGTH"}
        if self.takes_overrides:
            as_variable |= {"num_gpu": "LLAMA_ARG_N_GPU_LAYERS", "num_thread": "LLAMA_ARG_THREADS"}
        variables, parameters, run_flags = self.variables(job), [], []
        for word in words:
            name, equals, value = word.partition("=")
            name = as_variable.get(name, name)
            if not equals or not name.isidentifier():
                run_flags.append(word)
            elif name.isupper():
                variables[name] = value
            else:
                parameters.append((name, value))
        return steps(job.model, variables, parameters, run_flags, shell)

    def in_words(self, words: Sequence[str], shell: str) -> str:
        options = [word for word in words if word[0].islower()]
        places = {
            "in the server's environment": [word for word in words if word not in options],
            "as parameters (/set parameter, or a Modelfile)": options,
        }
        return ", and ".join(f"{quote(own, shell)} {at}" for at, own in places.items() if own)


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


def _passed_on(settings: Settings) -> Iterator[str]:
    """It hands LLAMA_ARG_* on to its llama-server, which applies patterns before -ncmoe."""
    patterns = [r for r in settings.overrides if r.flag not in ("-cmoe", "-ncmoe")]
    if patterns:
        yield "LLAMA_ARG_OVERRIDE_TENSOR=" + ",".join(
            f"{pattern_text(r)}={r.device}" for r in patterns
        )
    for rule in settings.overrides:
        if rule.flag == "-cmoe":
            yield "LLAMA_ARG_CPU_MOE=1"
        elif rule.flag == "-ncmoe":
            yield f"LLAMA_ARG_N_CPU_MOE={rule.end_block}"
    for flag in LLAMA_FLAGS:
        is_passed = flag.variable and flag.setting not in (*_ITS_OWN, "draft_model")
        if is_passed and (words := spell(flag, settings, LlamaCpp())):
            yield f"LLAMA_ARG_{flag.variable}={words[1] if len(words) > 1 else 1}"


def _variables(settings: Settings) -> Iterator[str]:
    if settings.states("cache_type_k") and settings.cache_type_k == settings.cache_type_v:
        yield f"OLLAMA_KV_CACHE_TYPE={settings.cache_type_k}"
    if settings.states("flash_attn") and settings.flash_attn != "auto":
        yield f"OLLAMA_FLASH_ATTENTION={int(settings.flash_attn == 'on')}"
    if settings.parallel > 1:
        yield f"OLLAMA_NUM_PARALLEL={settings.parallel}"


def _options(settings: Settings) -> Iterator[str]:
    if settings.n_gpu_layers != AUTO:
        yield f"num_gpu={settings.n_gpu_layers}"
    yield f"num_ctx={(settings.ctx or 0) // settings.parallel}"
    if settings.states("ubatch"):
        yield f"num_batch={min(settings.batch, settings.ubatch)}"
    if settings.threads > 0:
        yield f"num_thread={settings.threads}"
    if "draft-mtp" in settings.spec_type:
        yield f"draft_num_predict={settings.draft_tokens}"
