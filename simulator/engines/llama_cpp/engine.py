"""llama.cpp's own programs."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from simulator.domain.caches import COMPRESSING
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import Runtime
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.devices import group_of
from simulator.engines.flags import Syntax, spellings
from simulator.engines.llama_cpp.family import PLACED_BY_FIT, USUAL, Family
from simulator.engines.llama_cpp.flag_table import BENCH_HARMLESS, HARMLESS, WARNED
from simulator.engines.llama_cpp.programs import PROGRAMS
from simulator.engines.llama_cpp.rules import refused_spellings
from simulator.engines.locations import is_url, local_name, on_hub
from simulator.engines.settings import CACHE_BITS, NO_LIMIT, Settings
from simulator.engines.task import Task
from simulator.units import MIB

# From llm_arch_supports_sm_tensor in src/llama-arch.cpp, at commit f5e6915c2.
_NO_TENSOR_SPLIT = spellings("""
    bailingmoe3 bitnet clover_moe deepseek2 deepseek32 dots3note falcon-h1 flint gemma3n glm-dsa
    granitehybrid grok hy_v4 inkling2 inkling2_loop jamba kimi-k3 kimi-k31 kimi-linear laguna limite
    mamba mamba2 mellum minicpm3 minimax-01 minimax-m2 minimax-m3 mistral-large4 mistral4 mpt
    nemotron_h nemotron_h_moe olmo2 olmoe plamo2 qwen3tts t5 xing4_0 zaya1
""")
_WITHOUT_FP8 = (*COMPRESSING, "glm-dsa", "glm5-next", "minimax-m3", "qwen4exp")
_BENCH_PROMPT = 512
_BENCH_SETTINGS = spellings("""
    n_gpu_layers overrides tensor_split split_mode main_gpu devices rpc visible_devices by_hand fit
    fit_target fit_ctx ctx batch ubatch kv_offload flash_attn cache_type_k cache_type_v threads numa
    load_mode lazy_mode op_offload upload_from_tokens pinned_host repack managed_memory graphs
