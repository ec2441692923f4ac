"""llama.cpp's own programs."""

from collections.abc import Sequence
from typing import Any

from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.engines.settings import Settings
from simulator.errors import RefusedError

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
_PROGRAMS = {tool: program for program, tool in PROGRAM_TOOLS.items()}


class LlamaCpp(Engine):
    name = title = "llama.cpp"
    aliases = ("llamacpp", "llama")
    program = "llama-server"
    model_flag = "-m"
    tensor_split_mode = "tensor"
    has_fit = has_rpc = is_reference = takes_patterns = takes_load_mode = True

    @property
    def label(self) -> str:
        return _PROGRAMS.get(self.tool, self.program)

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        defaults = super().build_defaults(settings)
        if self.tool != "llama-bench" and not self.has("automatic_defaults"):
            defaults["n_gpu_layers"] = 0
        is_open = self.tool == "server" and not settings.states("parallel")
        if is_open and self.has("server_has_four_sequences"):
            defaults |= {"parallel": 4, "kv_unified": True}
        return defaults

    def check(self, model: Model, settings: Settings) -> None:
        if settings.splits_tensors and model.architecture in _NO_TENSOR_SPLIT:
            raise RefusedError(
                f"llama.cpp refuses -sm tensor for {model.name}, whose architecture is "
                f"{model.architecture}; use -sm layer"
            )
        if settings.splits_tensors and settings.moe_cache_mib:
            raise RefusedError("llama.cpp's expert cache refuses -sm tensor; leave one of them out")

    def invocation(self, model: Model, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        variables, (_, *rest) = super().invocation(model, words)
        return variables, [self.label, *rest]
