"""Everything that an engine is told, in one vocabulary. The words are mostly llama.cpp's."""

from collections.abc import Iterable, Mapping, Set
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, InstanceOf

from simulator.domain.machine import MAX_REMOTES, Machine
from simulator.domain.tensors import DENSE_FFN_PATTERN, EXPERT_PATTERN
from simulator.domain.validation import (
    LOWER_CASE,
    Count,
    Mebibytes,
    PositiveCount,
    Share,
    Validated,
)

AUTO = -1
ALL_LAYERS = 999
ALL_THREADS = NO_LIMIT = -1
Threads = Annotated[int, Field(ge=ALL_THREADS, le=65536)]
CACHE_BITS = {
    "f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "f8_e4m3": 8, "q6_0": 6.5,
    "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5,
}  # fmt: skip
_CACHES_WITH_CUDA_KERNEL = ("f16", "bf16", "q8_0", "q4_0", "f8_e4m3")
PLACING = frozenset(
    {"n_gpu_layers", "overrides", "tensor_split", "by_hand", "kv_offload", "fit_target"}
)
# No engine has flags of these names. `settle` finds flags that do the same, where there are any.
HOT_OPTIONS = ("hot_experts", "expert_policy", "expert_miss", "prefetch")
HOT_SETTINGS = frozenset({*HOT_OPTIONS, "hot_by_block"})
LOAD_MODES = ("auto", "mmap", "mmap+mlock", "none", "mlock", "dio")


class Override(NamedTuple):
    """One rule of the list that -ot, -cmoe, -ncmoe and -ncffn all append to."""

    pattern: str
    device: str = "CPU"
    flag: str = "-ot"
    end_block: int | None = None  # if set, only blocks from first_block up to this one
    first_block: int = 0

    @classmethod
    def cpu_moe(cls, blocks: int | None = None) -> "Override":
        return cls(EXPERT_PATTERN, "CPU", "-cmoe" if blocks is None else "-ncmoe", blocks)

    @classmethod
    def cpu_ffn(cls, blocks: int) -> "Override":
        return cls(DENSE_FFN_PATTERN, "CPU", "-ncffn", blocks)


class HandRule(NamedTuple):
    """One rule of --place."""

    text: str
    part: str  # empty if it has a pattern
    pattern: str
    blocks: tuple[int, ...] | None
    tier: str
    gpu: int


