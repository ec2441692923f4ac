"""The rules that vLLM and SGLang have in common."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from simulator.domain.devices import GROUP
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import Context, Layout, Runtime, Schedule, Where
from simulator.domain.store import cached
from simulator.domain.validation import PositiveCount
from simulator.engines.base import Engine, Takes
from simulator.engines.devices import device_name, visible_gpus
from simulator.engines.flags import Flag
from simulator.engines.layout import lay_out
from simulator.engines.placements import largest
from simulator.engines.runtime import context_of, runtime_of, usual_threads
from simulator.engines.servers import notes
from simulator.engines.settings import Settings
from simulator.engines.task import Task
from simulator.engines.values import read_value
from simulator.physics.memory.buffers import buffers_of
from simulator.physics.memory.footprint import footprint_of
from simulator.units import MIB, pad

_CACHE_DTYPES = {"f16": "auto", "bf16": "bfloat16", "f8_e4m3": "fp8_e4m3"}
_GIVEN_OTHERWISE = ("batch", "ubatch", "visible_devices", "by_hand", "has_e5m2_cache")
_CONTEXT_STEP, _SHORTEST_CONTEXT, _REPLY_TOKENS = 256, 4096, 256
# A context that a server sizes itself always fits, so it is put beyond the error of our own sums.
_UNSURE_BYTES = 512 * MIB


class ServerSettings(Settings):
    tensor_parallel: PositiveCount = 1
    pipeline_parallel: PositiveCount = 1
    max_sequences: PositiveCount | None = None  # that run at once
    has_e5m2_cache: bool = False  # the other float of 8 bits, which older cards need

    @property
    def n_cards(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel


def _cache_dtype(text: str) -> dict[str, Any]:
    e5m2 = {"has_e5m2_cache": True} if text == "fp8_e5m2" else {}
    return read_value("cache_types", text) | e5m2


CACHE_FLAG = Flag("--kv-cache-dtype", "cache_types", choices=_CACHE_DTYPES, read=_cache_dtype)
Own = TypeVar("Own", bound=ServerSettings)


class Server(Engine):
    takes = Takes(
        gguf=False,
        lacks_backends=("metal", "vulkan"),
        tensor_split_mode="tensor",
        long_context=False,
        context_per_sequence=True,
    )
    tensor_flag: ClassVar[str]
    pipeline_flag: ClassVar[str]
    sequences_flag: ClassVar[str]
    context_flag: ClassVar[str]
    lengtheners: ClassVar[frozenset[str]]  # flags and variables that allow a longer context

    def start_refusals(self, task: Task, settings: ServerSettings) -> Iterator[str]:
        model, title, count = task.model, self.about.title, len(cards_of(task, settings))
        if settings.n_cards > max(count, 1):
            yield (
                f"{self.tensor_flag} and {self.pipeline_flag} ask for {settings.n_cards} cards, "
                f"but the machine has {count} visible GPU(s)"
            )
        if _heads(model) % (size := settings.tensor_parallel):
            yield (
                f"{title} refuses {self.tensor_flag} {size}, which does not divide the "
                f"{_heads(model)} attention heads; use {self.pipeline_flag} {size}"
            )
        given = {word.partition("=")[0] for word in (*task.other_flags, *task.other_variables)}
        if (settings.ctx or 0) > model.longest_context and not given & self.lengtheners:
            yield (
                f"{title} refuses a context of {settings.ctx}, as {model.name} states "
                f"{model.training_context}; lower {self.context_flag}"
            )

    def start_warnings(self, task: Task, settings: ServerSettings) -> Iterator[Note]:
        title, users = self.about.title, task.workload.parallel
        if task.machine.os == "windows":
            yield notes.NeedsLinux(title)
        if settings.tensor_parallel > 1 and settings.pipeline_parallel > 1:
            yield notes.PipelineAsTensorSplit(settings.n_cards)
        if settings.n_cards == 1 and len(cards_of(task, settings)) > 1:
            yield notes.FirstCardOnly(title, f"{self.tensor_flag} or {self.pipeline_flag}")
        if settings.max_sequences and settings.max_sequences < users:
            yield notes.UsersQueue(self.sequences_flag, settings.max_sequences, users)

    def most_sequences(self, task: Task) -> float:
        assert isinstance(task.settings, ServerSettings)
        if not self.has_option_for("max_sequences", task.settings):
            return 1
        return task.settings.max_sequences or math.inf

    def with_slots(self, settings: Settings, count: int) -> Settings:
        is_open = not settings.states("max_sequences")
        if is_open and self.has_option_for("max_sequences", settings):
            return settings.stating(max_sequences=count)
        return settings

    def runtime(self, task: Task, settings: Settings) -> Runtime:
        runtime = runtime_of(task, settings, usual_threads(task.machine), self.is_benchmark)
        return runtime._replace(
            shares_tied_embedding=True, uploads_take_buffer=False, age_years=self.build.age_years
        )

    def has_room(self, task: Task, settings: Settings, spare_bytes: float = 0) -> bool:
        """Tell whether every card holds its weights and its context, with so much to spare."""
        schedule = self.schedule(task, settings)
        room = footprint_of(schedule, task.machine, task.capacity()).room
        is_capped = needed_cache_bytes(task, schedule) > schedule.runtime.most_cache_bytes
        return not is_capped and bool((room[list(schedule.layout.group)] >= spare_bytes).all())

    def longest_context(self, task: Task, settings: Settings) -> int:
        """Find how much of the settings' context the cache has room for."""
        asked = settings.ctx or task.model.training_context
        if asked <= _SHORTEST_CONTEXT or self.has_room(task, settings):
            return asked
        if settings.ctx and not self.has_room(task, settings.stating(ctx=_SHORTEST_CONTEXT)):
            return asked

        def holds(steps: int) -> bool:
            return self.has_room(task, settings.stating(ctx=steps * _CONTEXT_STEP), _UNSURE_BYTES)

        least, most = _SHORTEST_CONTEXT // _CONTEXT_STEP, asked // _CONTEXT_STEP
        return _CONTEXT_STEP * largest(least, most, holds)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("cache_type_k", "cache_type_v"):
            return settings.cache_type in _CACHE_DTYPES
        return setting in _GIVEN_OTHERWISE or super().has_option_for(setting, settings)

    def spelled(self, flags: Iterable[Flag], settings: Settings) -> list[str]:
        words = [word for flag in flags for word in flag.spell(settings)]
        if settings.states("has_e5m2_cache"):
            return ["fp8_e5m2" if word == "fp8_e4m3" else word for word in words]
        return words

    def arguments(self, settings: Settings) -> list[str]:
        return self.spelled(self.syntax.flags, settings)


