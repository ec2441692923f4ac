"""vLLM. Its offloaded weights live in RAM and cross the link; the CPU computes nothing."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from simulator.domain.devices import GROUP
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
from simulator.domain.schedule import Layout, Runtime, Where
from simulator.domain.tensors import Role
from simulator.domain.validation import LOWER_CASE, Count, Mebibytes, Positive, PositiveCount
from simulator.engines.base import Engine, LayOut
from simulator.engines.checkpoints import FORMATS, as_published
from simulator.engines.flags import Flag, spellings
from simulator.engines.job import Job
from simulator.engines.llama_cpp.devices import device_name, group_of, visible_gpus
from simulator.engines.llama_cpp.fit import Measure
from simulator.engines.llama_cpp.placements import largest
from simulator.engines.locations import local_name, on_hub
from simulator.engines.settings import ALL_LAYERS, HandRule, Settings
from simulator.engines.values import pieces_of
from simulator.errors import RefusedError
from simulator.physics.memory.capacity import Capacity
from simulator.units import GIB, Floats, Mask

# The segments of its parameter names, which --cpu-offload-params matches whole.
_SEGMENTS = {
    Role.MIXER: {"self_attn", "linear_attn"},
    Role.ROUTER: {"mlp", "gate"},
    Role.EXPERT: {"mlp", "experts"},
    Role.SHARED_EXPERT: {"mlp", "shared_expert", "shared_experts"},
    Role.DENSE_FFN: {"mlp"},
}
# The settings that are also read in llama.cpp's spelling.
_COMMON = ("model", "hf", "hf_file", "ctx", "parallel", "ubatch", "cache_type_k", "cache_type_v")


_BATCH_BY_VRAM = ((160, 16384), (70, 8192), (0, 2048))  # tokens, from so many GiB
_CACHE_DTYPES = {"f16": "auto", "bf16": "bfloat16", "f8_e4m3": "fp8_e4m3"}
_LONGER_CONTEXT = ("--hf-overrides", "--rope-scaling", "VLLM_ALLOW_LONG_MAX_MODEL_LEN")
_GIVEN_OTHERWISE = ("batch", "ubatch", "visible_devices", "by_hand")


class VllmSettings(Settings):
    cpu_offload_gib: Mebibytes = 0
    offload_params: tuple[str, ...] = ()
    prefetch_params: tuple[str, ...] = ()
    offload_backend: Annotated[Literal["auto", "uva", "prefetch"], LOWER_CASE] = "auto"
    offload_group_size: Count = 0
    offload_num_in_group: PositiveCount = 1
    offload_prefetch_step: PositiveCount = 1
    gpu_memory_utilization: Annotated[Positive, Field(le=1)] = 0.92
    tensor_parallel: PositiveCount = 1
    pipeline_parallel: PositiveCount = 1

    @property
    def prefetches(self) -> bool:
        return bool(self.offload_group_size) and self.offload_backend != "uva"


class _Offload(NamedTuple):
    params: tuple[str, ...]
    budget_bytes: float  # for each card
    group_size: int  # of blocks, if the last few of each are prefetched instead
    in_group: int


def _own(settings: Settings) -> VllmSettings:
    assert isinstance(settings, VllmSettings)
    return settings


def _cards(job: Job, settings: Settings) -> list[int]:
    visible = visible_gpus(job.machine, settings)
    return [gpu for gpu in visible if not job.machine.gpus[gpu].integrated] or visible


def _divides_heads(model: Model, size: int) -> bool:
    return model.metadata.largest("attention.head_count") % size == 0


def _names_flag(spelling: str, setting: str) -> Flag:
    return Flag(spelling, setting, takes_words=True, read=lambda text: {setting: pieces_of(text)})


class Vllm(Engine):
    name, title = "vllm", "vLLM"
    program = "vllm serve"
    settings_type = VllmSettings
    own_flags = (
        Flag("--cpu-offload-gb", "cpu_offload_gib"),
        _names_flag("--cpu-offload-params", "offload_params"),
        _names_flag("--offload-params", "prefetch_params"),
        Flag("--offload-backend", "offload_backend"),
        Flag("--offload-group-size", "offload_group_size"),
        Flag("--offload-num-in-group", "offload_num_in_group"),
        Flag("--offload-prefetch-step", "offload_prefetch_step"),
        Flag("--max-model-len", "ctx"),
        Flag("--max-num-batched-tokens", "batch_and_ubatch"),
        Flag("--kv-cache-dtype", "cache_types"),
        Flag("--gpu-memory-utilization", "gpu_memory_utilization"),
        Flag("--enforce-eager", "graphs", "", False),
        Flag("--tensor-parallel-size -tp", "tensor_parallel"),
        Flag("--pipeline-parallel-size -pp", "pipeline_parallel"),
    )
    warned_flags = spellings("""
        --enable-expert-parallel -ep --speculative-config --quantization -q --kv-cache-memory-bytes
    """)
    harmless_flags = spellings("""
        --served-model-name --trust-remote-code --dtype --max-num-seqs --tool-call-parser
        --host --port --api-key --enable-auto-tool-choice --reasoning-parser --enable-prefix-caching
        --hf-token --seed --chat-template --device --hf-overrides --rope-scaling --tokenizer
    """)
    model_flag = None
    defaults = {
        "n_gpu_layers": ALL_LAYERS,
        "load_mode": "none",
        "ubatch": 2048,
        "flash_attn": "on",
        "ctx": 0,
    }
    tensor_split_mode = "tensor"
    refuses_long_context = True
    is_validated = takes_layers = takes_split = takes_block_quantised_cache = False

    def takes(self, flag: Flag) -> bool:
        return flag in self.own_flags or flag.setting in _COMMON

    def model_extras(self, extras: dict[str, str], settings: Settings) -> dict[str, str]:
        """owner/name:QUANT is a GGUF file on the Hub."""
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+:[\w.-]+", extras.get("model", "")):
            return {"hf": extras["model"]}
        return extras

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return as_published(model)

    def refusals(self, job: Job, settings: Settings) -> Iterator[str]:
        model, size = job.model, _own(settings).tensor_parallel
        if job.machine.backend in ("metal", "vulkan"):
            yield f"vLLM does not run on {job.machine.backend}; llama.cpp does"
        if not _divides_heads(model, size):
            heads = model.metadata.largest("attention.head_count")
            yield (
                f"vLLM refuses -tp {size}, which does not divide the {heads} attention heads; "
                f"use -pp {size}"
            )
        given = (*job.other_flags, *job.other_variables)
        is_extended = any(word in _LONGER_CONTEXT for word in given)
        if (settings.ctx or 0) > model.longest_context and not is_extended:
            yield (
                f"vLLM refuses a context of {settings.ctx}, as {model.name} states "
                f"{model.training_context}; lower --max-model-len"
            )

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        """It takes the first cards: -tp cuts every block over them, and -pp deals out blocks."""
        own, cards = _own(settings), _cards(job, settings)
        size = min((job.machine.gpus[card].vram_gib for card in cards), default=0)
        tokens = next(tokens for least, tokens in _BATCH_BY_VRAM if size >= least)
        settings = settings.with_defaults(batch=max(tokens, settings.ubatch), ubatch=tokens)
        if job.machine.backend in ("cuda", "rocm"):  # their cache grows as far as it can
            settings = settings.with_defaults(gpu_memory_utilization=1.0)
        count = own.tensor_parallel * own.pipeline_parallel
        if count == 1 and len(cards) <= 1:
            return settings
        if count > len(cards):
            raise RefusedError(
                f"-tp and -pp ask for {count} cards, "
                f"but the machine has {len(cards)} visible GPU(s)"
            )
        return settings.stating(
            split_mode="tensor" if own.tensor_parallel > 1 else "layer",
            devices=tuple(device_name(job.machine, settings, card) for card in cards[:count]),
            tensor_split=(1.0,) * count,
        )

    def nearest_flags(
        self, job: Job, settings: Settings, rules: tuple[HandRule, ...], lay_out: LayOut
    ) -> Settings:
        """Its one way to keep weights in RAM is a budget, which it fills from the first block."""
        from simulator.engines.by_hand import placed_by_hand

        table, wanted = job.model.table, placed_by_hand(lay_out(settings), rules)
        away = (wanted.stored.tensors >= wanted.devices.host) & ~wanted.lazy
        if not away.any() or not wanted.group or _own(settings).prefetches:
            return settings
        gib = table.n_bytes[away].sum() / GIB / (len(wanted.group) if wanted.cut else 1)
        return settings.stating(
            cpu_offload_gib=math.floor(gib * 1e6) / 1e6,  # any more would take the next tensor too
            offload_params=("experts",) * bool(table.is_expert[away].all()),
        )

    def layout(self, job: Job, settings: Settings, free_bytes: Floats) -> Layout:
        own, layout = _own(settings), super().layout(job, settings, free_bytes)
        offload = _Offload(
            own.prefetch_params if own.prefetches else own.offload_params,
            own.cpu_offload_gib * GIB,
            own.offload_group_size * own.prefetches,
            own.offload_num_in_group,
        )
        return _offloaded(layout, offload) if layout.group else layout

    def runtime(self, job: Job, settings: Settings) -> Runtime:
        own, runtime = _own(settings), super().runtime(job, settings)
        prefetches = own.prefetches and bool(job.machine.gpus)
        return runtime._replace(
            claimed_share=own.gpu_memory_utilization,
            rotates_cache=False,
            uploads_take_buffer=False,
            uploads_all_experts=prefetches or runtime.uploads_all_experts,
            prefetched_blocks=own.offload_prefetch_step * prefetches,
        )

    def warnings(self, job: Job, settings: Settings) -> list[AnyNote]:
        own, found = _own(settings), super().warnings(job, settings)
        size, stages = own.tensor_parallel, own.pipeline_parallel
        if job.model.quant not in FORMATS:
            found.append("vLLM reads a GGUF file only with the package vllm-gguf-plugin.")
        if own.offload_params if own.prefetches else own.prefetch_params:
            found.append(
                "--cpu-offload-params filters only --cpu-offload-gb, and --offload-params only "
                "--offload-group-size; the other one offloads whole layers."
            )
        if size > 1 and stages > 1:
            found.append(f"-tp with -pp is predicted as -tp {size * stages}.")
        if size * stages == 1 and len(_cards(job, settings)) > 1:
            found.append("vLLM uses only the first card unless -tp or -pp gives it more.")
        return found

    def all_on_gpus(self, settings: Settings) -> Settings:
        return super().all_on_gpus(settings).stating(cpu_offload_gib=0)

    @property
    def takes_overrides(self) -> bool:
        return False

    def own_placements(
        self,
        job: Job,
        base: Settings,
        capacity: Capacity,
        measure: Measure,
        fits: Callable[[Settings], bool],
    ) -> Iterator[Settings]:
        """On one card, on each number of them that -tp takes, and on all in a pipeline."""
        count, spreads = len(_cards(job, base)), [base]
        if count > 1 and not job.settings.states("tensor_parallel", "pipeline_parallel"):
            sizes = [size for size in range(2, count + 1) if _divides_heads(job.model, size)]
            spreads += [base.stating(tensor_parallel=size) for size in sizes]
            spreads.append(base.stating(pipeline_parallel=count))
        for spread in spreads:
            settled = self.in_common_terms(job, spread)
            yield self._least_offload(job, settled, capacity, measure, fits)

    def _least_offload(
        self,
        job: Job,
        base: Settings,
        capacity: Capacity,
        measure: Measure,
        fits: Callable[[Settings], bool],
    ) -> Settings:
        """What fits in its share of the memory, with experts alone offloaded if it may choose."""
        if job.settings.states("cpu_offload_gib", "offload_group_size"):
            return base
        only_experts = job.model.n_experts and not _own(base).offload_params
        offloading = base.stating(offload_params=("experts",)) if only_experts else base
        most = int(job.model.file_bytes / GIB) + 1
        share = capacity.size * _own(base).gpu_memory_utilization - capacity.overhead
        gpus = list(group_of(job.machine, base))

        def fits_in_share(spared: int) -> bool:
            trial = offloading.stating(cpu_offload_gib=most - spared)
            return fits(trial) and bool(((share - measure(trial))[gpus] > GIB / 8).all())

        budget = most - largest(0, most, fits_in_share)
        return offloading.stating(cpu_offload_gib=budget) if budget else base

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("cache_type_k", "cache_type_v"):
            return settings.cache_type_k == settings.cache_type_v in _CACHE_DTYPES
        return setting in _GIVEN_OTHERWISE or any(f.setting == setting for f in self.own_flags)

    def arguments(self, settings: Settings) -> list[str]:
        others = [flag for flag in self.own_flags if flag.setting != "cache_types"]
        words = [word for flag in others for word in self.spell(flag, settings)]
        if settings.states("cache_type_k") and self.has_option_for("cache_type_k", settings):
            words += ["--kv-cache-dtype", _CACHE_DTYPES[settings.cache_type_k]]
        return words

    def model_words(self, model: Model) -> list[str]:
        """A checkpoint is a folder or a repository, and anything else a GGUF file."""
        if model.quant in FORMATS and not model.location:
            is_released = model.quant == model.checkpoint_format and model.checkpoint_repository
            return [model.checkpoint_repository if is_released else model.placeholder]
        hub = on_hub(model)
        if hub and not hub.file:
            return [f"{hub.repository}:{hub.quant or model.quant}"]
        return [local_name(model)]


@memoised
def _offloaded(layout: Layout, offload: _Offload) -> Layout:
    model, table, devices = layout.model, layout.model.table, layout.devices
    device = np.append(layout.home, GROUP if layout.cut else layout.group[0])[table.layer]
    eligible = _named(model, offload.params) & (table.layer >= 0) & (table.layer < model.n_blocks)
    if size := offload.group_size:
        streamed = eligible & (table.layer % size >= size - offload.in_group)
    else:
        streamed = np.zeros_like(eligible)
        budget = offload.budget_bytes * (len(layout.group) if layout.cut else 1)
        for gpu in (GROUP,) if layout.cut else layout.group:  # whole parameters, up to the budget
            sizes = table.n_bytes * (eligible & (device == gpu))
            streamed |= (sizes > 0) & (sizes.cumsum() - sizes < budget)
    stored = np.where(layout.lazy, devices.drive, np.where(streamed, devices.host, device))
    return replace(
        layout,
        stored=Where(stored, layout.stored.caches),
        computed=Where(np.where(layout.lazy, devices.host, device), layout.computed.caches),
        pipelined=False,
    )


@memoised
def _named(model: Model, wanted: tuple[str, ...]) -> Mask:
    table = model.table

    def matches(name: str, role: int) -> bool:
        segments = _SEGMENTS.get(Role(role), set())
        if role == Role.EXPERT:
            segments = segments | {"w2_weight" if "down" in name else "w13_weight"}
        return not wanted or any(set(option.split(".")) <= segments for option in wanted)

    return np.array([matches(*tensor) for tensor in zip(table.names, table.role, strict=True)])
