"""ik_llama.cpp's rules."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from simulator.domain.derived import with_latent_cache
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
from simulator.domain.schedule import Layout, Runtime
from simulator.engines.base import Engine
from simulator.engines.flags import Flag, spellings
from simulator.engines.ik_llama.flag_table import FLAGS, WARNED
from simulator.engines.job import Job
from simulator.engines.llama_cpp import flag_table
from simulator.engines.llama_cpp.builds import Build, build_on
from simulator.engines.llama_cpp.engine import PROGRAM_TOOLS
from simulator.engines.llama_cpp.placements import experts_on_host
from simulator.engines.scheduling import capacity_for
from simulator.engines.settings import ALL_LAYERS, Override, Settings
from simulator.units import Floats

_SPELLINGS = {spelling for flag in FLAGS for spelling in flag.spellings.split()}
_OWN_SPLIT_MODES = {(flag, mode) for flag in ("-sm", "--split-mode") for mode in ("graph", "attn")}

# When its rules changed. The first two are approximate.
_WEIGHS_UPLOADS, _FUSES_BY_DEFAULT, _TAKES_LAST_BLOCKS = "2025-06", "2025-10-25", "2026-03-19"
_KEEPS_BLANKS, _HAS_SPEC_TYPES = "2025-09-01", "2026-06-04"
# From llama_init_from_model in src/llama.cpp, at commit 8337e4cd3.
_WITH_MTP = spellings("glm4moe qwen35 qwen35moe gemma4 glm-dsa deepseek4 step35 openpangu")
_COMPRESSES_WINDOWS = ("deepseek4", "laguna", "openpangu")
_LACKS = frozenset({
    "kv_unified", "swa_full", "ctx_per_slot", "lazy_mode", "pinned_host", "repack", "fit_target",
    "fit_ctx", "moe_cache_mib", "moe_cache_cpu_share", "draft_ubatch", "upload_from_tokens", "fit",
    "draft_overrides",
})  # fmt: skip
_REFUSED = {
    "-hf": "download the file, and write -m",
    "--spec-draft-n-max": "write --spec-type mtp:n_max=N or draft:n_max=N",
    "-lm": "write --no-mmap or --mlock",
    "--load-mode": "write --no-mmap or --mlock",
    "--no-op-offload": "write -op -1,0",
}


class IkLlama(Engine):
    name = title = "ik_llama.cpp"
    aliases = ("ik", "ikllama", "ik_llama")
    program = "llama-server"
    model_flag = "-m"
    bench_lists_overrides = False
    defaults = {"fit": False, "n_gpu_layers": ALL_LAYERS, "swa_full": True}
    rules_build = 6400
    speed_family = "tuned"
    tensor_split_mode = "graph"
    mtp_architectures = _WITH_MTP
    has_rpc = takes_patterns = takes_load_mode = True

    @classmethod
    def is_started_by(
        cls, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        has_own_split = any(pair in _OWN_SPLIT_MODES for pair in pairwise(words))
        return "ik_llama" in text or has_own_split or not _SPELLINGS.isdisjoint(words)

    def recognise_build(self, text: str, date: str = "") -> Build | None:
        """Its build numbers are its own."""
        return build_on(text) or build_on(date)

    def is_from(self, date: str) -> bool:
        return self.build.number >= (build_on(date) or Build()).number

    def refusal(self, spelling: str) -> str | None:
        if spelling in ("-fmoe", "--fused-moe") and self.is_from(_FUSES_BY_DEFAULT):
            return (
                None if self.is_benchmark else f"{spelling} is gone, and the default; leave it out."
            )
        return (
            f"{self.title} refuses {spelling}; {_REFUSED[spelling]}."
            if spelling in _REFUSED
            else None
        )

    def refusals(self, job: Job, settings: Settings) -> Iterator[str]:
        if "f8_e4m3" in (settings.cache_type_k, settings.cache_type_v):
            yield "ik_llama.cpp has no f8_e4m3 cache; write q8_0"
        if settings.numa == "mirror":
            yield "ik_llama.cpp refuses --numa mirror; write --numa distribute"

    def passes_on(self, spelling: str) -> bool:
        if self.tool == "llama-bench":
            return spelling in flag_table.BENCH_HARMLESS or spelling in WARNED
        return any(spelling in own for own in (flag_table.HARMLESS, flag_table.WARNED, WARNED))

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        is_fusing = self.is_from(_FUSES_BY_DEFAULT)
        defaults: dict[str, Any] = {"fused_moe": is_fusing}
        defaults["flash_attn"] = "on" if is_fusing else "off"
        if self.tool in ("server", "cli"):
            defaults["ctx"] = 0  # the model's whole length, and nothing shrinks it
        return super().build_defaults(settings) | defaults

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        if settings.overrides and not self.is_from(_KEEPS_BLANKS):
            trimmed = [rule._replace(pattern=rule.pattern.strip()) for rule in settings.overrides]
            settings = settings.stating(overrides=tuple(trimmed))
        if settings.swa_compress and job.model.architecture in _COMPRESSES_WINDOWS:
            return settings.with_defaults(swa_full=False)
        return settings

    def warnings(self, job: Job, settings: Settings) -> list[AnyNote]:
        found = super().warnings(job, settings)
        if settings.fused_moe and settings.has_overrides and self.is_from(_FUSES_BY_DEFAULT):
            parted = _parted_blocks(self.layout(job, settings, capacity_for(job).free))
            if parted:
                found.append(
                    f"The flags part ffn_gate_exps from ffn_up_exps in {len(parted)} block(s), "
                    f"from block {parted[0]}. {self.title} then copies the gate on every step, "
                    "which these speeds leave out; keep them together, or add -no-fmoe."
                )
        return found

    def layout(self, job: Job, settings: Settings, free_bytes: Floats) -> Layout:
        counted = [rule for rule in settings.overrides if rule.flag == "-ncmoe"]
        if counted and self.is_from(_TAKES_LAST_BLOCKS):
            patterns = tuple(rule for rule in settings.overrides if rule.flag != "-ncmoe")
            plain = super().layout(job, settings.stating(overrides=patterns), free_bytes)
            last = _last_blocks(plain, counted[-1].end_block or 0)
            settings = settings.stating(overrides=(*patterns, *last))
        layout = super().layout(job, settings, free_bytes)
        is_weighed = job.model.n_experts and self.is_from(_WEIGHS_UPLOADS)
        return _with_weighed_uploads(layout) if is_weighed else layout

    def lean_rule(self, blocks: int) -> Override:
        """Its -ncmoe has meant two things, and a pattern only one."""
        return experts_on_host(0, blocks)[0]

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("spec_type", "draft_model") and self.is_benchmark:
            return False
        if setting == "spec_type" and "draft-mtp" in settings.spec_type:
            return self.is_from(_HAS_SPEC_TYPES) and settings.parallel == 1
        return setting not in _LACKS

    def spell(self, flag: Flag, settings: Settings) -> list[str]:
        is_fusing, value = self.is_from(_FUSES_BY_DEFAULT), getattr(settings, flag.setting, None)
        if flag.setting == "op_offload":
            return ["-op", "-1,0"] * (flag.sets is False and not value)
        if flag.setting == "spec_type" and self.is_from(_HAS_SPEC_TYPES):
            kinds = [
                {"draft-mtp": "mtp", "draft-simple": "draft"}.get(kind)
                for kind in settings.spec_type
            ]
            return [
                word
                for kind in kinds
                if kind
                for word in (flag.name, f"{kind}:n_max={settings.draft_tokens}")
            ]
        if flag.setting == "draft_tokens" and settings.spec_type and self.is_from(_HAS_SPEC_TYPES):
            return []
        if self.tool == "llama-bench":
            return [flag.name, "1"] * (flag.sets is True is value) or super().spell(flag, settings)
        if flag.setting == "fused_moe" and value == is_fusing:
            return []
        if flag.setting == "flash_attn":
            is_on = value != "off"
            return ["-fa" if is_on else "-no-fa"] * (flag.sets is None and is_on != is_fusing)
        return super().spell(flag, settings)

    def invocation(self, model: Model, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """It has llama.cpp's programs, so their folder says which is meant."""
        variables, (_, *rest) = super().invocation(model, words)
        program = next(
            (name for name, tool in PROGRAM_TOOLS.items() if tool == self.tool), self.program
        )
        return variables, [f"ik_llama.cpp/build/bin/{program}", *rest]

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return with_latent_cache(model) if settings.mla else model

    def runtime(self, job: Job, settings: Settings) -> Runtime:
        return super().runtime(job, settings)._replace(fuses_recurrent=True)