def _heads(model: Model) -> int:
    return model.metadata.largest("attention.head_count")


def cards_of(task: Task, settings: Settings) -> list[int]:
    visible = visible_gpus(task.machine, settings)
    return [gpu for gpu in visible if not task.machine.gpus[gpu].integrated] or visible


def on_first_cards(task: Task, settings: Own) -> Own:
    """It takes the first cards, and either cuts every block over them or deals out blocks."""
    cards = cards_of(task, settings)
    if len(cards) <= 1:
        return settings
    used = cards[: settings.n_cards]
    return settings.stating(
        split_mode="tensor" if settings.tensor_parallel > 1 else "layer",
        devices=tuple(device_name(task.machine, settings, card) for card in used),
        tensor_split=(1.0,) * settings.n_cards,
    )


def spreads_of(task: Task, base: Own) -> list[Own]:
    """List one card, each number of them that a cut can take, and all of them in a pipeline."""
    count, spreads = len(cards_of(task, base)), [base]
    if count > 1 and not base.states("tensor_parallel", "pipeline_parallel"):
        for size in range(2, count + 1):
            if _heads(task.model) % size == 0:
                spreads.append(base.stating(tensor_parallel=size))
        spreads.append(base.stating(pipeline_parallel=count))
    return [on_first_cards(task, spread) for spread in spreads]


def pooled_context(task: Task, settings: Settings, layout: Layout) -> Context:
    """The context limits one request. All share one cache, which must hold what they use."""
    workload, longest = task.workload, settings.ctx or task.model.training_context
    if workload.conversation:
        each = max(workload.conversation.tokens, workload.depth)
    else:
        each = workload.depth + workload.prompt + _REPLY_TOKENS
    together = settings.parallel * pad(min(each, longest)) if settings.parallel > 1 else 0
    return context_of(task, settings.stating(ctx=max(longest, together)), layout)


def layout_on_cards(task: Task, settings: Settings) -> Layout:
    layout = lay_out(task, settings, task.capacity().free)
    return _with_inputs_on_cards(layout) if layout.group else layout


@cached
def _with_inputs_on_cards(layout: Layout) -> Layout:
    """Every tensor is on its layer's card, and the embeddings are on the first."""
    devices, first = layout.devices, GROUP if layout.cut else layout.group[0]
    card = np.append(layout.home, first)[layout.model.table.layer]
    return replace(
        layout,
        stored=Where(np.where(layout.lazy, devices.drive, card), layout.stored.caches),
        computed=Where(np.where(layout.lazy, devices.host, card), layout.computed.caches),
        pipelined=False,
    )


def needed_cache_bytes(task: Task, schedule: Schedule) -> float:
    """Size the cache of the fullest card, as far as the context alone decides it."""
    bare = schedule._replace(runtime=schedule.runtime._replace(least_cache_bytes=0))
    context = buffers_of(bare, task.machine).context
    return float(context[list(schedule.layout.group)].max(initial=0))
