"""vLLM's flags and rules."""

import math
import re
from collections.abc import Callable, Iterator

from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import Layout, Schedule
from simulator.engines import notes
from simulator.engines.base import About, Engine, Takes
from simulator.engines.by_hand import placed_by_hand, unmet_rules
from simulator.engines.checkpoints import FORMATS, as_published
from simulator.engines.devices import device_name, group_of, visible_gpus
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.layout import lay_out
from simulator.engines.locations import local_name, on_hub
from simulator.engines.placements import largest
from simulator.engines.runtime import context_of, counted_bytes, runtime_of, usual_threads
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.shells import shell_line
from simulator.engines.task import Task
from simulator.engines.values import pieces_of
from simulator.engines.vllm.offload import VllmSettings, offloaded
from simulator.units import GIB

_BATCH_BY_VRAM = ((160, 16384), (70, 8192), (0, 2048))  # tokens, from so many GiB
_CACHE_DTYPES = {"f16": "auto", "bf16": "bfloat16", "f8_e4m3": "fp8_e4m3"}
_LONGER_CONTEXT = {"--hf-overrides", "--rope-scaling", "VLLM_ALLOW_LONG_MAX_MODEL_LEN"}
_GIVEN_OTHERWISE = ("batch", "ubatch", "visible_devices", "by_hand")


def _names_flag(spelling: str, setting: str) -> Flag:
    return Flag(spelling, setting, takes_words=True, read=lambda text: {setting: pieces_of(text)})


def _model_names(names: dict[str, str], settings: Settings) -> dict[str, str]:
    """owner/name:QUANT is a GGUF file on the Hub."""
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+:[\w.-]+", names.get("model", "")):
        return {"hf": names["model"]}
    return names


class Vllm(Engine):
    about = About("vllm", "vLLM", "vllm serve", started_as=("vllm",), is_validated=False)
    takes = Takes(tensor_split_mode="tensor", long_context=False)
    syntax = Syntax(
        flags=(
            Flag("--cpu-offload-gb", "cpu_offload_gib"),
            _names_flag("--cpu-offload-params", "offload_params"),
            _names_flag("--offload-params", "prefetch_params"),
            Flag("--offload-backend", "offload_backend"),
            Flag("--offload-group-size", "offload_group_size"),
            Flag("--offload-num-in-group", "offload_num_in_group"),
            Flag("--offload-prefetch-step", "offload_prefetch_step"),
            Flag("--max-model-len", "ctx"),
            Flag("--max-num-batched-tokens", "batch_and_ubatch"),
            Flag("--gpu-memory-utilization", "gpu_memory_utilization"),
            Flag("--enforce-eager", "graphs", "", False),
            Flag("--tensor-parallel-size -tp", "tensor_parallel"),
            Flag("--pipeline-parallel-size -pp", "pipeline_parallel"),
            Flag("--kv-cache-dtype", "cache_types", choices=_CACHE_DTYPES),
        ),
        settings_type=VllmSettings,
        harmless=spellings("""
            --served-model-name --trust-remote-code --dtype --max-num-seqs --tool-call-parser
            --host --port --api-key --enable-auto-tool-choice --reasoning-parser --hf-token --seed
            --enable-prefix-caching --chat-template --device --hf-overrides --rope-scaling
            --tokenizer
        """),
        warned=spellings("""
            --enable-expert-parallel -ep --speculative-config --quantization -q
            --kv-cache-memory-bytes
        """),
        model_flag=None,
        model_names=_model_names,
        only_borrows=spellings("model hf hf_file ctx parallel ubatch cache_type_k cache_type_v"),
    )

    def apply_defaults(self, settings: Settings) -> Settings:
        return settings.with_defaults(
            n_gpu_layers=ALL_LAYERS, load_mode="none", ubatch=2048, flash_attn="on", ctx=0
        )

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return as_published(model)

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        model, own, count = task.model, _own(settings), len(_cards(task, settings))
        if own.n_cards > max(count, 1):
            yield (
                f"-tp and -pp ask for {own.n_cards} cards, "
                f"but the machine has {count} visible GPU(s)"
            )
        if task.machine.backend in ("metal", "vulkan"):
            yield f"vLLM does not run on {task.machine.backend}; llama.cpp does"
        if _heads(model) % own.tensor_parallel:
            yield (
                f"vLLM refuses -tp {own.tensor_parallel}, which does not divide the "
                f"{_heads(model)} attention heads; use -pp {own.tensor_parallel}"
            )
        is_extended = _LONGER_CONTEXT & {*task.other_flags, *task.other_variables}
        if (settings.ctx or 0) > model.longest_context and not is_extended:
            yield (
                f"vLLM refuses a context of {settings.ctx}, as {model.name} states "
                f"{model.training_context}; lower --max-model-len"
            )

    def settle(self, task: Task, settings: Settings) -> Settings:
        settings = _on_its_cards(task, _own(settings))
        return _with_rules_as_budget(task, settings) if settings.by_hand else settings

    def schedule(self, task: Task, settings: Settings) -> Schedule:
        own = _own(settings)
        layout = placed_by_hand(_layout(task, own), own.by_hand)
        prefetches = own.prefetches and bool(task.machine.gpus)
        runtime = runtime_of(task, own, usual_threads(task.machine), self.is_benchmark)._replace(
            claimed_share=own.gpu_memory_utilization,
            shares_tied_embedding=True,
            uploads_take_buffer=False,
            uploads_all_experts=prefetches,
            prefetched_blocks=own.offload_prefetch_step if prefetches else 0,
            age_years=self.build.age_years,
        )
        return Schedule(layout, context_of(task, own, layout), runtime)

    def placements(self, task: Task, fits: Callable[[Settings], bool]) -> list[Settings]:
        """Try one card, each number of them that -tp takes, and all of them in a pipeline."""
        base = _own(task.settings)
        count, spreads = len(_cards(task, base)), [base]
        if count > 1 and not base.states("tensor_parallel", "pipeline_parallel"):
            for size in range(2, count + 1):
                if _heads(task.model) % size == 0:
                    spreads.append(base.stating(tensor_parallel=size))
            spreads.append(base.stating(pipeline_parallel=count))
        return [self._least_offload(task, _on_its_cards(task, one), fits) for one in spreads]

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
        share = capacity.size * base.gpu_memory_utilization - capacity.overhead
        gpus = list(group_of(task.machine, base))

        def fits_in_share(spared_gib: int) -> bool:
            trial = offloading.stating(cpu_offload_gib=most_gib - spared_gib)
            if not fits(trial):
                return False
            left = share - counted_bytes(self.schedule(task, trial), task.machine)
            return bool((left[gpus] > GIB / 8).all())

        budget = most_gib - largest(0, most_gib, fits_in_share)
        return offloading.stating(cpu_offload_gib=budget) if budget else base

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        own = _own(settings)
        if task.model.quant not in FORMATS:
            yield notes.NeedsGgufPlugin()
        unused_filter = own.offload_params if own.prefetches else own.prefetch_params
        if unused_filter:
            yield notes.IdleOffloadFilter()
        if own.tensor_parallel > 1 and own.pipeline_parallel > 1:
            yield notes.PipelineAsTensorSplit(own.n_cards)
        if own.n_cards == 1 and len(_cards(task, own)) > 1:
            yield notes.FirstCardOnly()

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("cache_type_k", "cache_type_v"):
            return settings.cache_type in _CACHE_DTYPES
        return setting in _GIVEN_OTHERWISE or super().has_option_for(setting, settings)

    def command(self, task: Task, shell: str) -> str:
        call = [task.program or "vllm", "serve", _model_name(task.model)]
        call += [*self.arguments(task.settings), *task.other_flags]
        return shell_line(self.variables(task), call, shell)


