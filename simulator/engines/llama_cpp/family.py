"""What the engines that follow llama.cpp's rules have in common."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.sandbox import check_time
from simulator.domain.schedule import CpuKernels, Layout, Runtime, Schedule
from simulator.engines import notes
from simulator.engines.base import Engine, Takes
from simulator.engines.by_hand import placed_by_hand, unmet_rules
from simulator.engines.devices import order_variables
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.hot_experts import with_options
from simulator.engines.layout import lay_out
from simulator.engines.llama_cpp.expert_cache import pool_flags, pool_of
from simulator.engines.llama_cpp.fit import fit
from simulator.engines.llama_cpp.flag_table import FORK_FLAGS, LLAMA_FLAGS
from simulator.engines.llama_cpp.hand_flags import nearest_flags
from simulator.engines.llama_cpp.programs import verb_for
from simulator.engines.llama_cpp.rules import FIRST_BUILD, IGNORED_VARIABLES, UNTRIMMED
from simulator.engines.llama_cpp.spelling import Dialect
from simulator.engines.locations import local_name
from simulator.engines.runtime import context_of, counted_bytes, runtime_of, usual_threads
from simulator.engines.settings import ALL_LAYERS, AUTO, HOT_SETTINGS, Override, Settings
from simulator.engines.shells import shell_line
from simulator.engines.task import Task
from simulator.units import Floats

# Those with a graph for their MTP block, in src/models at llama.cpp's commit f5e6915c2.
_WITH_MTP = spellings("""
    bailingmoe3 cohere2moe deepseek2 deepseek32 deepseek4 deepseek41 glm-dsa glm4moe glm5-next hy_v3
    mellum mimo2 nemotron_h_moe qwen35 qwen35moe qwen3next qwen4exp step35 xing4_0
