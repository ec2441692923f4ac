"""llama.cpp's own programs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
from simulator.domain.schedule import Runtime
from simulator.engines.base import Engine
from simulator.engines.job import Job
from simulator.engines.llama_cpp.devices import group_of
from simulator.engines.llama_cpp.fit import Measure
from simulator.engines.llama_cpp.flag_table import BENCH_HARMLESS, HARMLESS, WARNED
from simulator.engines.llama_cpp.refusals import refused_spelling, refused_values, slow_values
from simulator.engines.locations import is_url, local_name, on_hub
from simulator.engines.settings import NO_LIMIT, Settings
from simulator.errors import RefusedError
from simulator.units import MIB, Floats

TOOLS = ("server", "cli", "llama-bench", "sweep-bench", "batched-bench", "other")
PROGRAM_TOOLS = {
    "llama-server": "server",
    "llama-cli": "cli",
    "llama-bench": "llama-bench",
    "llama-sweep-bench": "sweep-bench",
    "llama-batched-bench": "batched-bench",
}
# From llm_arch_supports_sm_tensor in src/llama-arch.cpp, at commit f5e6915c2.
_NO_TENSOR_SPLIT = frozenset({
    "bailingmoe3", "bitnet", "clover_moe", "deepseek2", "deepseek32", "dots3note", "falcon-h1",
    "flint", "gemma3n", "glm-dsa", "granitehybrid", "grok", "hy_v4", "inkling2", "inkling2_loop",
    "jamba", "kimi-k3", "kimi-k31", "kimi-linear", "laguna", "limite", "mamba", "mamba2", "mellum",
    "minicpm3", "minimax-01", "minimax-m2", "minimax-m3", "mistral-large4", "mistral4", "mpt",
    "nemotron_h", "nemotron_h_moe", "olmo2", "olmoe", "plamo2", "qwen3tts", "t5", "xing4_0",
    "zaya1",
})  # fmt: skip
_BENCH_PROMPT = 512
_BENCH_SETTINGS = frozenset({
    "n_gpu_layers", "overrides", "tensor_split", "split_mode", "main_gpu", "devices", "rpc",
    "visible_devices", "by_hand", "fit", "fit_target", "fit_ctx", "ctx", "batch", "ubatch",
    "kv_offload", "flash_attn", "cache_type_k", "cache_type_v", "threads", "numa", "load_mode",
    "lazy_mode", "op_offload", "upload_from_tokens", "pinned_host", "repack", "managed_memory",
    "graphs",
})  # fmt: skip
# With a -fitt or a -fitc, llama-bench discards these and places the model itself.
_PLACED_BY_FIT = frozenset({"n_gpu_layers", "tensor_split", "overrides"})
_FIRST_RULE = {
    "moe_cache_mib": "expert_cache", "moe_cache_cpu_share": "expert_cache", "fit_target": "fit",
    "fit": "fit", "fit_ctx": "fit", "cache_ram_mib": "prompt_cache", "checkpoints": "prompt_cache",
}  # fmt: skip
_OF_SERVING = ("cache_ram_mib", "checkpoints", "spec_type", "draft_model")
_PROGRAMS = {tool: program for program, tool in PROGRAM_TOOLS.items()}


class LlamaCpp(Engine):
    name = title = "llama.cpp"
    aliases = ("llamacpp", "llama")
    program = "llama-server"
    model_flag = "-m"
    tensor_split_mode = "tensor"
    has_fit = has_rpc = is_reference = needs_spec_type = takes_patterns = takes_load_mode = True
    fetches_drafts = True

    @property
    def label(self) -> str:
        return _PROGRAMS.get(self.tool, self.program)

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

    def refusal(self, spelling: str) -> str | None:
        return refused_spelling(self, spelling)

    def passes_on(self, spelling: str) -> bool:
        if self.tool == "llama-bench":
            return spelling in BENCH_HARMLESS
        return spelling in HARMLESS or spelling in WARNED

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in _FIRST_RULE and not self.has(_FIRST_RULE[setting]):
            return False
        if self.tool == "llama-bench":
            return setting in _BENCH_SETTINGS
        if setting in _OF_SERVING and self.is_benchmark:
            return False
        if setting == "spec_type":
            return self.has("spec_types") or "draft-mtp" not in settings.spec_type
        return super().has_option_for(setting, settings)

    def planning_from(self, job: Job) -> Job:
        if self.tool != "llama-bench" or not job.settings.states("fit_target", "fit_ctx"):
            return job
        warning = "-fitt and -fitc are left out: with them, llama-bench would discard the plan."
        return replace(job.without({"fit_target", "fit_ctx"}), warnings=(*job.warnings, warning))

    def other_words(self, job: Job) -> list[str]:
        words, model, workload = [], job.model, job.workload
        if self.tool == "llama-bench":
            if workload.depth:
                words += ["-d", str(workload.depth)]
            if workload.prompt != _BENCH_PROMPT:
                words += ["-p", str(workload.prompt)]
        elif model.has_projector and not model.location and on_hub(model):
            is_wanted = workload.projector_mib or job.settings.mmproj
            if not is_wanted and not self.is_benchmark and "--no-mmproj" not in job.other_flags:
                words.append("--no-mmproj")  # -hf would load it into memory that was not counted
        return words

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        if self.tool == "llama-bench" and settings.states("fit_target", "fit_ctx"):
            kept = settings.only_stating(settings.model_fields_set - _PLACED_BY_FIT)
            settings = self.apply_defaults(kept)
        return self._unmapped_if_shared(job, settings)

    def _unmapped_if_shared(self, job: Job, settings: Settings) -> Settings:
        """An integrated GPU, Apple's apart, would hold a mapped file twice."""
        machine = job.machine
        is_shared = machine.backend != "metal" and machine.has_integrated_gpu
        if not is_shared or settings.load_mode != "auto" or not self.has("load_mode"):
            return settings
        if not any(
            machine.all_gpus[d].integrated
            for d in group_of(machine, settings)
            if d < len(machine.gpus)
        ):
            return settings
        unmapped = {"load_mode": "none"} | (
            {"lazy_mode": "off"} if settings.lazy_mode == "auto" else {}
        )
        stated = {name: value for name, value in unmapped.items() if settings.states(name)}
        return settings.stating(**stated).with_defaults(**unmapped)

    def choose(
        self, job: Job, settings: Settings, free_bytes: Floats, measure: Measure
    ) -> Settings:
        """llama-bench fits for the context of -fitc, and then runs with the one that it needs."""
        if self.tool != "llama-bench" or not settings.states("fit_ctx"):
            return super().choose(job, settings, free_bytes, measure)
        longer = settings.stating(ctx=max(settings.ctx or 0, settings.fit_ctx))
        return super().choose(job, longer, free_bytes, measure).stating(ctx=settings.ctx)

    def runtime(self, job: Job, settings: Settings) -> Runtime:
        runtime = super().runtime(job, settings)
        if self.tool != "server" or not self.has("prompt_cache"):
            return runtime
        # A unified cache clears idle slots, and their checkpoints with them.
        slots = (
            job.workload.parallel
            if settings.kv_unified and settings.cache_ram_mib
            else settings.parallel
        )
        size = math.inf if settings.cache_ram_mib == NO_LIMIT else settings.cache_ram_mib * MIB
        return runtime._replace(prompt_cache_bytes=size, checkpoints=settings.checkpoints * slots)

    def warnings(self, job: Job, settings: Settings) -> list[AnyNote]:
        found = [*super().warnings(job, settings), *slow_values(job, settings)]
        is_fitted = self.tool == "llama-bench" and job.settings.states("fit_target", "fit_ctx")
        if is_fitted and _PLACED_BY_FIT & job.spelled.keys():
            found.append("With -fitt or -fitc, llama-bench discards -ngl, -ts, -ot and -ncmoe.")
        return found

    def refusals(self, job: Job, settings: Settings) -> Iterator[str]:
        return refused_values(job, settings)

    def check(self, model: Model, settings: Settings) -> None:
        if settings.splits_tensors and model.architecture in _NO_TENSOR_SPLIT:
            raise RefusedError(
                f"llama.cpp refuses -sm tensor for {model.name}, whose architecture is "
                f"{model.architecture}; use -sm layer"
            )
        if settings.splits_tensors and settings.moe_cache_mib:
            raise RefusedError("llama.cpp's expert cache refuses -sm tensor; leave one of them out")

    def model_words(self, model: Model) -> list[str]:
        hub = on_hub(model)
        if hub and hub.file:
            return ["-hf", hub.repository, "-hff", hub.file]
        if hub:
            return ["-hf", hub.tagged]
        if is_url(model.location) and self.tool != "llama-bench":
            return ["-mu", model.location]
        return ["-m", local_name(model)]

    def invocation(self, model: Model, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        variables, (_, *rest) = super().invocation(model, words)
        return variables, [self.label, *rest]