def _own(settings: Settings) -> VllmSettings:
    assert isinstance(settings, VllmSettings)
    return settings


def _heads(model: Model) -> int:
    return model.metadata.largest("attention.head_count")


def _cards(task: Task, settings: Settings) -> list[int]:
    visible = visible_gpus(task.machine, settings)
    return [gpu for gpu in visible if not task.machine.gpus[gpu].integrated] or visible


def _on_its_cards(task: Task, settings: VllmSettings) -> VllmSettings:
    """It takes the first cards: -tp cuts every block over them, and -pp deals out blocks."""
    machine, cards = task.machine, _cards(task, settings)
    smallest_gib = min((machine.gpus[card].vram_gib for card in cards), default=0)
    tokens = next(tokens for least, tokens in _BATCH_BY_VRAM if smallest_gib >= least)
    settings = settings.with_defaults(batch=max(tokens, settings.ubatch), ubatch=tokens)
    if machine.backend in ("cuda", "rocm"):  # their cache grows as far as it can
        settings = settings.with_defaults(gpu_memory_utilization=1.0)
    if len(cards) <= 1:
        return settings
    return settings.stating(
        split_mode="tensor" if settings.tensor_parallel > 1 else "layer",
        devices=tuple(device_name(machine, settings, card) for card in cards[: settings.n_cards]),
        tensor_split=(1.0,) * settings.n_cards,
    )


def _layout(task: Task, settings: VllmSettings) -> Layout:
    layout = lay_out(task, settings, task.capacity().free)
    return offloaded(layout, settings.offload) if layout.group else layout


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
    if model.quant in FORMATS and not model.location:
        is_released = model.quant == model.checkpoint_format and model.checkpoint_repository
        return model.checkpoint_repository if is_released else model.placeholder
    hub = on_hub(model)
    if hub and not hub.file:
        return f"{hub.repository}:{hub.quant or model.quant}"
    return local_name(model)
