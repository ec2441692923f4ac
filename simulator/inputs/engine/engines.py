"""Which engine runs, through which of its programs, and with which defaults."""

import tomllib
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.inputs.engine.builds import Build, parse_build
from simulator.inputs.engine.settings import ALL_LAYERS, Settings
from simulator.inputs.names import suggestion, words

TOOLS = ("server", "cli", "llama-bench", "sweep-bench", "batched-bench", "other")
PROGRAM_TOOLS = {
    "llama-server": "server",
    "llama-cli": "cli",
    "llama-bench": "llama-bench",
    "llama-sweep-bench": "sweep-bench",
    "llama-batched-bench": "batched-bench",
}


@dataclass(frozen=True)
class Engine:
    name: str
    program: str
    aliases: list[str] = field(default_factory=list)
    placement: str = "fit"
    rules_build: int = 0
    speed_family: str = "llama"
    overhead_mib: float = 0
    staging_share: float = 0
    staging_most_mib: float = 0
    defaults: dict[str, Any] = field(default_factory=dict)
    basis: str = ""
    tool: str = "server"
    build: Build = field(default_factory=Build)

    def has(self, rule: str) -> bool:
        return (Build(self.rules_build) if self.rules_build else self.build).has(rule)

    @property
    def is_benchmark(self) -> bool:
        return self.tool.endswith("bench")

    @property
    def label(self) -> str:
        program = next((p for p, tool in PROGRAM_TOOLS.items() if tool == self.tool), self.program)
        return program if self.name == "llama.cpp" else self.name

    def apply_defaults(self, settings: Settings) -> Settings:
        defaults: dict[str, Any] = {}
        is_bench = self.tool == "llama-bench"
        if not self.has("automatic_defaults") or (is_bench and not self.has("lean_buffers")):
            defaults["flash_attn"] = "off"
        if is_bench:
            defaults["fit"] = settings.states("fit_target", "fit_ctx")
        elif self.name == "llama.cpp" and not self.has("automatic_defaults"):
            defaults["n_gpu_layers"] = 0
        if not self.has("window_cache"):
            defaults["swa_full"] = True
        is_llama_server = (self.name, self.tool) == ("llama.cpp", "server")
        if (
            is_llama_server
            and self.has("server_has_four_slots")
            and not settings.states("parallel")
        ):
            defaults |= {"parallel": 4, "kv_unified": True}
        if self.placement == "as told":
            defaults |= {"fit": False, "n_gpu_layers": ALL_LAYERS}
        return settings.with_defaults(**defaults | self.defaults)


@cache
def engines() -> dict[str, Engine]:
    table = tomllib.loads(Path(__file__).with_name("engines.toml").read_text("utf-8"))
    return {name: Engine(name, **row) for name, row in table.items()}


@cache
def _by_spelling() -> dict[str, Engine]:
    known = {p: replace(engines()["llama.cpp"], tool=tool) for p, tool in PROGRAM_TOOLS.items()}
    for engine in engines().values():
        known |= dict.fromkeys((engine.name, *engine.aliases), engine)
    return known


def find_engine(name: str | None = None, build: str | int | None = None) -> Engine:
    """`name` is an engine, or one of llama.cpp's programs."""
    known = _by_spelling()
    by_letters = {"".join(words(spelling)): engine for spelling, engine in known.items()}
    found = by_letters.get("".join(words(name or "llama-server")))
    if found is None:
        choices = ", ".join([*PROGRAM_TOOLS, *list(engines())[1:]])
        raise InputError(
            f"unknown engine {name!r}.{suggestion(str(name), known, 1)} Use one of {choices}"
        )
    return replace(found, build=parse_build(build, found.name))
