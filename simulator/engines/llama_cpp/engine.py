"""llama.cpp's own programs."""

from collections.abc import Sequence
from typing import Any

from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.engines.settings import Settings

TOOLS = ("server", "cli", "llama-bench", "sweep-bench", "batched-bench", "other")
PROGRAM_TOOLS = {
    "llama-server": "server",
    "llama-cli": "cli",
    "llama-bench": "llama-bench",
    "llama-sweep-bench": "sweep-bench",
    "llama-batched-bench": "batched-bench",
}
_PROGRAMS = {tool: program for program, tool in PROGRAM_TOOLS.items()}


class LlamaCpp(Engine):
    name = title = "llama.cpp"
    aliases = ("llamacpp", "llama")
    program = "llama-server"
    model_flag = "-m"
    has_fit = is_reference = takes_patterns = takes_load_mode = True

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

    def invocation(self, model: Model, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        variables, (_, *rest) = super().invocation(model, words)
        return variables, [self.label, *rest]
