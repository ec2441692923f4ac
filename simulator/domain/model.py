"""A model as the later stages see it: tensors, caches and a few dimensions."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from simulator.domain.caches import CHECKED_ARCHITECTURES, Cache, cache_layout, passes_through
from simulator.domain.metadata import Metadata
from simulator.domain.model_notes import (
    GuessedShapes,
    NoContextLength,
    UncheckedArchitecture,
    WindowWithoutBlocks,
)
from simulator.domain.notes import Note
from simulator.domain.routing import Analytical, Choice, Locality, Policy, Routing
from simulator.domain.routing.base import at_shares, pooled_curve
from simulator.domain.tensor_table import TensorTable, tensor_table
from simulator.domain.tensors import Role, Tensor, split_name
from simulator.errors import InputError
from simulator.units import GIB, Floats, Quantity

MAX_BLOCKS = 1024
_UNTRACED = Analytical(locality=Locality(repeat=0.4, drift=2))  # if no reader gave it figures
_PLACEHOLDER = re.compile(r"<path to ([^<>]+?)(?: of (\d{1,6}(?:\.\d+)?) GiB)?>")


def label_in_placeholder(text: str) -> str | None:
    """Return the 'name:quant' that a `Model.placeholder` stands for, or None for any other text."""
    match = _PLACEHOLDER.fullmatch(text)
    return match[1] if match else None


def size_in_placeholder(text: str) -> float | None:
    """Return the GiB that a `Model.placeholder` states, if it states any."""
    match = _PLACEHOLDER.fullmatch(text)
    return float(match[2]) if match and match[2] else None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model in one quantisation. Get one from `load_model`.

    Attributes:
        name, quant: Such as "gpt-oss-120b" and "MXFP4".
        params, active_params: Its weights, and those that one token reads.
        file_bytes, bits_per_weight: Its size.
        n_blocks: Its blocks, which -ncmoe and --place count from 0.
    """

    name: str
    quant: str
    architecture: str
    metadata: Metadata
    vocab_size: int
    tensors: tuple[Tensor, ...]
    assumptions: tuple[Note, ...] = ()
    cautions: tuple[Note, ...] = ()  # warnings from whatever read it
    estimated_mix: bool = False
    has_default_quant: bool = False  # nobody named one
    location: str = ""  # the user's own path, URL or hf:// name, as typed
    published: str = ""  # a catalogue model's file on the Hub, as owner/repo:QUANT
    has_projector: bool = False  # so -hf loads a vision projector beside the published file
    stated_gib: float | None = None  # the user's figure for the size of a file that was not read
    is_context_known: bool = True
    checkpoint_format: str = ""  # of the weights that its maker released, if known
    checkpoint_repository: str = ""  # where those weights are, if known
    derived_spec: str = ""  # if it came from a config.json, a spec that takes any quantisation
    is_mtp_head: bool = False
    borrowed: tuple[str, ...] = ()  # tensors that it reads, and the main model stores
    entry: str = ""  # the catalogue's model that has its shapes
    stands_for: str = ""  # for a short stand-in with random weights, the whole one's `shapes_name`
    routing: Routing = _UNTRACED
    routing_source: str = ""  # the user's path, "uniform" or "zipf:S"; empty for the shipped one
    # Catalogue models know their published files in other quantisations.
    requantise: Callable[..., "Model"] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not 1 <= self.n_blocks <= MAX_BLOCKS or self.n_running_blocks < 1:
            raise InputError(
                f"{self.name}: block_count is {self.n_blocks}; "
                f"a language model has 1 to {MAX_BLOCKS} blocks that run"
            )
        if not self.width or not any(tensor.block is not None for tensor in self.tensors):
            raise InputError(f"{self.name} has no embedding_length or no blk.N tensors")
        if self.n_experts and not 1 <= self.experts_used <= self.n_experts:
            raise InputError(
                f"{self.name}: expert_used_count is {self.experts_used} of {self.n_experts} experts"
            )

    def __repr__(self) -> str:
        return (
            f"<Model {self.label}: {self.params / 1e9:.1f}B parameters, "
            f"{self.active_params / 1e9:.1f}B active, {self.file_bytes / GIB:.2f} GiB>"
        )

    def assuming(self, note: Note) -> "Model":
        return replace(self, assumptions=(note, *self.assumptions))

    @property
    def reference(self) -> str:
        """A command names the user's own file, a published one, or the placeholder."""
        if self.location:
            return self.location
        return f"hf://{self.published}" if self.published else self.placeholder

    @property
    def placeholder(self) -> str:
        """This stands for a file that the user must supply. `load_model` reads it back."""
        size = f" of {self.stated_gib:g} GiB" if self.stated_gib else ""
        return f"<path to {self.label}{size}>"

    @property
    def shapes_name(self) -> str:
        """All its quantisations, fine-tunes and stand-ins share this."""
        return self.stands_for or f"{self.architecture} {self.n_running_blocks}x{self.width}"

    @property
    def label(self) -> str:
        return f"{self.name}:{self.quant}"

    @cached_property
    def n_blocks(self) -> int:
        return self.metadata.largest("block_count")

    @cached_property
    def n_running_blocks(self) -> int:
        """The multi-token-prediction blocks do not count, since they are not loaded."""
        return self.n_blocks - self.metadata.largest("nextn_predict_layers")

    @property
    def has_mtp_head(self) -> bool:
        return self.n_running_blocks < self.n_blocks

    @cached_property
    def width(self) -> int:
        return self.metadata.largest("embedding_length")

    @cached_property
    def n_experts(self) -> int:
        return self.metadata.largest("expert_count")

    @cached_property
    def experts_used(self) -> int:
        return self.metadata.largest("expert_used_count")

    @cached_property
    def training_context(self) -> int:
        return self.metadata.largest("context_length") or 4096

    @property
    def longest_context(self) -> float:
        """A fine-tune that borrows the catalogue's shapes may be trained for more."""
        return self.training_context if self.is_context_known else math.inf

    @cached_property
    def params(self) -> int:
        return sum(tensor.params for tensor in self.tensors)

    @cached_property
    def file_bytes(self) -> float:
        return sum(tensor.n_bytes for tensor in self.tensors)

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.file_bytes / self.params

    @cached_property
    def routed_share(self) -> float:
        """One token uses this share of the experts."""
        return self.experts_used / self.n_experts if self.n_experts else 1.0

    @cached_property
    def choice(self) -> Choice:
        return Choice(self.n_experts, self.experts_used) if self.n_experts else Choice(1, 1)

    @cached_property
    def moe_blocks(self) -> tuple[int, ...]:
        """The running blocks that have routed experts."""
        return tuple(sorted(set(self.table.layer[self.table.is_expert].tolist())))

    def touched_share(self, tokens: float, sequences: int = 1) -> float:
        """The share of all experts that a batch of so many tokens in all touches."""
        return float(self.routing.touched(self.choice, tokens, sequences).mean())

    def hit_rate(self, residency: Quantity, blocks: Iterable[int] | None = None) -> Quantity:
        """The hit rate of one LRU pool that holds this share of the blocks' experts."""
        pooled = set(self.moe_blocks if blocks is None else blocks)
        rows = tuple(row for row, block in enumerate(self.moe_blocks) if block in pooled)
        if not rows:
            return residency
        rates = np.interp(residency, *pooled_curve(self.routing, self.choice, rows))
        return rates if isinstance(residency, np.ndarray) else float(rates)

    # These four answer by layer, so `table.layer` indexes the result. `shares` is one resident
    # share for all, or an array whose last axis is the layers. A layer without experts gives 0.

    def touched_shares(self, tokens: float, sequences: int = 1) -> Floats:
        return self._by_layer(self.routing.touched(self.choice, tokens, sequences))

    def hit_rates(self, policy: Policy, shares: Quantity) -> Floats:
        """The share of a token's choices that fall on resident experts."""
        return self._by_layer(self.routing.hit_rates(self.choice, policy, self._of_moe(shares)))

    def learnt_hit_rates(self, shares: Quantity) -> Floats:
        """The static hit rates on the text that the set was learnt from. Choose with these."""
        curves = self.routing.learnt_curves(self.choice)
        return self._by_layer(at_shares(curves, self._of_moe(shares)))

    def missed_shares(
        self, policy: Policy, shares: Quantity, tokens: float, sequences: int = 1
    ) -> Floats:
        """The share of a block's experts that a batch touches and that are not resident."""
        resident = self._of_moe(shares)
        return self._by_layer(self.routing.missed(self.choice, policy, resident, tokens, sequences))

    def _of_moe(self, by_layer: Quantity) -> Floats:
        shares = np.asarray(by_layer, dtype=float)
        if shares.shape[-1:] in ((), (1,)):
            return shares.reshape(*shares.shape[:-1], 1).repeat(len(self.moe_blocks), axis=-1)
        return shares[..., list(self.moe_blocks)]

    def _by_layer(self, of_moe: Floats) -> Floats:
        by_layer = np.zeros((*of_moe.shape[:-1], self.n_blocks + 1))
        by_layer[..., list(self.moe_blocks)] = of_moe
        return by_layer

    @cached_property
    def activation_ratio(self) -> Floats:
        """One token reads this share of each loaded tensor."""
        return np.where(self.table.is_expert, self.routed_share, self.table.role != Role.LOOKUP)

    @cached_property
    def passes(self) -> Floats:
        """A token uses each loaded tensor this often: more than once in a looped block."""
        by_layer = [passes_through(self.metadata, block) for block in range(self.n_blocks)]
        return np.array([*by_layer, 1.0])[self.table.layer]

    @property
    def active_params(self) -> float:
        return float(self.table.params @ self.activation_ratio)

    @cached_property
    def tied_output(self) -> bool:
        return all(tensor.name != "output.weight" for tensor in self.tensors)

    @cached_property
    def table(self) -> TensorTable:
        """The engine loads these: no MTP blocks, and a tied embedding a second time."""
        table = tensor_table(self.tensors, self.n_blocks, self.n_running_blocks)
        if not table.names:
            raise InputError(f"{self.name} has no tensor in blocks 0 to {self.n_blocks - 1}")
        return table

    @cached_property
    def stems(self) -> Mapping[int, frozenset[str]]:
        """Each block has tensors of these names, without 'blk.N.'."""
        found = defaultdict(list)
        for tensor in self.tensors:
            block, stem = split_name(tensor.name)
            if block is not None:
                found[block].append(stem)
        return {block: frozenset(stems) for block, stems in found.items()}

    @cached_property
    def caches(self) -> Mapping[Cache, tuple[int, ...]]:
        stems = tuple(self.stems.get(block, frozenset()) for block in range(self.n_running_blocks))
        return dict(cache_layout(self.architecture, self.metadata, stems))

    @cached_property
    def warnings(self) -> tuple[Note, ...]:
        found = list(self.cautions)
        is_guessed = any(isinstance(note, GuessedShapes) for note in found)  # which says as much
        if self.architecture not in CHECKED_ARCHITECTURES and not is_guessed:
            found.append(UncheckedArchitecture(self.architecture))
        if not self.metadata.largest("context_length"):
            found.append(NoContextLength(self.training_context))
        has_window = any(cache.window for cache in self.caches)
        if self.metadata.largest("attention.sliding_window") and not has_window:
            found.append(WindowWithoutBlocks())
        return tuple(found)
