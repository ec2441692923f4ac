"""What each block remembers between tokens, worked out from metadata and tensor names."""

from collections import defaultdict
from collections.abc import Iterator, Set
from typing import Literal, NamedTuple

from simulator.domain.metadata import Metadata
from simulator.domain.store import cached

# llama.cpp fixes these periods in code: one block in so many has full attention.
# A negative period puts that block first in its group instead of last.
_WINDOW_PERIODS = {
    "afmoe": 4, "cohere2": 4, "cohere2moe": -4, "exaone-moe": 4, "exaone4": 4, "gemma2": 2,
    "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "laguna": -4, "llama4": 4, "mellum": 4, "olmo2": 4,
    "plamo3": 8, "smallthinker": -4,
}  # fmt: skip
_LLAMA4_CHUNK = 8192
_MOST_PASSES = 64
_ALWAYS_ATTENDING = ("falcon-h1", "inkling2", "inkling2_loop", "zaya1")
_STATE_STEMS = ("ssm_", "shortconv", "time_mix", "attn_k_conv")
INDEXED_RATIO = 4  # DeepSeek V4 searches only its lightly compressed caches with an indexer
_WITHOUT_CACHE = ("dream", "llada", "llada-moe", "rnd1")  # diffusion models
COMPRESSING = ("deepseek4", "deepseek41")
_POOLED_INDEXER_ROWS = {"qwen4exp": 2, "glm5-next": 3}  # the key, a gate, and the pooled key
_SHARES_INDEXERS_FROM = 2**20  # the training context by which GLM-5.2's older files are known

CHECKED_ARCHITECTURES = frozenset({
    "bailingmoe2", "cohere2moe", "deepseek2", "deepseek32", "deepseek4", "deepseek41", "dots1",
    "dots3note", "ernie4_5-moe", "flint", "gemma", "gemma2", "gemma3", "gemma4", "glm-dsa",
    "glm4moe", "glm5-next", "gpt-oss", "granite", "granitehybrid", "hunyuan-moe", "hy_v4",
    "inkling2_loop", "kimi-k3", "kimi-linear", "kolibri1", "laguna", "lfm2", "lfm2moe", "lfm3",
    "llada-moe", "llama", "llama4", "mimo2", "minimax-01", "minimax-m2", "minimax-m3",
    "mistral-large4", "mistral3", "mistral4", "muse-glimmer", "nemotron_h", "nemotron_h_moe",
    "olmo2", "olmoe", "phi3", "phimoe", "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen35",
    "qwen35moe", "qwen3moe", "qwen3next", "qwen3vl", "qwen3vlmoe", "qwen4exp", "rnd1", "seed_oss",
    "smollm3", "step35",
})  # fmt: skip


class Cache(NamedTuple):
    """This is one kind of cache. A block can have several."""

    kind: Literal["full", "sliding-window", "MLA", "recurrent", "compressed", "indexer"]
    key_values: int = 0  # per cell
    value_values: int = 0
    heads: int = 0
    operations: int = 0  # per cell and query token
    window: int = 0
    ratio: int = 1  # tokens per cell
    read_limit: int = 0  # sparse attention reads at most this many cells
    state_values: int = 0  # F32, per sequence
    kv_heads: int = 1
    is_borrowed: bool = False  # an earlier block's, so it is read and takes no memory


@cached  # a model's quantisations share it
def cache_layout(
    architecture: str, metadata: Metadata, stems: tuple[frozenset[str], ...]
) -> tuple[tuple[Cache, tuple[int, ...]], ...]:
    """Pair each distinct cache with the blocks that have it, a looped block once for each pass.

    `stems` are the tensor names of each block that runs.
    """
    blocks: dict[Cache, list[int]] = defaultdict(list)
    n_running = len(stems)
    first_borrower = n_running - metadata.largest("attention.shared_kv_layers")
    for block in range(0 if architecture in _WITHOUT_CACHE else n_running):
        source = metadata.at("attention.kv_source_map", block, block)
        for cache in _caches_of(architecture, metadata, block, stems[block]):
            if block >= first_borrower or (source != block and cache.kind != "indexer"):
                cache = cache._replace(is_borrowed=True)
            blocks[cache] += [block] * passes_through(metadata, block)
    return tuple((cache, tuple(found)) for cache, found in blocks.items())


