"""vLLM's rules, as the source of 0.36.0 has them."""

import math
from collections.abc import Callable, Iterator

from simulator.domain.machine import Gpu
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import Layout, Schedule
from simulator.engines.base import About
from simulator.engines.by_hand import placed_by_hand, unmet_rules
from simulator.engines.devices import group_of
from simulator.engines.hot_experts import with_options
from simulator.engines.locations import local_name, on_hub
from simulator.engines.notes import NotModelled
from simulator.engines.placements import largest
from simulator.engines.runtime import counted_bytes
from simulator.engines.servers import notes
from simulator.engines.servers.checkpoints import as_published, checkpoint_name, names_gguf
from simulator.engines.servers.server import (
    Server,
    cards_of,
    layout_on_cards,
    needed_cache_bytes,
    on_first_cards,
    pooled_context,
    spreads_of,
)
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.shells import shell_line
from simulator.engines.task import Task
from simulator.engines.vllm.offload import offloaded, pinning_padding
from simulator.engines.vllm.options import QUANTIZATION_FORMATS, SYNTAX
from simulator.engines.vllm.settings import VllmSettings
from simulator.units import F16_BYTES, F32_BYTES, GIB, MIB

_KEPT_SMALL = ("A100", "GB10")  # whatever their memory
_F32_STATES = ("qwen35", "qwen35moe", "nemotron_h", "nemotron_h_moe")
_PLANNED_SEQUENCES = 4  # so that a second request need not wait for the first


class Vllm(Server):
    about = About("vllm", "vLLM", "vllm serve", started_as=("vllm",), is_validated=False)
    syntax = SYNTAX
    tensor_flag, pipeline_flag = "-tp", "-pp"
    sequences_flag, context_flag = "--max-num-seqs", "--max-model-len"
    lengtheners = frozenset({"--hf-overrides", "--rope-scaling", "VLLM_ALLOW_LONG_MAX_MODEL_LEN"})

    def apply_defaults(self, settings: Settings) -> Settings:
        return settings.with_defaults(
            n_gpu_layers=ALL_LAYERS, load_mode="none", ubatch=2048, flash_attn="on", ctx=0
        )

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return as_published(model)

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        own = _with_card_defaults(task, _own(settings))
        yield from self.start_refusals(task, own)
        if own.cache_bytes and not own.fits_context:
            schedule = self.schedule(task, on_first_cards(task, own))
            needed = max(needed_cache_bytes(task, schedule), _state_bytes(task.model, own))
            if needed > own.cache_bytes:
                yield (
                    f"vLLM needs {needed / MIB:,.0f} MiB of cache, but --kv-cache-memory-bytes "
                    f"gives {own.cache_bytes / MIB:,.0f}; raise it, or lower --max-model-len "
                    "or --max-num-seqs"
                )

    def settle(self, task: Task, settings: Settings) -> Settings:
        own = on_first_cards(task, _with_card_defaults(task, _own(settings)))
        if own.by_hand:
            own = _with_rules_as_budget(task, own)
        if own.fits_context and not own.states("ctx"):
            return own.stating(ctx=self.longest_context(task, own))
        return own.stating(ctx=own.ctx or task.model.training_context)

    def schedule(self, task: Task, settings: Settings) -> Schedule:
        own = _own(settings)
        layout = placed_by_hand(_layout(task, own), own.by_hand)
        prefetches = own.prefetches and bool(task.machine.gpus)
        may_pin = own.may_pin(task.machine)
        is_pinned = may_pin and not own.disables_pinning
        sends_whole = prefetches or own.disables_uva or not may_pin  # or else it is read in place
        runtime = self.runtime(task, own)._replace(
            claimed_share=1.0 if own.cache_bytes else own.gpu_memory_utilization,
            least_cache_bytes=own.cache_bytes or _state_bytes(task.model, own),
            most_cache_bytes=own.cache_bytes or math.inf,
            pinned=is_pinned or not sends_whole,
            host_padding_bytes=pinning_padding(layout) if is_pinned else 0,
            uploads_all_experts=sends_whole,
            prefetched_blocks=own.offload_prefetch_step if prefetches else 0,
        )
        hot = with_options(layout, own, None)
        return Schedule(layout, pooled_context(task, own, layout), runtime, hot)

    def placements(self, task: Task, fits: Callable[[Settings], bool]) -> list[Settings]:
        base = _own(task.settings)
        if not base.states("max_sequences"):
            base = base.stating(max_sequences=max(task.workload.parallel, _PLANNED_SEQUENCES))
        if not base.may_pin(task.machine) and not base.states("pins_in_wsl"):
            base = base.stating(pins_in_wsl=True)
        return [self._least_offload(task, spread, fits) for spread in spreads_of(task, base)]

    def _least_offload(
        self, task: Task, base: VllmSettings, fits: Callable[[Settings], bool]
    ) -> Settings:
        """Offload just enough to fit its share of the memory, and only experts if it may."""
        if base.states("cpu_offload_gib", "offload_group_size"):
            return base
        offloading = base
        if task.model.n_experts and not base.offload_params:
            offloading = base.stating(offload_params=("experts",))
        most_gib, capacity = int(task.model.file_bytes / GIB) + 1, task.capacity()
        gpus = list(group_of(task.machine, base))

        def fits_in_share(spared_gib: int) -> bool:
            trial = offloading.stating(cpu_offload_gib=most_gib - spared_gib)
            if not fits(trial):
                return False
            schedule = self.schedule(task, trial)
            share = capacity.size * schedule.runtime.claimed_share - capacity.overhead
            return bool(((share - counted_bytes(schedule, task.machine))[gpus] > GIB / 8).all())

        budget = most_gib - largest(0, most_gib, fits_in_share)
        return offloading.stating(cpu_offload_gib=budget) if budget else base

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        own, model = _own(settings), task.model
        yield from self.start_warnings(task, own)
        if names_gguf(model):
            yield notes.NeedsGgufPlugin()
        elif own.quantization and model.quant not in QUANTIZATION_FORMATS.get(own.quantization, ()):
            yield NotModelled("--quantization", own.quantization)
        if own.expert_parallel and own.tensor_parallel > 1:
            yield NotModelled("--enable-expert-parallel")
        unused_filter = own.offload_params if own.prefetches else own.prefetch_params
        if unused_filter:
            yield notes.IdleOffloadFilter()
        if (own.cpu_offload_gib or own.prefetches) and not own.may_pin(task.machine):
            yield notes.UnpinnedInWsl()
        if (state_bytes := _state_bytes(model, own)) and not self._fits_states(task, own):
            yield notes.StatesFillCache(own.max_sequences or 0, state_bytes / MIB)

    def _fits_states(self, task: Task, settings: VllmSettings) -> bool:
        """It does unless one sequence would fit where all of them do not."""
        alone = settings.stating(max_sequences=1)
        return self.has_room(task, settings) or not self.has_room(task, alone)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        of_variables = {flag.setting for flag in SYNTAX.variables.values()}
        is_own = setting == "fits_context" or setting in of_variables
        return is_own or super().has_option_for(setting, settings)

    def variables(self, task: Task) -> dict[str, str]:
        stated = {
            name: str(int(getattr(task.settings, flag.setting)))
            for name, flag in SYNTAX.variables.items()
            if task.settings.states(flag.setting)
        }
        return stated | super().variables(task)

    def command(self, task: Task, shell: str) -> str:
        call = [task.program or "vllm", "serve", _model_name(task.model)]
        call += [*self.arguments(task.settings), *task.other_flags]
        return shell_line(self.variables(task), call, shell)


