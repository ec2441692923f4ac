"""MLX's rules, as the source of mlx-lm 0.32.0 has them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.derived import with_metadata
from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import Context, Schedule
from simulator.engines.base import About, Engine, Takes
from simulator.engines.by_hand import placed_by_hand
from simulator.engines.flags import Syntax
from simulator.engines.mlx import checkpoints, notes
from simulator.engines.mlx.options import FLAGS, OTHER_FLAGS, PROGRAMS, SYNTAXES, MlxSettings
from simulator.engines.runtime import runtime_of, usual_threads
from simulator.engines.servers.notes import UsersQueue
from simulator.engines.servers.server import layout_on_cards
from simulator.engines.settings import ALL_LAYERS, NO_LIMIT, Settings
from simulator.engines.shells import shell_line
from simulator.engines.task import Task
from simulator.errors import RefusedError
from simulator.physics.memory.context import block_bytes
from simulator.physics.memory.footprint import footprint_of
from simulator.units import GIB, MIB, pad

_STEP_TOKENS = 2048
_WARNING_SHARE = 0.9  # of the wired limit, from which it warns of the weights' size
_SPARE_GIB = 1  # a plan's usual margin
_WIDEST_FUSED_HEAD = 128  # A prompt's attention with wider heads writes all its scores.
_MAKE_OWN_CACHE = ("llama", "mistral3", "mimo2")  # as do all with a window, a state or an indexer
# These have no flag: a cache grows as it is used, and a batch as requests come.
_SIZED_BY_USE = ("ctx", "parallel", "batch", "by_hand", "fit_target")


class Mlx(Engine):
    about = About(
        "mlx",
        "MLX",
        PROGRAMS["server"],
        aliases=("mlx-lm", "mlx_lm.server"),
        speed_family="mlx",
        is_scored_apart=True,
    )
    takes = Takes(
        gguf=False,
        quants=checkpoints.QUANTS,
        architectures=checkpoints.ARCHITECTURES,
        context_per_sequence=True,
    )

    @property
    def syntax(self) -> Syntax:
        return SYNTAXES.get(self.tool, SYNTAXES["server"])

    def is_started_by(self, program: str, *_: object) -> bool:
        return program == PROGRAMS[self.tool]

    def apply_defaults(self, settings: Settings) -> Settings:
        return settings.with_defaults(
            n_gpu_layers=ALL_LAYERS,
            load_mode="none",
            lazy_mode="off",
            cache_ram_mib=NO_LIMIT,
            ubatch=_STEP_TOKENS,
            batch=max(settings.ubatch, _STEP_TOKENS),
        )

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        model, most = checkpoints.as_held(model), _own(settings).max_kv_size
        if not most or _makes_own_cache(model):
            return model
        window = {"attention.sliding_window": most, "attention.sliding_window_pattern": 0}
        return with_metadata(model, **window)

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        own, model = _own(settings), task.model
        if own.kv_bits and any(cache.window for cache in model.caches):
            cause = "--max-kv-size" if own.max_kv_size else f"{model.name}'s sliding window"
            yield f"MLX cannot quantise the cache of {cause}; leave --kv-bits out"
        if task.draft and any(cache.kind == "recurrent" for cache in model.caches):
            yield f"MLX takes no draft model for {model.name}, whose state cannot be rolled back"

    def most_sequences(self, task: Task) -> float:
        own = _own(task.settings)
        if self._tool_for(own) != "server" or task.draft:
            return own.parallel if self.is_benchmark else 1
        return own.max_sequences if own.states("max_sequences") else math.inf

    def with_slots(self, settings: Settings, count: int) -> Settings:
        is_open = self._tool_for(settings) == "server" and not settings.states("max_sequences")
        return settings.stating(max_sequences=count) if is_open else settings

    def settle(self, task: Task, settings: Settings) -> Settings:
        if not runs_on(task.machine):
            raise RefusedError("MLX is modelled only on one Mac with Apple silicon, under macOS")
        return settings.stating(ctx=settings.ctx or task.model.training_context)

    def schedule(self, task: Task, settings: Settings) -> Schedule:
        layout = placed_by_hand(layout_on_cards(task, settings), settings.by_hand)
        runtime = runtime_of(task, settings, usual_threads(task.machine), False)._replace(
            shares_tied_embedding=True,
            uploads_take_buffer=False,
            samples=False,  # on the GPU, while the next step is being set up
        )
        schedule = Schedule(layout, _context(task, _own(settings)), runtime)
        if self._tool_for(settings) == "server":
            kept = _kept_prompt_bytes(schedule, _own(settings))
            schedule = schedule._replace(runtime=runtime._replace(prompt_cache_bytes=kept))
        if task.draft is None:
            return schedule
        drafting = replace(task, model=checkpoints.as_held(task.draft), draft=None)
        draft = self.schedule(drafting, settings.stating(by_hand=()))
        return schedule._replace(draft=draft, draft_tokens=settings.draft_tokens)

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        own, model, users = _own(settings), task.model, task.workload.parallel
        if not task.was_run:
            if model.architecture not in checkpoints.ARCHITECTURES:
                yield notes.UnknownToMlx(model.architecture)
            elif not checkpoints.known_name(model):
                flags = checkpoints.convert_flags(model.quant)
                yield notes.NoKnownDownload(model.label, model.checkpoint_repository, flags)
            if (tool := self._tool_for(own)) != self.tool and self.tool in PROGRAMS:
                others = {flag.name for flag in self.syntax.flags if flag.spell(own)}
                others -= {flag.name for flag in FLAGS[tool]} | {"--batch-size"}
                yield notes.OtherProgram(PROGRAMS[tool], tuple(sorted(others)))
        yield from self._about_wired_limit(task, settings)
        if own.max_kv_size and not any(cache.window == own.max_kv_size for cache in model.caches):
            yield notes.MaxKvIgnored(model.name)
        if task.draft and users > 1:
            yield notes.DraftStopsBatching()
        elif users > own.max_sequences:
            yield UsersQueue("--decode-concurrency", own.max_sequences, users)

    def _about_wired_limit(self, task: Task, settings: Settings) -> Iterator[Note]:
        """It wires as much as Metal recommends, which is the GPU's share of the memory."""
        held = footprint_of(self.schedule(task, settings), task.machine, task.capacity())
        limit = held.capacity[0]
        if held.short[0] and held.ram_left > 2 * _SPARE_GIB * GIB:
            needed_gib = math.ceil(held.total[0] / GIB) + _SPARE_GIB
            yield notes.OverWiredLimit(limit / GIB, needed_gib, needed_gib * 1024)
        elif not held.short[0] and task.model.file_bytes > _WARNING_SHARE * limit:
            yield notes.NearWiredLimit(limit / GIB)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("cache_type_k", "cache_type_v"):
            return settings.states("kv_bits")
        if setting == "spec_type":
            return settings.spec_type == ("draft-simple",)
        if setting == "ubatch":
            return any(flag.setting == setting for flag in FLAGS[self._tool_for(settings)])
        return setting in _SIZED_BY_USE or super().has_option_for(setting, settings)

    def _tool_for(self, settings: Settings) -> str:
        """Only mlx_lm.generate has every flag for the cache."""
        tool = self.tool if self.tool in PROGRAMS else "server"
        lacking = {flag.setting for flag in FLAGS["cli"]} - {flag.setting for flag in FLAGS[tool]}
        return "cli" if settings.states(*lacking) else tool

    def arguments(self, settings: Settings) -> list[str]:
        flags, words = FLAGS[self._tool_for(settings)], list[str]()
        for flag in flags:
            if flag.setting == "cache_ram_mib" and settings.states(flag.setting):
                words += [flag.name, f"{max(settings.cache_ram_mib * MIB // 10**6, 1)}MB"]
            else:
                words += flag.spell(settings)
        return words

    def command(self, task: Task, shell: str) -> str:
        tool, settings = self._tool_for(task.settings), task.settings
        if task.draft:
            settings = settings.stating(draft_model=_name_of(checkpoints.as_held(task.draft)))
        call = [PROGRAMS[tool], "--model", _name_of(task.model), *self.arguments(settings)]
        if tool == "bench":
            reply = max(2 * (task.workload.depth - task.workload.prompt), 128)
            call += ["-p", str(task.workload.prompt), "-g", str(reply)]
        return shell_line(task.other_variables, [*call, *_flags_for(tool, task)], shell)


