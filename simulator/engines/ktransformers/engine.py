"""KTransformers' rules, as the source of sglang-kt and kt-kernel 0.7.2 has them.

Its older program took every weight from one GGUF file and kept all experts on the CPU.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from simulator.domain.derived import with_latent_cache
from simulator.domain.devices import GROUP
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import Layout, Schedule, Where
from simulator.domain.store import cached
from simulator.engines.base import About
from simulator.engines.builds import number_on
from simulator.engines.by_hand import placed_by_hand, unmet_rules
from simulator.engines.hot_experts import with_options
from simulator.engines.ktransformers import memory, weights
from simulator.engines.ktransformers.hot_set import hot_set_flags, hot_set_of
from simulator.engines.ktransformers.options import FLAGS, OLDER_FLAGS, SYNTAX
from simulator.engines.ktransformers.settings import KTransformersSettings, own_settings
from simulator.engines.layout import lay_out
from simulator.engines.locations import local_name
from simulator.engines.placements import largest
from simulator.engines.runtime import usual_threads
from simulator.engines.servers import notes
from simulator.engines.servers.checkpoints import checkpoint_name, released_format
from simulator.engines.servers.server import (
    Server,
    cards_of,
    layout_on_cards,
    on_first_cards,
    pooled_context,
    spreads_of,
)
from simulator.engines.settings import ALL_LAYERS, Override, Settings
from simulator.engines.shells import shell_line
from simulator.engines.task import Task

_FIRST_WITH_SGLANG = number_on(2025, 10, 10)
_OLDER_CONTEXT, _OLDER_CHUNK = 8192, 2048
_ONLY_CURRENT = ("expert_method", "expert_path", "gpu_experts", "gpu_expert_ratio", "thread_pools")
_SHORT_WINDOWS = ("deepseek4", "deepseek41")  # any other window layer keeps most tokens, or all
_MXFP4_PREFILL_BLOCKS = 4  # two as they arrive, and two as they are computed


class KTransformers(Server):
    about = About(
        "ktransformers",
        "KTransformers",
        "python -m sglang.launch_server",
        aliases=("kt",),
        speed_family="tuned",
    )
    syntax = SYNTAX
    tensor_flag, pipeline_flag = "--tp", "--pp"
    sequences_flag, context_flag = "--max-running-requests", "--context-length"
    lengtheners = frozenset(
        {"--json-model-override-args", "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"}
    )

    # Reading

    def is_started_by(
        self, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        return program.startswith("ktransformers") or any(w.startswith("--kt-") for w in words)

    def _is_older(self, settings: Settings) -> bool:
        is_old = own_settings(settings).is_older or self.build.number < _FIRST_WITH_SGLANG
        return is_old and not settings.states(*_ONLY_CURRENT)

    def apply_defaults(self, settings: Settings) -> Settings:
        return settings.with_defaults(
            n_gpu_layers=ALL_LAYERS,
            load_mode="none",
            numa="mirror",
            op_offload=False,
            flash_attn="on",
            ctx=_OLDER_CONTEXT if self._is_older(settings) else 0,
            ubatch=_OLDER_CHUNK,
        )

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        if not self._is_older(settings):
            model = weights.as_held(model, own_settings(settings))
        return with_latent_cache(model)

    # Scheduling

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        own = own_settings(settings)
        yield from self.start_refusals(task, own)
        if not self._is_older(own) and task.model.n_experts and cards_of(task, own):
            method = weights.method_on(task.machine, task.model, own)
            yield from weights.method_refusals(task.model, task.machine, method)

    def settle(self, task: Task, settings: Settings) -> Settings:
        own = own_settings(settings)
        if self._is_older(own):
            own = own.resolving(overrides=(Override.cpu_moe(),))
            return self._without_idle_rules(task, own.stating(ctx=own.ctx))
        own = self._without_idle_rules(task, _with_machine_stated(task, on_first_cards(task, own)))
        asked = own.ctx or task.model.training_context
        if own.cache_tokens and own.cache_tokens < asked:
            own = own.stating(ctx=own.cache_tokens)
        return own.stating(ctx=self.longest_context(task, own))

    def _without_idle_rules(self, task: Task, own: KTransformersSettings) -> KTransformersSettings:
        if own.by_hand and not unmet_rules(self._layout(task, own), own.by_hand):
            return own.stating(by_hand=())
        return own

    def schedule(self, task: Task, settings: Settings) -> Schedule:
        own = own_settings(settings)
        layout = placed_by_hand(self._layout(task, own), own.by_hand)
        hot = with_options(layout, own, None if self._is_older(own) else hot_set_of(layout, own))
        schedule = Schedule(layout, pooled_context(task, own, layout), self.runtime(task, own), hot)
        if self._is_older(own) or not layout.group:
            return schedule
        if layout.bulk(schedule.context.ubatch):
            schedule = _with_room_for_prefill(schedule, own)
        return schedule._replace(runtime=memory.with_cache_pool(task, own, schedule))

    def _layout(self, task: Task, settings: KTransformersSettings) -> Layout:
        if self._is_older(settings):
            return lay_out(task, settings, task.capacity().free)
        layout, model = layout_on_cards(task, settings), task.model
        if not layout.group or not model.n_experts:
            return layout
        return _with_experts_on_host(layout, settings.gpu_prefill_tokens)

    def hot_flags(self, task: Task, settings: Settings) -> Settings | None:
        own = own_settings(settings)
        return None if self._is_older(own) else hot_set_flags(self.schedule(task, own), own)

    def placements(self, task: Task, fits: Callable[[Settings], bool]) -> list[Settings]:
        """Give each choice of cards the most experts that fit beside the cache."""
        base = own_settings(task.settings)
        if self._is_older(base) or not cards_of(task, base):
            return [base]

        def filled(spread: KTransformersSettings) -> Settings:
            spread = spread.stating(static_share=memory.static_share(task, spread))
            if spread.states("gpu_experts", "gpu_expert_ratio", "hot_experts"):
                return spread
            count = largest(0, task.model.n_experts, lambda n: fits(spread.stating(gpu_experts=n)))
            return spread.stating(gpu_experts=count)

        # Each stage of a pipeline would bind its threads to the same cores.
        spreads = spreads_of(task, base)
        return [filled(one) for one in spreads if one.pipeline_parallel == base.pipeline_parallel]

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        own, asked = own_settings(settings), task.settings.ctx or 0
        if not cards_of(task, own):
            yield notes.NeedsGpu()
        if self._is_older(own):
            yield notes.OlderProgram()
            return
        yield from self.start_warnings(task, own)
        if own.expert_path and not own.states("gpu_experts", "gpu_expert_ratio"):
            yield notes.NoExpertCount()
        if own.expert_strategy == "frequency" and not own.picks_by_use:
            yield notes.NoExpertProfile()
        if own.ctx and own.ctx < asked:
            yield notes.CacheShortensContext(asked, own.ctx)
        if task.model.table.named(r"_exps\.bias").any():
            yield notes.ExpertBiases(task.model.name)

    # Spelling

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if self._is_older(settings):
            own = {"is_older", "checkpoint_path", "ubatch", "batch", "visible_devices", "by_hand"}
            return setting in own or any(flag.setting == setting for flag in OLDER_FLAGS)
        return setting == "is_older" or super().has_option_for(setting, settings)

    def arguments(self, settings: Settings) -> list[str]:
        if self._is_older(settings):
            return self.spelled(OLDER_FLAGS, settings)
        if settings.states("expert_method") and not settings.states("gpu_expert_ratio"):
            settings = settings.stating(gpu_experts=own_settings(settings).gpu_experts)
        return self.spelled(FLAGS, settings.without({"checkpoint_path", "expert_path"}))

    def command(self, task: Task, shell: str) -> str:
        own, model = own_settings(task.settings), task.model
        if self._is_older(own):
            checkpoint = own.checkpoint_path or checkpoint_name(model, released_format(model))
            call = ["python", "-m", "ktransformers.server.main", "--model_path", checkpoint]
            call += ["--gguf_path", local_name(model)]
        else:
            paths = weights.paths_of(model, own)
            call = [*self.about.program.split(), "--model-path", paths["checkpoint_path"]]
            call += ["--kt-weight-path", paths["expert_path"]]
        call += [*self.arguments(own), *task.other_flags]
        return shell_line(self.variables(task), call, shell)


def _with_machine_stated(task: Task, settings: KTransformersSettings) -> KTransformersSettings:
    """It has no default for its threads, and would take two NUMA nodes on any machine."""
    sockets, chunk = task.machine.cpu.sockets, memory.usual_chunk(task, settings)
    pools = settings.thread_pools or sockets
    cores = usual_threads(task.machine) * min(pools, sockets) // sockets
    settings = settings.stating(
        expert_method=weights.method_on(task.machine, task.model, settings),
        threads=settings.threads or cores,
        thread_pools=pools,
    )
    return settings.with_defaults(
        numa="isolate" if pools < sockets else "mirror",
        batch=max(chunk, settings.ubatch),
        ubatch=chunk,
        swa_full=task.model.architecture not in _SHORT_WINDOWS,
    )


@cached
def _with_experts_on_host(layout: Layout, gpu_prefill_tokens: int) -> Layout:
    """RAM holds every expert, even those of which the GPU has copies."""
    is_expert, host = layout.model.table.is_expert, layout.devices.host
    first = GROUP if layout.cut else layout.group[0]
    return replace(
        layout,
        stored=Where(np.where(is_expert, host, layout.stored.tensors), layout.stored.caches),
        computed=Where(np.where(is_expert, host, layout.computed.tensors), layout.computed.caches),
        uploads_to=first if gpu_prefill_tokens else None,
        bulk_from_tokens=gpu_prefill_tokens,
    )


def _with_room_for_prefill(schedule: Schedule, settings: KTransformersSettings) -> Schedule:
    """For a long chunk, the GPU is sent all experts of one block after another."""
    table, layout = schedule.model.table, schedule.layout
    block_bytes = np.bincount(table.layer[table.is_expert], table.n_bytes[table.is_expert]).max()
    blocks = _MXFP4_PREFILL_BLOCKS if settings.expert_method == "MXFP4" else 1
    slices = len(layout.group) if layout.cut else 1
    runtime = schedule.runtime._replace(
        uploads_all_experts=True, staging_share=1, staging_most_bytes=blocks * block_bytes / slices
    )
    return schedule._replace(runtime=runtime)