def _own(settings: Settings) -> VllmSettings:
    assert isinstance(settings, VllmSettings)
    return settings


def _with_card_defaults(task: Task, settings: VllmSettings) -> VllmSettings:
    machine, cards = task.machine, cards_of(task, settings)
    tokens, sequences = _batch_defaults(machine.gpus[cards[0]] if cards else None)
    settings = settings.with_defaults(
        batch=max(tokens, settings.ubatch), ubatch=tokens, max_sequences=sequences
    )
    if machine.backend in ("cuda", "rocm") and settings.has_extensible_cache:
        return settings.with_defaults(gpu_memory_utilization=1.0)
    return settings


def _batch_defaults(card: Gpu | None) -> tuple[int, int]:
    """Give the tokens and the sequences of a batch, which go by the first card."""
    if card and card.vram_gib >= 160:
        return 16384, 1024
    if card and card.vram_gib >= 70 and not any(name in card.name for name in _KEPT_SMALL):
        return 8192, 1024
    return 2048, 256


def _state_bytes(model: Model, settings: VllmSettings) -> float:
    """Its graphs need a block of the cache for each sequence, if the model is a hybrid.

    A block holds one recurrent state for each layer of a group, and a group has as many layers as
    the rarest kind of layer.
    """
    state_values = max((cache.state_values for cache in model.caches), default=0)
    if not state_values or not settings.graphs:
        return 0
    layers = min(len(blocks) for blocks in model.caches.values())
    value_bytes = F32_BYTES if model.architecture in _F32_STATES else F16_BYTES
    return (settings.max_sequences or 0) * layers * state_values * value_bytes / settings.n_cards


def _layout(task: Task, settings: VllmSettings) -> Layout:
    return offloaded(layout_on_cards(task, settings), settings)


def _with_rules_as_budget(task: Task, settings: VllmSettings) -> VllmSettings:
    """Its one way to keep weights in RAM is a budget, which it fills from the first block."""
    table, wanted = task.model.table, placed_by_hand(_layout(task, settings), settings.by_hand)
    away = wanted.off_gpus & ~wanted.lazy
    if away.any() and wanted.group and not settings.prefetches:
        gib = table.n_bytes[away].sum() / GIB / (len(wanted.group) if wanted.cut else 1)
        settings = settings.stating(
            cpu_offload_gib=math.floor(gib * 1e6) / 1e6,  # any more would take the next tensor too
            offload_params=("experts",) if table.is_expert[away].all() else (),
        )
    if unmet_rules(_layout(task, settings), settings.by_hand):
        return settings
    return settings.stating(by_hand=())


def _model_name(model: Model) -> str:
    """A checkpoint is a folder or a repository, and anything else a GGUF file."""
    if not names_gguf(model):
        return model.location.removeprefix("hf://") or checkpoint_name(model, model.quant)
    hub = on_hub(model)
    if hub and not hub.file:
        return f"{hub.repository}:{hub.quant or model.quant}"
    return local_name(model)
