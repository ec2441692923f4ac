"""Ollama: its options, its choice of context and batch, and the split of its older releases."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.engines import notes
from simulator.engines.base import About, Takes
from simulator.engines.builds import CURRENT, Build, build_on, number_on
from simulator.engines.devices import group_of, visible_gpus
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.llama_cpp.flag_table import LLAMA_FLAGS, OTHER_VARIABLES
from simulator.engines.llama_cpp.ollama_command import steps
from simulator.engines.llama_cpp.spelling import Dialect
from simulator.engines.patterns import pattern_text
from simulator.engines.placements import filled, with_layers
from simulator.engines.settings import AUTO, Settings
from simulator.engines.task import Task
from simulator.engines.values import own_threads
from simulator.units import GIB, MIB

# The date of the first tag of each series, in its repository.
_RELEASED = {
    0: "2023-07-08", 1: "2023-09-25", 2: "2024-07-07", 3: "2024-07-25", 4: "2024-11-05",
    5: "2024-12-04", 6: "2025-03-11", 7: "2025-05-14", 8: "2025-05-27", 9: "2025-05-28",
    10: "2025-07-30", 11: "2025-08-05", 12: "2025-09-18", 13: "2025-11-18", 14: "2026-01-13",
    15: "2026-01-23", 16: "2026-02-11", 17: "2026-02-22", 18: "2026-03-13", 19: "2026-03-29",
    20: "2026-04-02", 21: "2026-04-16", 22: "2026-04-27", 23: "2026-05-02", 24: "2026-05-14",
    30: "2026-06-01", 31: "2026-06-29", 32: "2026-07-13",
    33: "2026-08-20",  # the day after the last 0.32
}  # fmt: skip
_SERIES_BUILDS = {
    (0, minor): number_on(*map(int, date.split("-"))) for minor, date in _RELEASED.items()
}
# From 0.30, it starts llama-server and uses --fit. Its trial releases came in May 2026.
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


def _one_gpu(text: str) -> dict[str, Any]:
    return {"split_mode": "none", "main_gpu": text}


class Ollama(Family):
    about = About(
        "ollama", "Ollama", "ollama serve", status_command="ollama ps", speed_family="wrapper"
    )
    own_syntax = Syntax(
        flags=(
            Flag("--num-gpu", "n_gpu_layers"),
            Flag("--num-ctx", "ctx", "CONTEXT_LENGTH"),
            Flag("--num-batch", "batch_and_ubatch"),
            Flag("--num-thread", "threads", read=own_threads("threads")),
            Flag("--draft-num-predict", "draft_tokens", read=_own_head),
            Flag("--main-gpu", "main_gpu", read=_one_gpu),
            Flag("--use-mmap", "mmap", "", True),
            Flag("--num-parallel", "parallel", "NUM_PARALLEL"),
            Flag("--kv-cache-type", "cache_types", "KV_CACHE_TYPE"),
            Flag("--flash-attention", "flash_attn", "FLASH_ATTENTION", bare="on"),
        ),
        variables={"OLLAMA_SCHED_SPREAD": Flag("", "split_mode", "", "layer")},
        harmless=spellings("""
            --verbose --keepalive --think --hidethinking --nowordwrap --insecure --format --truncate
            --dimensions --num-keep --seed --num-predict --top-k --top-p --min-p --typical-p
            --repeat-last-n --temperature --repeat-penalty --presence-penalty --frequency-penalty
            --stop
        """),
        warned=spellings("OLLAMA_GPU_OVERHEAD OLLAMA_LLM_LIBRARY GPU_DEVICE_ORDINAL"),
        variable_prefix="OLLAMA_",
        has_parameters=True,
        model_flag=None,
    )

    @property
    def starts_llama_server(self) -> bool:
        return self.build.number >= _FIRST_FITTING_BUILD

    @property
    def takes(self) -> Takes:
        return USUAL._replace(overrides=self.starts_llama_server, context_per_sequence=True)

    def is_started_by(
        self, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        is_named = any(name.startswith(self.own_syntax.variable_prefix) for name in variables)
        return program == "ollama" or (not program and is_named)

    def recognise_build(self, text: str, date: str = "") -> Build | None:
        release = re.fullmatch(r"v?(\d{1,3})\.(\d{1,3})(\.\S+)?", text)
        if not release:
            return super().recognise_build(text, date)
        series, dated = (int(release[1]), int(release[2])), build_on(date)
        first = max(number for known, number in _SERIES_BUILDS.items() if known <= series)
        later = [number for known, number in _SERIES_BUILDS.items() if known > series]
        last = min(later, default=CURRENT)
        if series < _FIRST_FITTING_RELEASE:
            last = min(last, _FIRST_FITTING_BUILD - 1)
        # A run's date tells which release of the series it was. Later series are current.
        number = dated.number if dated else first if later else CURRENT
        return Build(min(max(number, first), last), True)

    def choose(self, task: Task, settings: Settings) -> Settings:
        machine, model = task.machine, task.model
        if model.architecture in _ONE_SEQUENCE_ONLY and task.workload.parallel == 1:
            settings = settings.stating(parallel=1)
        gpus = list(group_of(machine, settings))
        num_ctx = self._context_of_a_sequence(task, settings, gpus)
        settings = settings.stating(ctx=num_ctx * settings.parallel)
        if not gpus or (machine.os, machine.backend) == ("windows", "cuda"):
            settings = settings.with_defaults(load_mode="none")
        if not gpus:
            return settings
        if machine.backend in ("cuda", "rocm") and machine.gpus[gpus[0]].integrated:
            settings = settings.with_defaults(load_mode="dio")

        free_bytes = self.free_bytes(task)
        need = _rough_bytes(model, num_ctx * settings.parallel)
        roomiest = max(gpus, key=lambda gpu: free_bytes[gpu])
        if len(gpus) > 1 and need < _ONE_GPU_SHARE * free_bytes[roomiest]:
            main_gpu = visible_gpus(machine, settings).index(roomiest)
            settings = settings.with_defaults(split_mode="none", main_gpu=main_gpu)
            gpus = list(group_of(machine, settings))
        if not self.starts_llama_server:
            is_open = settings.n_gpu_layers == AUTO
            return self._whole_blocks(task, settings, gpus) if is_open else settings

        batch = _batch_for(num_ctx, share=need / max(free_bytes[gpus].sum(), GIB))
        settings = self.fitted(task, settings.with_defaults(batch=batch, ubatch=batch))
        is_partial = settings.has_overrides or 0 <= settings.n_gpu_layers <= model.n_blocks
        if is_partial and machine.backend == "metal":
            return settings.with_defaults(load_mode="none")
        return settings

    def _context_of_a_sequence(self, task: Task, settings: Settings, gpus: list[int]) -> int:
        vram_gib = 0.0
        if self.starts_llama_server:
            vram_gib = sum(task.machine.gpus[gpu].vram_gib for gpu in gpus)
        usual = next(ctx for least, ctx in _CONTEXT_BY_VRAM if vram_gib >= least)
        usual = min(max(usual, settings.fit_ctx), task.model.training_context)
        return int(min(settings.ctx or usual, task.model.longest_context))

    def _whole_blocks(self, task: Task, settings: Settings, gpus: list[int]) -> Settings:
        """Place blocks with their experts, from the last backwards, on as few GPUs as will do."""
        free = self.free_bytes(task)[gpus]
        target = free - settings.fit_target[0] * MIB

        def fits(layers: list[int], device: int) -> bool:
            taken = self.measure(task, with_layers(settings, layers))[gpus]
            return bool(taken[device] <= target[device])

        roomiest_first = sorted(range(len(gpus)), key=lambda device: -free[device])
        return with_layers(settings, filled(roomiest_first, task.model.n_blocks + 1, fits))

    def most_sequences(self, task: Task) -> float:
        return 1 if task.model.architecture in _ONE_SEQUENCE_ONLY else super().most_sequences(task)

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        if task.model.architecture in _ONE_SEQUENCE_ONLY and task.workload.parallel > 1:
            yield f"Ollama runs {task.model.name} one sequence at a time; llama-server can do more"

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        if task.model.architecture in _ONE_SEQUENCE_ONLY and task.settings.parallel > 1:
            yield notes.OneSequenceOnly(task.model.name)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("cache_type_k", "cache_type_v"):
            return settings.cache_type in ("f16", "q8_0", "q4_0")
        if setting == "batch":  # num_batch sets both
            return settings.states("ubatch")
        if setting == "spec_type":
            return settings.spec_type == ("draft-mtp",) and self.starts_llama_server
        if setting == "split_mode" and settings.split_mode == "layer":
            return True
        if not self.starts_llama_server:  # so LLAMA_ARG_* did nothing
            return setting in _BEFORE_LLAMA_SERVER
        by_variable = (*LLAMA_FLAGS, *OTHER_VARIABLES.values())
        is_passed = any(
            flag.setting == setting and (flag.variable or not flag.spellings)
            for flag in by_variable
        )
        return setting in (*_ITS_OWN, "by_hand") or (is_passed and setting != "draft_model")

    def arguments(self, settings: Settings) -> list[str]:
        if self.starts_llama_server:
            return [*_passed_on(settings), *_variables(settings), *_options(settings)]
        words = [*_variables(settings), *_options(settings)]
        if settings.states("load_mode"):
            words.append(f"use_mmap={str(settings.mmap).lower()}")
        return words

    def command_with(self, task: Task, words: Sequence[str], shell: str) -> str:
        """Variables say as much as they can, and the other options go in a Modelfile."""
        as_variable = {"num_ctx": "OLLAMA_CONTEXT_LENGTH"}
        if self.starts_llama_server:
            as_variable |= {"num_gpu": "LLAMA_ARG_N_GPU_LAYERS", "num_thread": "LLAMA_ARG_THREADS"}
        variables, parameters, run_flags = self.variables(task), [], []
        for word in words:
            name, equals, value = word.partition("=")
            name = as_variable.get(name, name)
            if not equals or not name.isidentifier():
                run_flags.append(word)
            elif name.isupper():
                variables[name] = value
            else:
                parameters.append((name, value))
        return steps(task.model, variables, parameters, run_flags, shell)


def _rough_bytes(model: Model, tokens: int) -> float:
    """Estimate the weights and an F16 cache, as it does before it loads anything."""
    values = sum(
        (cache.key_values + cache.value_values) * len(blocks)
        for cache, blocks in model.caches.items()
    )
    return model.file_bytes + 2 * values * tokens


def _batch_for(num_ctx: int, share: float) -> int:
    for least_ctx, most_share, batch in _BATCH_BY_CONTEXT:
        if num_ctx > least_ctx and share < most_share:
            return batch
    return 512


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
        if flag.variable and flag.setting not in (*_ITS_OWN, "draft_model"):
            words = Dialect(CURRENT).spell(flag, settings)
            if words and words != ["-sm", "layer"]:  # OLLAMA_SCHED_SPREAD says that
                yield f"LLAMA_ARG_{flag.variable}={words[1] if len(words) > 1 else 1}"


def _variables(settings: Settings) -> Iterator[str]:
    if settings.states("cache_type_k") and settings.cache_type:
        yield f"OLLAMA_KV_CACHE_TYPE={settings.cache_type_k}"
    if settings.states("flash_attn") and settings.flash_attn != "auto":
        yield f"OLLAMA_FLASH_ATTENTION={int(settings.flash_attn == 'on')}"
    if settings.states("split_mode") and settings.split_mode == "layer":
        yield "OLLAMA_SCHED_SPREAD=1"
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
