"""What a family may say of itself, and the sheet on which a model's tensors are collected."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any

from simulator.readers.model.configs.config import Config


class Trait(Flag):
    """These are the things that a family's code fixes and no key of its config says."""

    NONE = 0
    FUSED_QKV = auto()
    FUSED_GATE_UP = auto()  # in a dense block
    FUSED_EXPERTS = auto()  # gate and up
    UNGATED = auto()  # its feed-forward parts have no gate matrix
    DENSE_BESIDE_EXPERTS = auto()
    GATED_SHARED_EXPERT = auto()
    MXFP4_EXPERTS = auto()  # in every quantisation
    ONE_PART_A_BLOCK = auto()  # a mixer or a feed-forward part
    GATE_IN_QUERY = auto()
    WIDE_QK_NORM = auto()  # over all heads at once
    FUSED_BETA_ALPHA = auto()
    DECAY_AS_MATRIX = auto()  # KDA's ssm_a
    NO_WINDOW = auto()  # llama.cpp attends to all tokens, whatever the config says
    WHOLE_HEADS = auto()  # its published files predate llama.cpp's latent cache
    KEEPS_MTP = auto()  # its usual files hold the MTP blocks
    NO_MTP = auto()  # its config counts MTP blocks that were not released
    DENSE_MTP = auto()  # its MTP blocks have no experts
    LEAN_MIXES = auto()  # see `estimate_mix`


Part = Callable[["Sheet"], None]


@dataclass(frozen=True)
class Family:
    architecture: str  # llama.cpp's name
    traits: Trait = Trait.NONE
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for keys that a config leaves out
    norms: str = "attn_norm ffn_norm"  # of each block
    mtp_copies: str = ""  # the embedding or output matrix, where each MTP block has its own
    attention: Part | None = None  # in place of the one that the keys suggest
    extras: tuple[Part, ...] = ()  # each is called for every block
    renamed: Mapping[str, str] = field(default_factory=dict)  # tensors; "" leaves one out
    copied: Mapping[str, str] = field(default_factory=dict)  # metadata, and its key in the config
    metadata: Mapping[str, Any] = field(default_factory=dict)  # that the converter fixes
    needs: tuple[str, ...] = ()  # keys whose defaults in transformers are not those taken here
    inert: str = ""  # keys that look as if they mattered
    default_quant: str = "Q4_K_M"


class Sheet:
    """Parts write here. Tensors go into the current block, in a model spec's notation."""

    def __init__(self, config: Config, family: Family, n_running_blocks: int):
        self.config, self.family, self.n_running_blocks = config, family, n_running_blocks
        self.width, self.vocab_size = config.size("hidden_size"), config.size("vocab_size")
        self.block, self.mixer = 0, ""
        self.tensors: dict[str, str] = {}
        self.metadata: dict[str, Any] = {}
        self.by_block: dict[str, dict[int, int]] = defaultdict(dict)

    @property
    def is_mtp(self) -> bool:
        return self.block >= self.n_running_blocks

    def has(self, trait: Trait) -> bool:
        return trait in self.family.traits

    def size(self, key: str, default: int | None = None) -> int:
        """An MTP block has the sizes of the last block."""
        return self.config.size(key, default, min(self.block, self.n_running_blocks - 1))

    def add(self, stem: str, *shape: int, kept_as: str = "") -> None:
        self._put(f"blk.{self.block}.", stem, shape, kept_as)

    def add_outside(self, stem: str, *shape: int, kept_as: str = "") -> None:
        self._put("", stem, shape, kept_as)

    def state(self, values: Mapping[str, Any]) -> None:
        self.metadata |= values

    def state_for_block(self, key: str, value: int) -> None:
        self.by_block[key][self.block] = value

    def _put(self, prefix: str, stem: str, shape: tuple[int, ...], kept_as: str) -> None:
        stem = self.family.renamed.get(stem, stem)
        if not stem:
            return
        has_ending = stem.endswith((".bias", ".scale")) or stem in ("ssm_a", "ssm_d")
        kept_as = kept_as or ("F32" if len(shape) == 1 or stem.endswith(".bias") else "")
        name = prefix + stem + ("" if has_ending else ".weight")
        self.tensors[name] = f"{'x'.join(map(str, shape))} {kept_as}".strip()
