"""ik_llama.cpp, a fork of llama.cpp."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from simulator.domain.derived import with_latent_cache
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import CpuKernels, Layout, Runtime
from simulator.domain.store import cached
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.builds import Build, build_on, number_on
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.layout import split_weights
from simulator.engines.llama_cpp.engine import LlamaCpp
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.llama_cpp.flag_table import BENCH_HARMLESS
from simulator.engines.llama_cpp.ik_flags import SYNTAX, TELLING
from simulator.engines.llama_cpp.ik_placement import fitted_overrides, last_blocks, layers_by_bytes
from simulator.engines.llama_cpp.rules import BARE_FLASH_ATTN
from simulator.engines.runtime import context_of
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.task import Task
from simulator.units import MIB, Floats

_TITLE = "ik_llama.cpp"
_OWN_SPLIT_MODES = {(flag, mode) for flag in ("-sm", "--split-mode") for mode in ("graph", "attn")}

# When its rules changed, by its commits. Only the second date is approximate.
_WEIGHS_UPLOADS = number_on(2025, 6, 12)
_KEEPS_BLANKS = number_on(2025, 9, 1)
_FUSES_BY_DEFAULT = number_on(2025, 10, 25)
_FLASH_ATTN_NEEDS_VALUE = number_on(2025, 11, 13)
_TAKES_LAST_BLOCKS = number_on(2026, 3, 19)
_SPLITS_BYTES = number_on(2026, 3, 20)
_HAS_FIT = number_on(2026, 3, 25)
_HAS_SPEC_TYPES = number_on(2026, 6, 4)
_OFFLOADS_BY_DEFAULT = number_on(2026, 7, 30)
_HAS_EXPERT_CACHE = number_on(2026, 11)  # a guess: it came after the commit that was read
_USUAL_MARGIN_MIB = 1024

# The generating models of LLM_ARCH_NAMES in src/llama-arch.cpp, at commit 8337e4cd3.
_ARCHITECTURES_DATE = "August 2026"
_ARCHITECTURES = spellings("""
    llama llama4 deci falcon grok gpt2 gptj gptneox mpt baichuan starcoder refact bloom stablelm
    qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3next qwen3vl qwen3vlmoe qwen35moe qwen35 mellum
    phi2 phi3 plamo codeshell orion internlm2 minicpm gemma gemma2 gemma3 starcoder2 mamba xverse
    command-r dbrx olmo openelm arctic deepseek2 deepseek4 chatglm glm4 glm4moe bitnet bitnet-25
    bitnet-b1.58 t5 jais granite granitemoe cohere2 cohere2_moe dots1 ernie4_5 ernie4_5-moe
    hunyuan-moe gpt-oss bailingmoe2 bailingmoe3 minimax-m2 minimax-m3 smollm3 mistral3 mimo2
    seed_oss step35 laguna glm-dsa mistral4 gemma4 openpangu muse-glimmer
""")
# From llama_init_from_model in src/llama.cpp, at commit 8337e4cd3.
_WITH_MTP = spellings("glm4moe qwen35 qwen35moe gemma4 glm-dsa deepseek4 step35 openpangu")
_COMPRESSES_WINDOWS = ("deepseek4", "laguna", "openpangu")
_SPEC_TYPES = {"draft-mtp": "mtp", "draft-simple": "draft"}
_LACKS = spellings("""
    kv_unified swa_full ctx_per_slot lazy_mode pinned_host repack fit_ctx
    draft_ubatch upload_from_tokens draft_overrides