""")
_FIRST_RULE = {
    "moe_cache_mib": "expert_cache", "moe_cache_cpu_share": "expert_cache", "fit_target": "fit",
    "fit": "fit", "fit_ctx": "fit", "cache_ram_mib": "prompt_cache", "checkpoints": "prompt_cache",
}  # fmt: skip
_OF_SERVING = ("cache_ram_mib", "checkpoints", "spec_type", "draft_model")


class LlamaCpp(Family):
    about = About(
        "llama.cpp", "llama.cpp", "llama-server", aliases=("llamacpp", "llama"), is_reference=True
    )
    own_syntax = Syntax(model_flag="-m", passed_on=HARMLESS | WARNED)
    own_takes = USUAL._replace(
        patterns=True,
        fit=True,
        expert_cache=True,
        load_mode=True,
        rpc=True,
        tensor_split_mode="tensor",
        uncut_architectures=_NO_TENSOR_SPLIT,
        tensor_split_in_plans=True,
        draft_from_hub=True,
        draft_without_type=False,
    )

    @property
    def program(self) -> str:
        return PROGRAMS.get(self.tool, self.about.program)

    @property
    def label(self) -> str:
        return self.program

    @cached_property
    def syntax(self) -> Syntax:
        syntax = super().syntax
        refused = {**syntax.refused, **refused_spellings(self.build.number)}
        if self.tool != "llama-bench":
            return syntax._replace(refused=refused)
        for flag in ("--no-repack", "-nr"):
            refused[flag] = notes.RefusedSpelling(flag, ("--repack 0",), self.program)
        return syntax._replace(refused=refused, passed_on=BENCH_HARMLESS)

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        defaults = super().build_defaults(settings)
        if self.tool != "llama-bench" and not self.has("automatic_defaults"):
            defaults["n_gpu_layers"] = 0
        if self.tool == "llama-bench" and settings.states("fit_ctx"):
            defaults["fit_target"] = (0,)
        is_open = self.tool == "server" and not settings.states("parallel")
        if is_open and self.has("server_has_four_sequences"):
            defaults |= {"parallel": 4, "kv_unified": True}
        return defaults

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        model, types = task.model, (settings.cache_type_k, settings.cache_type_v)
        if "q6_0" in types:
            yield "llama.cpp refuses a q6_0 cache, which is ik_llama.cpp's; write q5_1 or q8_0"
        if settings.numa == "mirror":
            yield "llama.cpp refuses --numa mirror; write --numa distribute"
        has_row_split = task.machine.backend == "sycl" or not self.has("refuses_row_split")
        if settings.split_mode == "row" and not has_row_split:
            yield "current builds refuse -sm row on this backend; write -sm layer or -sm tensor"
        if not self.has("compact_buffers") or types == ("f16", "f16"):
            return
        is_latent = any(cache.kind == "MLA" for cache in model.caches)
        if types[0] != types[1] and (is_latent or model.architecture in COMPRESSING):
            yield (
                f"current builds refuse this model with unlike -ctk and -ctv; write -ctv {types[0]}"
            )
        elif "f8_e4m3" in types and (is_latent or model.architecture in _WITHOUT_FP8):
            yield "current builds refuse an f8_e4m3 cache for this model; write q8_0"

    def most_sequences(self, task: Task) -> float:
        return super().most_sequences(task) if self.tool in ("server", "batched-bench") else 1

    def forcing_fit(self, settings: Settings) -> set[str]:
        is_bench = self.tool == "llama-bench"
        return settings.model_fields_set & {"fit_target", "fit_ctx"} if is_bench else set()

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        if self.forcing_fit(settings):
            settings = self.apply_defaults(settings.without(PLACED_BY_FIT))
        if settings.load_mode == "auto" and self.has("load_mode") and _shares_ram(task, settings):
            settings = settings.resolving(load_mode="none")
            if settings.lazy_mode == "auto":
                settings = settings.resolving(lazy_mode="off")
        return settings

    def choose(self, task: Task, settings: Settings) -> Settings:
        """llama-bench fits for the context of -fitc, and then runs with the one that it needs."""
        if self.tool != "llama-bench" or not settings.states("fit_ctx"):
            return super().choose(task, settings)
        longer = settings.stating(ctx=max(settings.ctx or 0, settings.fit_ctx))
        return super().choose(task, longer).stating(ctx=settings.ctx)

    def runtime(self, task: Task, settings: Settings) -> Runtime:
        runtime = super().runtime(task, settings)
        if self.tool != "server" or not self.has("prompt_cache"):
            return runtime
        slots = settings.parallel
        if settings.kv_unified and settings.cache_ram_mib:
            slots = task.workload.parallel  # idle ones are cleared, with their checkpoints
        size = math.inf if settings.cache_ram_mib == NO_LIMIT else settings.cache_ram_mib * MIB
        return runtime._replace(prompt_cache_bytes=size, checkpoints=settings.checkpoints * slots)

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        keys, values = settings.cache_type_k, settings.cache_type_v
        has_cuda_kernels = task.machine.backend in ("cuda", "rocm") and settings.flash_attn != "off"
        is_quantised = min(CACHE_BITS[keys], CACHE_BITS[values]) < 16
        is_slow = is_quantised and not settings.cache_has_cuda_kernel
        if has_cuda_kernels and is_slow and self.has("compact_buffers"):
            yield notes.SlowCache(keys, values)
        yield from self.discarded_by_fit(task)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in _FIRST_RULE and not self.has(_FIRST_RULE[setting]):
            return False
        if self.tool == "llama-bench":
            return setting in _BENCH_SETTINGS
        if setting in _OF_SERVING and self.is_benchmark:
            return False
        if setting == "spec_type" and self.has("spec_types"):
            return True
        return super().has_option_for(setting, settings)

    def model_words(self, model: Model) -> list[str]:
        hub = on_hub(model)
        if hub and hub.file:
            return ["-hf", hub.repository, "-hff", hub.file]
        if hub:
            return ["-hf", hub.tagged]
        if is_url(model.location) and self.tool != "llama-bench":
            return ["-mu", model.location]
        return ["-m", local_name(model)]

    def other_words(self, task: Task) -> list[str]:
        words, model, workload = [], task.model, task.workload
        if self.tool == "llama-bench":
            if workload.depth:
                words += ["-d", str(workload.depth)]
            if workload.prompt != _BENCH_PROMPT:
                words += ["-p", str(workload.prompt)]
        elif model.has_projector and not model.location and on_hub(model):
            is_wanted = workload.projector_mib or task.settings.mmproj
            if not is_wanted and not self.is_benchmark and "--no-mmproj" not in task.other_flags:
                words.append("--no-mmproj")  # -hf would load it into memory that was not counted
        return words


def _shares_ram(task: Task, settings: Settings) -> bool:
    """Tell whether it uses an integrated GPU that would hold a mapped file twice."""
    machine = task.machine
    if machine.backend == "metal" or not machine.has_integrated_gpu:
        return False
    in_use = group_of(machine, settings)
    return any(gpu.integrated and n in in_use for n, gpu in enumerate(machine.gpus))