def runs_on(machine: Machine) -> bool:
    return machine.backend == "metal" and machine.has_integrated_gpu and not machine.remotes


def _own(settings: Settings) -> MlxSettings:
    assert isinstance(settings, MlxSettings)
    return settings


def _name_of(model: Model) -> str:
    return checkpoints.known_name(model) or model.placeholder


def _flags_for(tool: str, task: Task) -> Iterator[str]:
    """Keep the user's other flags, unless only another of its programs has them."""
    foreign = frozenset().union(*OTHER_FLAGS.values()) - OTHER_FLAGS[tool]
    is_kept = True
    for word in task.other_flags:
        if word.startswith("-") and not word[1:2].isdigit():
            is_kept = word.partition("=")[0] not in foreign
        if is_kept:
            yield word


def _kept_prompt_bytes(schedule: Schedule, settings: MlxSettings) -> float:
    """The server keeps the caches of so many earlier prompts, each as long as it grew."""
    one = schedule.context._replace(streams=1, sequences=1)
    by_cache = block_bytes(schedule.model, one, 1, False)
    each = float(by_cache @ [len(blocks) for blocks in schedule.model.caches.values()])
    most = math.inf if settings.cache_ram_mib == NO_LIMIT else settings.cache_ram_mib * MIB
    return min(settings.kept_prompts * each, most)


def _makes_own_cache(model: Model) -> bool:
    is_plain = all(cache.kind in ("full", "MLA") and not cache.window for cache in model.caches)
    return model.architecture in _MAKE_OWN_CACHE or not is_plain


def _context(task: Task, settings: MlxSettings) -> Context:
    """Each sequence has a cache of its own, and a batch is padded to the longest."""
    model, cells = task.model, pad(settings.ctx or task.model.training_context)
    is_quantised = settings.kv_bits and cells > settings.quantized_kv_start
    bits = settings.kv_bits + 32 / settings.kv_group_size if is_quantised else 16
    bits = task.workload.cache_bits or bits
    widest = max((cache.key_values // cache.kv_heads for cache in model.caches), default=0)
    return Context(
        cells=cells,
        streams=settings.parallel,
        sequences=settings.parallel,
        ubatch=min(settings.ubatch, cells),
        key_bits=bits,
        value_bits=bits,
        flash_attn=widest <= _WIDEST_FUSED_HEAD and not is_quantised,
    )