""")
USUAL = Takes(
    layers=True,
    split=True,
    overrides=True,
    open_context=True,
    quantised_cache=True,
    mtp_architectures=_WITH_MTP,
)
PLACED_BY_FIT = frozenset({"n_gpu_layers", "tensor_split", "overrides"})
_FORK_SETTINGS = frozenset(flag.setting for flag in FORK_FLAGS)


class Family(Engine):
    """A member states its flags and defaults, and replaces the steps in which it differs."""

    own_syntax: ClassVar[Syntax] = Syntax()
    own_takes: ClassVar[Takes] = USUAL  # in its current build
    defaults: ClassVar[Mapping[str, Any]] = {}

    @property
    def rules_build(self) -> int:
        """Return the build of llama.cpp whose rules it keeps."""
        return self.build.number

    def has(self, rule: str) -> bool:
        return self.rules_build >= FIRST_BUILD[rule]

    @property
    def syntax(self) -> Syntax:
        if self.has("ignores_old_variables"):
            return self.own_syntax._replace(refused=IGNORED_VARIABLES)
        return self.own_syntax

    @cached_property
    def takes(self) -> Takes:
        own = self.own_takes
        return own._replace(
            fit=own.fit and self.has("fit"),
            open_context=self.has("fit") and not self.is_benchmark,
            expert_cache=own.expert_cache and self.has("expert_cache"),
            draft_without_type=own.draft_without_type or not self.has("spec_types"),
            tensor_split_in_plans=own.tensor_split_in_plans and self.has("tensor_split"),
        )

    # Reading

    def apply_defaults(self, settings: Settings) -> Settings:
        return settings.with_defaults(**self.build_defaults(settings) | dict(self.defaults))

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        """Return the defaults that depend on the build or on the program."""
        defaults: dict[str, Any] = {}
        is_bench = self.tool == "llama-bench"
        if not self.has("automatic_defaults") or (is_bench and not self.has("compact_buffers")):
            defaults["flash_attn"] = "off"
        if is_bench:
            defaults["fit"] = settings.states("fit_target", "fit_ctx")
        if not self.has("window_cache"):
            defaults["swa_full"] = True
        return defaults

    # Settling

    def settle(self, task: Task, settings: Settings) -> Settings:
        settings = self.in_common_terms(task, settings)
        if settings.by_hand:
            settings = self._with_rules_as_flags(task, settings)
        return self.choose(task, settings)

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        """Restate its own ways of placing as layers and overrides."""
        return settings

    def _with_rules_as_flags(self, task: Task, settings: Settings) -> Settings:
        """Where it has flags for a placement by hand, the answer is that of those flags."""
        settings = settings.with_open_layers_on_gpus(task.machine)
        settings = nearest_flags(task, settings, self.takes, partial(self.layout, task))
        if unmet_rules(self.layout(task, settings), settings.by_hand):
            return settings
        return settings.stating(by_hand=())

    def choose(self, task: Task, settings: Settings) -> Settings:
        """Fill in what the user left open of the context and the placement."""
        can_fit = self.takes.fit and settings.allows_fit
        if settings.ctx is None and not can_fit:
            settings = settings.stating(ctx=0)
        # A program around the library counts the layers itself, even in a build without --fit.
        counts_layers = self.own_takes.fit and not self.about.is_reference
        if can_fit or (counts_layers and settings.n_gpu_layers == AUTO):
            settings = self.fitted(task, settings)
        if settings.n_gpu_layers == AUTO and task.machine.has_more_than_host:
            return settings.stating(n_gpu_layers=ALL_LAYERS)
        return settings

    def discarded_by_fit(self, task: Task) -> Iterator[Note]:
        """Name the user's flags that have no effect, since the engine was made to fit."""
        forcing, placing = (
            tuple(flag for name, flag in task.spelled.items() if name in names)
            for names in (self.forcing_fit(task.settings), PLACED_BY_FIT)
        )
        if forcing and placing:
            yield notes.DiscardedByFit(self.label, forcing, placing)

    def fitted(self, task: Task, settings: Settings) -> Settings:
        return fit(task, settings, self.free_bytes(task), partial(self.measure, task))

    def free_bytes(self, task: Task) -> Floats:
        return task.capacity(self.about.overhead_mib).free

    def measure(self, task: Task, settings: Settings) -> Floats:
        check_time()
        return counted_bytes(self.schedule(task, settings), task.machine)

    # Scheduling

    def schedule(self, task: Task, settings: Settings) -> Schedule:
        layout = placed_by_hand(self.layout(task, settings), settings.by_hand)
        auto_flash = self.has("compact_buffers") or not _has_sinks_on_host(layout)
        context = context_of(task, settings, layout, auto_flash)
        runtime = self.runtime(task, settings)
        hot = with_options(layout, settings, pool_of(layout, settings, self.free_bytes(task)))
        if task.draft is None:
            return Schedule(layout, context, runtime, hot)
        drafting = task.with_workload(projector_mib=0, cache_bits=None)
        draft = self.schedule(
            replace(drafting, model=task.draft, draft=None),
            _draft_settings(settings, task.draft, context.n_ctx),
        )
        return Schedule(layout, context, runtime, hot, draft, settings.draft_tokens)

    def layout(self, task: Task, settings: Settings) -> Layout:
        return lay_out(task, settings, self.free_bytes(task), self.has("output_layer_first"))

    def default_threads(self, machine: Machine) -> int:
        return usual_threads(machine)

    def runtime(self, task: Task, settings: Settings) -> Runtime:
        is_compact = self.has("compact_buffers")
        runtime = runtime_of(task, settings, self.default_threads(task.machine), self.is_benchmark)
        return runtime._replace(
            half_masks=is_compact,
            widens_cache_in_buffer=is_compact,
            keeps_all_logits=self.is_benchmark or not is_compact,
            shares_tied_embedding=is_compact,
            rotates_cache=self.has("rotation_buffers"),
            uploads_all_experts=not self.has("uploads_used_experts"),
            fuses_recurrent=self.has("fused_recurrent"),
            fuses_experts=self.has("fused_sycl_experts"),
            cpu_kernels=CpuKernels.TILED if self.has("tiled_products") else CpuKernels.BY_ROW,
            trims_last_block=task.model.architecture not in UNTRIMMED,
            age_years=self.build.age_years,
            mixes_prompts=self.tool == "batched-bench",
        )

    def hot_flags(self, task: Task, settings: Settings) -> Settings | None:
        has_cache = self.takes.expert_cache and self.has_option_for("moe_cache_mib", settings)
        asked = self.schedule(task, settings) if has_cache else None
        return asked and pool_flags(asked, settings, self.free_bytes(task))

    # Spelling

    @property
    def dialect(self) -> Dialect:
        is_bench = self.tool == "llama-bench"
        return Dialect(self.rules_build, is_bench, self.own_takes.tensor_split_mode)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting == "spec_type":
            return "draft-mtp" not in settings.spec_type
        return setting not in _FORK_SETTINGS

    def arguments(self, settings: Settings) -> list[str]:
        """Its own spelling replaces llama.cpp's, where that takes a value."""
        own = {flag.setting: flag for flag in reversed(self.own_syntax.flags)}
        stated, words = settings.model_fields_set, []
        for flag in (*LLAMA_FLAGS, *FORK_FLAGS):
            if flag.setting in stated and self.has_option_for(flag.setting, settings):
                spelled = own.get(flag.setting, flag) if flag.sets is None else flag
                words += self.spell(spelled, settings)
        return words

    def spell(self, flag: Flag, settings: Settings) -> list[str]:
        if flag.setting == "overrides":
            return self.dialect.override_words(settings.overrides, self.own_syntax.flags)
        return self.dialect.spell(flag, settings)

    def variables(self, task: Task) -> dict[str, str]:
        settings, variables = task.settings, order_variables(task.machine)
        if settings.managed_memory:
            variables["GGML_CUDA_ENABLE_UNIFIED_MEMORY"] = "1"
        if settings.states("upload_from_tokens"):
            variables["GGML_OP_OFFLOAD_MIN_BATCH"] = str(settings.upload_from_tokens)
        if not settings.graphs:
            variables["GGML_CUDA_DISABLE_GRAPHS"] = "1"
        return variables | dict(task.other_variables)

    def command(self, task: Task, shell: str) -> str:
        words = [*self.arguments(task.settings), *self.other_words(task), *task.other_flags]
        return self.command_with(task, words, shell)

    def command_with(self, task: Task, words: Sequence[str], shell: str) -> str:
        """Spell the command that starts its program on the task's model, with these arguments."""
        program, *leading = self.program.split()
        leading += verb_for(task.program, program)
        call = [task.program or program, *leading, *self.model_words(task.model), *words]
        return shell_line(self.variables(task), call, shell)

    @property
    def program(self) -> str:
        return self.about.program

    def model_words(self, model: Model) -> list[str]:
        return [str(self.own_syntax.model_flag), local_name(model)]

    def other_words(self, task: Task) -> list[str]:
        """Return what a command needs beside its model and its settings."""
        return []


def _has_sinks_on_host(layout: Layout) -> bool:
    """In older builds, attention sinks in a block that misses the GPUs end flash attention."""
    model = layout.model
    if not layout.group or "attn_sinks.weight" not in model.stems.get(0, ()):
        return False
    return layout.devices.host in layout.home[: model.n_running_blocks]


def _draft_settings(settings: Settings, draft: Model, n_ctx: int) -> Settings:
    layers = ALL_LAYERS if settings.draft_layers == AUTO else settings.draft_layers
    overrides = settings.draft_overrides
    if draft.is_mtp_head:  # it is the model's last block, so -ngl 0 and -cmoe reach it too
        if settings.n_gpu_layers == 0:
            layers = 0
        if Override.cpu_moe() in settings.overrides:
            overrides = (Override.cpu_moe(),)
    return settings.unstating(HOT_SETTINGS).stating(
        n_gpu_layers=layers,
        overrides=overrides,
        by_hand=(),
        ctx=n_ctx,
        ubatch=settings.draft_ubatch or settings.ubatch,
        cache_type_k=settings.draft_cache_type_k,
        cache_type_v=settings.draft_cache_type_v,
        moe_cache_mib=0,
    )