class Settings(Validated):
    # Placement
    n_gpu_layers: Annotated[int, Field(ge=AUTO, le=2**31)] = AUTO
    overrides: tuple[Override, ...] = ()
    tensor_split: tuple[Annotated[float, Field(ge=0, le=1e12)], ...] = ()
    split_mode: Annotated[
        Literal["layer", "none", "row", "tensor", "graph", "attn"], LOWER_CASE
    ] = "layer"
    main_gpu: Count = 0
    devices: tuple[str, ...] | None = None
    visible_devices: tuple[Count, ...] | None = None
    rpc: Annotated[tuple[str, ...], Field(max_length=MAX_REMOTES)] = ()  # the servers' addresses
    # Once the settings are settled, only rules that no flag can say are left here.
    by_hand: tuple[InstanceOf[HandRule], ...] = ()
    fit: bool = True
    fit_target: Annotated[tuple[Mebibytes, ...], Field(min_length=1)] = (1024,)
    fit_ctx: PositiveCount = 4096

    # Context
    ctx: Count | None = None  # 0 is the training context; None lets the engine choose
    batch: PositiveCount = 2048
    ubatch: PositiveCount = 512
    parallel: Annotated[PositiveCount, Field(le=4096)] = 1
    kv_unified: bool = False
    ctx_per_slot: Count = 0
    kv_offload: bool = True
    swa_full: bool = False
    flash_attn: Literal["on", "off", "auto"] = "auto"
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"

    # Host
    threads: Threads = 0  # 0 lets the engine choose
    threads_batch: Threads = 0
    numa: Annotated[Literal["distribute", "isolate", "numactl", "mirror"], LOWER_CASE] | None = None
    load_mode: str = "auto"
    lazy_mode: Annotated[Literal["auto", "on", "off"], LOWER_CASE] = "auto"
    op_offload: bool = True
    upload_from_tokens: PositiveCount = 32  # GGML_OP_OFFLOAD_MIN_BATCH
    pinned_host: bool = True
    repack: bool = True
    managed_memory: bool = False  # GGML_CUDA_ENABLE_UNIFIED_MEMORY
    graphs: bool = True

    # Single experts in VRAM
    moe_cache_mib: Mebibytes = 0
    moe_cache_cpu_share: Share = 0
    hot_experts: Share = 0  # of each block's experts that are otherwise in RAM
    hot_by_block: tuple[Share, ...] = ()  # in place of that, a share for each block
    expert_policy: Annotated[Literal["static", "lru", "lfu", "oracle"], LOWER_CASE] = "static"
    expert_miss: Annotated[Literal["cpu", "upload"], LOWER_CASE] = "cpu"
    prefetch: Share = 0  # of the uploads, which are known in time to be hidden

    # What the server keeps of earlier prompts
    cache_ram_mib: Annotated[int, Field(ge=NO_LIMIT, le=2**31)] = 8192
    checkpoints: Count = 32  # a slot

    # Extras
    experts_used: PositiveCount | None = None
    override_kv: tuple[str, ...] = ()
    spec_type: tuple[str, ...] = ()
    draft_model: str = ""
    draft_tokens: Annotated[PositiveCount, Field(le=256)] = 3
    draft_layers: Annotated[int, Field(ge=AUTO, le=2**31)] = AUTO
    draft_overrides: tuple[Override, ...] = ()
    draft_cache_type_k: str = "f16"
    draft_cache_type_v: str = "f16"
    draft_ubatch: Count = 0
    mmproj: str = ""
    mmproj_offload: bool = True

    # Added by forks, whose flags are read for llama.cpp too
    run_time_repack: bool = False
    fused_moe: bool = False
    mla: Annotated[Count, Field(le=3)] = 3
    attention_max_mib: Count = 0
    swa_compress: bool = False

    def states(self, *names: str) -> bool:
        """Tell whether the user gave any of these, as opposed to a default."""
        return not self.model_fields_set.isdisjoint(names)

    def stating(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def with_defaults(self, **values: Any) -> Self:
        """Fill what was not stated, and leave it counted as not stated."""
        return self.resolving(**{n: value for n, value in values.items() if not self.states(n)})

    def only_stating(self, names: Iterable[str]) -> Self:
        """Everything else goes back to its plain default."""
        return self.model_construct(**{name: getattr(self, name) for name in names})

    def without(self, names: Set[str]) -> Self:
        return self.only_stating(self.model_fields_set - names)

    def unstating(self, names: Set[str]) -> Self:
        """Take these back. Unlike `without`, it keeps the defaults that an engine has filled in."""
        fields = type(self).model_fields
        changed = self.model_copy(update={name: fields[name].default for name in names})
        changed.model_fields_set.difference_update(names)
        return changed

    def resolving(self, **values: Any) -> Self:
        """Change these, and leave each counted as stated or not, as it was."""
        changed = self.model_copy(update=values)
        changed.model_fields_set.intersection_update(self.model_fields_set)
        return changed

    def all_on_gpus(self) -> Self:
        whole = self.unstating(HOT_SETTINGS)
        return whole.stating(n_gpu_layers=ALL_LAYERS, overrides=(), by_hand=(), moe_cache_mib=0)

    def with_hot_options(self, options: Mapping[str, object]) -> Self:
        """Check and state those of `HOT_OPTIONS` that these options give."""
        given = {name: options[name] for name in HOT_OPTIONS if options.get(name) is not None}
        checked = Settings.parse(given)
        return self.stating(**{name: getattr(checked, name) for name in given})

    def with_open_layers_on_gpus(self, machine: Machine) -> Self:
        if self.leaves_layers_open and machine.has_more_than_host:
            return self.stating(n_gpu_layers=ALL_LAYERS)
        return self

    def with_n_cpu_moe(self, blocks: int) -> Self:
        kept = [rule for rule in self.overrides if rule.flag not in ("-cmoe", "-ncmoe")]
        return self.stating(overrides=(*kept, Override.cpu_moe(blocks)))

    def is_placed(self, n_gpus: int) -> bool:
        """Tell whether the user has taken the placement into their own hands."""
        splits = n_gpus > 1 and (any(self.tensor_split) or self.split_mode == "row")
        return self.n_gpu_layers != AUTO or self.has_overrides or splits

    @property
    def states_hot_options(self) -> bool:
        return self.states(*HOT_SETTINGS)

    @property
    def leaves_layers_open(self) -> bool:
        return self.n_gpu_layers == AUTO or not self.states("n_gpu_layers")

    @property
    def allows_fit(self) -> bool:
        return self.fit and not self.splits_tensors

    @property
    def cache_type(self) -> str:
        """Return the type of both keys and values, or nothing if they differ."""
        return self.cache_type_k if self.cache_type_k == self.cache_type_v else ""

    @property
    def has_overrides(self) -> bool:
        return any(rule.end_block != 0 for rule in self.overrides)

    @property
    def splits_tensors(self) -> bool:
        return self.split_mode in ("tensor", "graph", "attn")

    @property
    def streams(self) -> int:
        """Count the separate caches that the context is cut into."""
        return 1 if self.kv_unified else self.parallel

    @property
    def cache_has_cuda_kernel(self) -> bool:
        keys = self.cache_type_k
        return keys == self.cache_type_v and keys in _CACHES_WITH_CUDA_KERNEL

    @property
    def mmap(self) -> bool:
        return self.load_mode in ("auto", "mmap", "mmap+mlock") and not self.run_time_repack

    @property
    def mlock(self) -> bool:
        return "mlock" in self.load_mode