""")
_REFUSED: dict[str, Note] = {
    flag: notes.RefusedSpelling(flag, instead, _TITLE)
    for flag, instead in (
        ("-hf", ("-m",)),
        ("--spec-draft-n-max", ("--spec-type mtp:n_max=N", "draft:n_max=N")),
        ("-lm", ("--no-mmap", "--mlock")),
        ("--load-mode", ("--no-mmap", "--mlock")),
        ("-fitt", ("--fit-margin",)),
        ("--fit-target", ("--fit-margin",)),
        ("--no-op-offload", ("-op -1,0",)),
    )
}


class IkLlama(Family):
    about = About(
        _TITLE, _TITLE, "llama-server", aliases=("ik", "ikllama", "ik_llama"), speed_family="tuned"
    )
    own_syntax = SYNTAX
    own_takes = USUAL._replace(
        counts_from_first_block=False,
        patterns=True,
        expert_cache=True,
        load_mode=True,
        rpc=True,
        tensor_split_mode="graph",
        mtp_architectures=_WITH_MTP,
    )
    defaults = {"fit": False, "swa_full": True}
    rules_build = 6400

    def has(self, rule: str) -> bool:
        return self.is_from(_HAS_EXPERT_CACHE) if rule == "expert_cache" else super().has(rule)

    def is_from(self, number: int) -> bool:
        return self.build.number >= number

    @property
    def program(self) -> str:
        """It has llama.cpp's programs, so their folder says which is meant."""
        return f"ik_llama.cpp/build/bin/{LlamaCpp(self.tool).program}"

    @property
    def syntax(self) -> Syntax:
        refused = dict(_REFUSED)
        if self.is_from(_FUSES_BY_DEFAULT) and not self.is_benchmark:
            refused |= {flag: notes.NowTheDefault(flag) for flag in ("-fmoe", "--fused-moe")}
        if self.is_from(_FLASH_ATTN_NEEDS_VALUE):
            refused[BARE_FLASH_ATTN] = notes.BareFlashAttention()
        if self.is_from(_HAS_SPEC_TYPES):
            for flag in ("-mtp", "--multi-token-prediction"):
                refused[flag] = notes.RefusedSpelling(flag, ("--spec-type mtp:n_max=N",), _TITLE)
        syntax = self.own_syntax._replace(refused=refused)
        if self.tool == "llama-bench":
            return syntax._replace(passed_on=BENCH_HARMLESS)
        return syntax

    def is_started_by(
        self, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        has_own_split = any(pair in _OWN_SPLIT_MODES for pair in pairwise(words))
        return "ik_llama" in text or has_own_split or not TELLING.isdisjoint(words)

    def recognise_build(self, text: str, date: str = "") -> Build | None:
        """Its build numbers are its own, so only a date tells."""
        return build_on(text) or build_on(date)

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        defaults, is_fusing = super().build_defaults(settings), self.is_from(_FUSES_BY_DEFAULT)
        defaults |= {"fused_moe": is_fusing, "flash_attn": "on" if is_fusing else "off"}
        offloads = self.is_from(_OFFLOADS_BY_DEFAULT) or self.tool == "llama-bench"
        defaults["n_gpu_layers"] = ALL_LAYERS if offloads else 0
        if self.tool in ("server", "cli"):
            defaults["ctx"] = 0  # the model's whole length, and nothing shrinks it
        return defaults

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return with_latent_cache(model) if settings.mla else model

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        if "f8_e4m3" in (settings.cache_type_k, settings.cache_type_v):
            yield "ik_llama.cpp has no f8_e4m3 cache; write q8_0"
        if settings.numa == "mirror":
            yield "ik_llama.cpp refuses --numa mirror; write --numa distribute"
        if settings.fit and settings.has_overrides:
            yield "ik_llama.cpp refuses --fit beside -ot, -cmoe or -ncmoe; leave one of them out"

    def forcing_fit(self, settings: Settings) -> set[str]:
        return {"fit"} if settings.fit else set()

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        if settings.overrides and not self.is_from(_KEEPS_BLANKS):
            trimmed = [rule._replace(pattern=rule.pattern.strip()) for rule in settings.overrides]
            settings = settings.stating(overrides=tuple(trimmed))
        if settings.swa_compress and task.model.architecture in _COMPRESSES_WINDOWS:
            return settings.with_defaults(swa_full=False)
        return settings

    def choose(self, task: Task, settings: Settings) -> Settings:
        """Its --fit offloads every layer and leaves the context alone. The result replaces it."""
        settings = super().choose(task, settings)
        if not settings.fit or settings.has_overrides:
            return settings
        settings = settings.stating(n_gpu_layers=ALL_LAYERS, fit=False)
        limit = self._usable_bytes(task, settings.fit_target[0])
        rules = fitted_overrides(
            self.layout(task, settings), settings, lambda trial: limit - self.measure(task, trial)
        )
        return settings.stating(overrides=rules)

    def _usable_bytes(self, task: Task, margin_mib: float = _USUAL_MARGIN_MIB) -> Floats:
        return self.free_bytes(task) - margin_mib * MIB

    def usual_split(self, task: Task, layout: Layout) -> tuple[float, ...]:
        if not self.is_from(_SPLITS_BYTES):
            return super().usual_split(task, layout)
        usable = self._usable_bytes(task)[list(layout.group)]
        return tuple(float(max(mib, 1)) for mib in (usable // MIB).tolist())

    def _with_split_in_layers(self, task: Task, settings: Settings) -> Settings:
        """Restate its shares of bytes as the counts of layers that llama.cpp's rule takes."""
        plain = super().layout(task, settings.stating(overrides=()))
        if len(plain.group) < 2 or plain.cut or not settings.n_gpu_layers:
            return settings
        shares = self.usual_split(task, plain)
        if any(settings.tensor_split[: len(plain.group)]):
            shares = split_weights(settings, plain.group, self.free_bytes(task))
        layers = layers_by_bytes(plain, context_of(task, settings, plain), shares)
        return settings.stating(tensor_split=tuple(map(float, layers)))

    def layout(self, task: Task, settings: Settings) -> Layout:
        if self.is_from(_SPLITS_BYTES) and len(task.machine.all_gpus) + len(settings.rpc) > 1:
            settings = self._with_split_in_layers(task, settings)
        counted = [rule for rule in settings.overrides if rule.flag == "-ncmoe"]
        if counted and self.is_from(_TAKES_LAST_BLOCKS):
            patterns = tuple(rule for rule in settings.overrides if rule.flag != "-ncmoe")
            plain = super().layout(task, settings.stating(overrides=patterns))
            last = last_blocks(plain, counted[-1].end_block or 0)
            settings = settings.stating(overrides=(*patterns, *last))
        layout = super().layout(task, settings)
        is_weighed = task.model.n_experts and self.is_from(_WEIGHS_UPLOADS)
        return _with_weighed_uploads(layout) if is_weighed else layout

    def runtime(self, task: Task, settings: Settings) -> Runtime:
        runtime = super().runtime(task, settings)
        return runtime._replace(fuses_recurrent=True, cpu_kernels=CpuKernels.OTHER)

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        model = task.model
        # A what-if has no architecture to load.
        is_real = bool(model.entry or model.location or model.derived_spec)
        if is_real and model.architecture not in _ARCHITECTURES and not task.was_run:
            yield notes.NoLoader(_TITLE, model.architecture, _ARCHITECTURES_DATE)
        if settings.fused_moe and settings.has_overrides and self.is_from(_FUSES_BY_DEFAULT):
            parted = _parted_blocks(self.layout(task, settings))
            if parted:
                yield notes.PartedGate(_TITLE, tuple(parted))

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("spec_type", "draft_model") and self.is_benchmark:
            return False
        if setting == "spec_type" and "draft-mtp" in settings.spec_type:
            return self.is_from(_HAS_SPEC_TYPES) and settings.parallel == 1
        if setting in ("fit", "fit_target"):
            return self.is_from(_HAS_FIT)
        if setting in ("moe_cache_mib", "moe_cache_cpu_share"):
            return self.takes.expert_cache
        return setting not in _LACKS

    def spell(self, flag: Flag, settings: Settings) -> list[str]:
        is_fusing = self.is_from(_FUSES_BY_DEFAULT)
        has_types = bool(settings.spec_type) and self.is_from(_HAS_SPEC_TYPES)
        match flag.setting:
            case "fit" | "fit_target":  # What it found is written out.
                return []
            case "op_offload":
                return ["-op", "-1,0"] if flag.sets is False and not settings.op_offload else []
            case "spec_type" if has_types:
                words = []
                for kind in settings.spec_type:
                    if kind in _SPEC_TYPES:
                        words += [flag.name, f"{_SPEC_TYPES[kind]}:n_max={settings.draft_tokens}"]
                return words
            case "draft_tokens" if has_types:
                return []
            case _ if self.tool == "llama-bench":
                if flag.sets is True and getattr(settings, flag.setting) is True:
                    return [flag.name, "1"]
            case "fused_moe" if settings.fused_moe == is_fusing:
                return []
            case "flash_attn":
                is_on = settings.flash_attn != "off"
                if flag.sets is not None or is_on == is_fusing:
                    return []
                return ["-fa" if is_on else "-no-fa"]
        return super().spell(flag, settings)


def _parted_blocks(layout: Layout) -> list[int]:
    """Find the blocks whose gate and up are one operation, but are stored on two devices."""
    model = layout.model
    stored = dict(zip(model.table.names, layout.stored.tensors.tolist(), strict=True))
    types = {tensor.name: tensor.type for tensor in model.tensors}
    parted = []
    for block in range(model.n_running_blocks):
        gate, up = (f"blk.{block}.ffn_{name}_exps.weight" for name in ("gate", "up"))
        if types.get(gate) == types.get(up) and stored.get(gate) != stored.get(up):
            parted.append(block)
    return parted


@cached
def _with_weighed_uploads(layout: Layout) -> Layout:
    """It uploads experts only once each would get as many tokens as a dense matrix needs."""
    model = layout.model
    tokens = math.ceil(layout.bulk_from_tokens * model.n_experts / model.experts_used)
    return replace(layout, experts_bulk_from_tokens=tokens)