def passes_through(metadata: Metadata, block: int) -> int:
    """Count how often a token runs this block."""
    is_looped = metadata.largest("loop.start") <= block < metadata.largest("loop.end")
    return min(max(metadata.largest("loop.count"), 1), _MOST_PASSES) if is_looped else 1


def _caches_of(architecture: str, meta: Metadata, block: int, stems: Set[str]) -> Iterator[Cache]:
    heads = meta.at("attention.head_count", block)
    kv_heads = meta.at("attention.head_count_kv", block, heads)
    interval = meta.largest("full_attention_interval", 8 if architecture == "minimax-01" else 0)
    if "attention.recurrent_layers" in meta:
        only_recurrent = bool(meta.at("attention.recurrent_layers", block))
    else:
        only_recurrent = bool(interval and (block + 1) % interval)
    has_state = any(stem.startswith(_STATE_STEMS) for stem in stems)
    if only_recurrent or has_state:
        yield Cache("recurrent", state_values=_state_values(architecture, meta, block))
    is_plain = not only_recurrent and not has_state
    if architecture.startswith("nemotron_h"):  # a block is a mixer or a feed-forward part
        is_plain = is_plain and not meta.at("feed_forward_length", block)
    has_both = has_state and not interval and "attn_output.weight" in stems and not only_recurrent
    if heads and kv_heads and (is_plain or has_both or architecture in _ALWAYS_ATTENDING):
        if architecture in COMPRESSING:
            yield from _compressed_caches(meta, block, heads)
        else:
            yield from _attention_caches(architecture, meta, block, heads, kv_heads)