def _parted_blocks(layout: Layout) -> list[int]:
    """The blocks whose gate and up are one operation, but are stored on two devices."""
    model = layout.model
    stored = dict(zip(model.table.names, layout.stored.tensors.tolist(), strict=True))
    types = {tensor.name: tensor.type for tensor in model.tensors}
    parted = []
    for block in range(model.n_running_blocks):
        gate, up = (f"blk.{block}.ffn_{name}_exps.weight" for name in ("gate", "up"))
        if types.get(gate) == types.get(up) and stored.get(gate) != stored.get(up):
            parted.append(block)
    return parted


@memoised
def _last_blocks(layout: Layout, count: int) -> list[Override]:
    """-ncmoe is shared out by the cards' blocks, and takes each one's last that have experts."""
    table = layout.model.table
    blocks = np.unique(table.layer[table.is_expert])
    homes = [
        device
        for device in dict.fromkeys(layout.home[blocks].tolist())
        if device != layout.devices.host
    ]
    owned = [blocks[layout.home[blocks] == device].tolist() for device in homes]
    total, rules, before = sum(map(len, owned)), [], 0
    count = min(count, total)
    for own in owned:
        taken = round(count * (before + len(own)) / total) - round(count * before / total)
        rules += experts_on_host(own[-min(taken, len(own))], own[-1] + 1) if taken else []
        before += len(own)
    return rules


@memoised
def _with_weighed_uploads(layout: Layout) -> Layout:
    """It uploads experts only once each would get as many tokens as a dense matrix needs."""
    model = layout.model
    tokens = math.ceil(layout.bulk_from_tokens * model.n_experts / model.experts_used)
    return replace(layout, experts_bulk_from_tokens=tokens)
