"""What each block remembers between tokens, worked out from metadata and tensor names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import Literal, NamedTuple

from simulator.domain.metadata import Metadata

# llama.cpp fixes these periods in code: one block in so many has full attention.
# A negative period puts that block first in its group instead of last.
_WINDOW_PERIODS = {
    "afmoe": 4, "cohere2": 4, "cohere2moe": -4, "exaone-moe": 4, "exaone4": 4, "gemma2": 2,
    "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "laguna": -4, "llama4": 4, "mellum": 4, "olmo2": 4,
    "plamo3": 8, "smallthinker": -4,
}  # fmt: skip
_LLAMA4_CHUNK = 8192
_INDEXED_RATIO = 4  # DeepSeek V4 searches only its lightly compressed caches with an indexer
CHECKED_ARCHITECTURES = frozenset(
    {"deepseek2", "deepseek4", "gemma3", "gemma4", "glm4moe", "gpt-oss", "lfm2", "llama", "llama4"}
    | {"minimax-m2", "nemotron_h_moe", "qwen3", "qwen35", "qwen35moe", "qwen3moe", "qwen3next"}
    | {"qwen4exp"}
)


class Cache(NamedTuple):
    """One kind of cache. A block can have several."""

    kind: Literal["full", "sliding-window", "MLA", "recurrent", "compressed", "indexer"]
    key_values: int = 0  # per cell
    value_values: int = 0
    heads: int = 0
    operations: int = 0  # per cell and query token
    window: int = 0
    ratio: int = 1  # tokens per cell
    read_limit: int = 0  # sparse attention reads at most this many cells
    state_values: int = 0  # F32, per sequence


def cache_layout(
    architecture: str, metadata: Metadata, stems: Mapping[int, Set[str]], n_running: int
) -> dict[Cache, tuple[int, ...]]:
    """Each distinct cache with the blocks that have it. `stems` are the blocks' tensor names."""
    blocks: dict[Cache, list[int]] = defaultdict(list)
    for block in range(n_running - metadata.largest("attention.shared_kv_layers")):
        for cache in _caches_of(architecture, metadata, block, stems.get(block, frozenset())):
            blocks[cache].append(block)
    return {cache: tuple(found) for cache, found in blocks.items()}


def _caches_of(architecture: str, meta: Metadata, block: int, stems: Set[str]) -> Iterator[Cache]:
    interval = meta.largest("full_attention_interval")
    recurrent = any(stem.startswith(("ssm_", "shortconv", "time_mix")) for stem in stems)
    recurrent = recurrent or bool(interval and (block + 1) % interval)
    if recurrent:
        yield Cache("recurrent", state_values=_state_values(meta, block))
    heads = meta.at("attention.head_count", block)
    kv_heads = meta.at("attention.head_count_kv", block, heads)
    if heads and kv_heads and (not recurrent or (not interval and "attn_output.weight" in stems)):
        if architecture == "deepseek4":
            yield from _compressed_caches(meta, block, heads)
        else:
            yield from _attention_caches(architecture, meta, block, heads, kv_heads)


def _state_values(meta: Metadata, block: int) -> int:
    width = meta.largest("embedding_length")
    inner, state = meta.largest("ssm.inner_size"), meta.largest("ssm.state_size")
    convolved = inner + 2 * meta.largest("ssm.group_count") * state
    values = max(meta.largest("ssm.conv_kernel") - 1, 0) * convolved + state * inner
    values += max(meta.largest("shortconv.l_cache") - 1, 0) * width
    values += meta.largest("wkv.head_size") * width
    values += meta.largest("kda.head_dim") ** 2 * meta.at("attention.head_count", block)
    ngram_blocks = meta.get("ple.layers")
    if isinstance(ngram_blocks, list) and block in ngram_blocks:
        history = max(meta.largest("ple.conv_kernel") - 1, 0) * meta.largest("ple.ngram_size")
        values += history * meta.largest("hyper_connection.count") * width
    return values


def _attention_caches(
    architecture: str, meta: Metadata, block: int, heads: int, kv_heads: int
) -> Iterator[Cache]:
    window = _window(architecture, meta, block)
    key = meta.at("attention.key_length", block, meta.largest("embedding_length") // heads)
    value = meta.at("attention.value_length", block, meta.largest("embedding_length") // heads)
    if window:
        key = meta.at("attention.key_length_swa", block, key)
        value = meta.at("attention.value_length_swa", block, value)
    top_k = meta.largest("attention.indexer.top_k")
    if "attention.key_length_mla" in meta and "attention.value_length_mla" in meta:
        latent = meta.largest("attention.kv_lora_rank")
        row = latent + meta.largest("rope.dimension_count")
        yield Cache("MLA", row, 0, heads, 2 * heads * (row + latent), read_limit=top_k)
    else:
        yield Cache(
            "sliding-window" if window else "full",
            kv_heads * key,
            kv_heads * value,
            heads,
            2 * heads * (key + value),
            window,
            read_limit=top_k,
        )
    if length := meta.largest("attention.indexer.key_length"):
        yield _indexer(meta, 2 * length if architecture == "qwen4exp" else length)


def _indexer(meta: Metadata, row: int, ratio: int = 1, state_values: int = 0) -> Cache:
    heads = meta.largest("attention.indexer.head_count")
    operations = 2 * heads * meta.largest("attention.indexer.key_length")
    return Cache("indexer", row, 0, heads, operations, ratio=ratio, state_values=state_values)


def _compressed_caches(meta: Metadata, block: int, heads: int) -> Iterator[Cache]:
    """DeepSeek V4: a short window of keys, and one key for every few tokens before it."""
    key = meta.largest("attention.key_length")
    base = Cache("compressed", key, 0, heads, 4 * heads * key)
    yield base._replace(kind="sliding-window", window=meta.largest("attention.sliding_window"))
    ratio = meta.at("attention.compress_ratios", block)
    if ratio == _INDEXED_RATIO:
        top_k = meta.largest("attention.indexer.top_k")
        index = meta.largest("attention.indexer.key_length")
        yield base._replace(ratio=ratio, read_limit=top_k, state_values=8 * ratio * key)
        yield _indexer(meta, index, ratio, 8 * ratio * index)
    elif ratio:
        yield base._replace(ratio=ratio, state_values=2 * ratio * key)


def _window(architecture: str, meta: Metadata, block: int) -> int:
    default = _LLAMA4_CHUNK if architecture == "llama4" else 0
    window = meta.largest("attention.sliding_window", default)
    if isinstance(meta.get("attention.sliding_window_pattern"), list):
        return window if meta.at("attention.sliding_window_pattern", block) else 0
    usual = _WINDOW_PERIODS.get(architecture, 1)
    period = meta.largest("attention.sliding_window_pattern", abs(usual))
    full_position = 0 if usual < 0 else period - 1
    return window if period == 0 or block % period != full_position else 0