def _state_values(architecture: str, meta: Metadata, block: int) -> int:
    width, heads = meta.largest("embedding_length"), meta.largest("attention.head_count")
    key = meta.largest("attention.key_length", width // max(heads, 1))
    if architecture == "minimax-01":
        return heads * key**2
    inner, state = meta.largest("ssm.inner_size"), meta.largest("ssm.state_size")
    history = max(meta.largest("ssm.conv_kernel") - 1, 0)
    values = history * (inner + 2 * meta.largest("ssm.group_count") * state) + state * inner
    delta_head = meta.largest("kda.head_dim")
    values += heads * delta_head * (delta_head + 3 * history)
    convolved = width
    if architecture.startswith("inkling2"):  # keys, values, and both halves' outputs
        convolved = 2 * (width + key * meta.largest("attention.head_count_kv"))
    values += max(meta.largest("shortconv.l_cache") - 1, 0) * convolved
    values += meta.largest("wkv.head_size") * width
    if block in meta.listed("ple.layers"):
        history = max(meta.largest("ple.conv_kernel") - 1, 0) * meta.largest("ple.ngram_size")
        values += history * meta.largest("hyper_connection.count") * width
    return values


def has_latent_cache(meta: Metadata) -> bool:
    """Files that llama.cpp saves hold these keys as zeros."""
    return all(meta.largest(f"attention.{side}_length_mla") for side in ("key", "value"))


def _attention_caches(
    architecture: str, meta: Metadata, block: int, heads: int, kv_heads: int
) -> Iterator[Cache]:
    window = _window(architecture, meta, block)

    def size(key: str, default: int = 0) -> int:
        usual = meta.at(key, block, default)
        return (meta.at(f"{key}_swa", block) or usual) if window else usual

    key = size("attention.key_length", meta.largest("embedding_length") // heads)
    value = size("attention.value_length", meta.largest("embedding_length") // heads)
    is_sparse = not window and not _is_dense_lead(architecture, meta, block)
    top_k = meta.largest("attention.indexer.top_k") if is_sparse else 0
    top_k *= meta.largest("attention.indexer.block_size") or 1
    if has_latent_cache(meta):
        latent = size("attention.kv_lora_rank")
        row = latent + size("rope.dimension_count")
        yield Cache("MLA", row, 0, heads, 2 * heads * (row + latent), window, read_limit=top_k)
    else:
        yield Cache(
            "sliding-window" if window else "full",
            kv_heads * key,
            kv_heads * value,
            heads,
            2 * heads * (key + value),
            window,
            read_limit=top_k,
            kv_heads=kv_heads,
        )
    length = meta.largest("attention.indexer.key_length")
    if length and is_sparse and _has_own_indexer(architecture, meta, block):
        indexer = _indexer(meta, length * _POOLED_INDEXER_ROWS.get(architecture, 1))
        yield indexer._replace(value_values=value) if architecture == "minimax-m3" else indexer


def _is_dense_lead(architecture: str, meta: Metadata, block: int) -> bool:
    if architecture != "minimax-m3":
        return False
    is_later = block >= meta.largest("leading_dense_block_count")
    return not meta.at("attention.indexer.types", block, is_later)


def _has_own_indexer(architecture: str, meta: Metadata, block: int) -> bool:
    """The other blocks reuse the last choice of cells."""
    if architecture in ("deepseek32", "qwen4exp"):
        return True
    shares = architecture == "glm-dsa" and meta.largest("context_length") >= _SHARES_INDEXERS_FROM
    usually_has = not shares or block < 2 or block % 4 == 2
    return bool(meta.at("attention.indexer.types", block, usually_has))


def _indexer(meta: Metadata, row: int, ratio: int = 1, state_values: int = 0) -> Cache:
    heads = meta.largest("attention.indexer.head_count")
    operations = 2 * heads * meta.largest("attention.indexer.key_length")
    return Cache("indexer", row, 0, heads, operations, ratio=ratio, state_values=state_values)


def _compressed_caches(meta: Metadata, block: int, heads: int) -> Iterator[Cache]:
    """DeepSeek V4 keeps a short window of keys, and one key for every few tokens before it."""
    key, index = meta.largest("attention.key_length"), meta.largest("attention.indexer.key_length")
    base = Cache("compressed", key, 0, heads, 4 * heads * key)
    yield base._replace(kind="sliding-window", window=meta.largest("attention.sliding_window"))
    ratio = meta.at("attention.compress_ratios", block)
    top_k = meta.largest("attention.indexer.top_k")
    sources = meta.listed("attention.kv_source_layers")
    if ratio and sources:  # V4.1, with the index in the same row
        yield base._replace(
            key_values=key + index,
            ratio=ratio,
            read_limit=top_k,
            state_values=2 * ratio * key,
            is_borrowed=block not in sources,
        )
    elif ratio == INDEXED_RATIO:
        yield base._replace(ratio=ratio, read_limit=top_k, state_values=8 * ratio * key)
        yield _indexer(meta, index, ratio, 8 * ratio * index)
    elif ratio:
        yield base._replace(ratio=ratio, state_values=2 * ratio * key)


def _window(architecture: str, meta: Metadata, block: int) -> int:
    default = _LLAMA4_CHUNK if architecture == "llama4" else 0
    window = meta.largest("attention.sliding_window", default)
    if isinstance(meta.get("attention.sliding_window_pattern"), tuple):
        return window if meta.at("attention.sliding_window_pattern", block) else 0
    usual = _WINDOW_PERIODS.get(architecture, 1)
    period = meta.largest("attention.sliding_window_pattern", abs(usual))
    full_position = 0 if usual < 0 else period - 1
    return window if period == 0 or block % period != full_position else 0
