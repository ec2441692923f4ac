"""The options of mlx_lm.server, generate, chat and benchmark, as of mlx-lm 0.32.0."""

import math
import re
from typing import Annotated, Any

from pydantic import Field

from simulator.domain import quantities
from simulator.domain.validation import Count, PositiveCount
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.settings import Settings
from simulator.errors import InputError
from simulator.units import MIB

# By the tool that a run record names.
PROGRAMS = {
    "server": "mlx_lm.server",
    "cli": "mlx_lm.generate",
    "chat": "mlx_lm.chat",
    "bench": "mlx_lm.benchmark",
}
# For each width of the cache, the type whose loss of quality stands for it.
_CACHE_TYPES = {2: "q4_0", 3: "q4_0", 4: "q4_0", 5: "q5_0", 6: "q6_0", 8: "q8_0"}
_BENCH_PROMPT, _BENCH_REPLY = "512", "1024"


class MlxSettings(Settings):
    kv_bits: Count = 0
    kv_group_size: Annotated[int, Field(ge=32, le=128)] = 64
    quantized_kv_start: Count = 5000
    max_kv_size: Count = 0
    max_sequences: PositiveCount = 32  # that decode at once
    kept_prompts: Count = 10


def _kv_bits(text: str) -> dict[str, Any]:
    bits = quantities.count(text)
    if bits not in _CACHE_TYPES:
        raise InputError(f"MLX has caches of {', '.join(map(str, _CACHE_TYPES))} bits, not {text}")
    return {"kv_bits": bits, "cache_type_k": _CACHE_TYPES[bits], "cache_type_v": _CACHE_TYPES[bits]}


def _bytes(text: str) -> dict[str, Any]:
    size = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([MG])B?)?", text.upper())
    if not size:
        raise InputError(f"{text[:40]!r} is not a size such as 8GB or 500MB")
    n_bytes = float(size[1]) * {"M": 1e6, "G": 1e9, None: 1}[size[2]]
    return {"cache_ram_mib": math.ceil(n_bytes / MIB)}


def _step(text: str) -> dict[str, Any]:
    return {"batch": text, "ubatch": text}


def _prompt(text: str) -> dict[str, Any]:
    """To the benchmark it is a number of tokens, and to generate the text itself."""
    return {"n_prompt": text} if text.isdecimal() else {}


def _with_test_sizes(names: dict[str, str], _: Settings) -> dict[str, str]:
    """The benchmark decodes after its prompt, so its speed is that of the reply's middle."""
    prompt, reply = names.get("n_prompt", _BENCH_PROMPT), names.get("n_gen", _BENCH_REPLY)
    depth = quantities.count(prompt) + quantities.count(reply) // 2
    return names | {"n_prompt": prompt, "depth": str(depth)}


_STEP = Flag("--prefill-step-size", "ubatch", read=_step)
_MAX_KV = Flag("--max-kv-size", "max_kv_size")
_DRAFT = (Flag("--draft-model", "draft_model"), Flag("--num-draft-tokens", "draft_tokens"))
FLAGS = {
    "server": (
        _STEP,
        Flag("--decode-concurrency", "max_sequences"),
        Flag("--prompt-cache-size", "kept_prompts"),
        Flag("--prompt-cache-bytes", "cache_ram_mib", read=_bytes),
        *_DRAFT,
    ),
    "cli": (
        _MAX_KV,
        Flag("--kv-bits", "kv_bits", read=_kv_bits),
        Flag("--kv-group-size", "kv_group_size"),
        Flag("--quantized-kv-start", "quantized_kv_start"),
        *_DRAFT,
    ),
    "chat": (_MAX_KV,),
    "bench": (_STEP, Flag("--batch-size -b", "parallel")),
}
_TEST_SIZES = (
    Flag("--prompt-tokens -p", "n_prompt", read=_prompt),
    Flag("--generation-tokens -g", "n_gen"),
)
_SAMPLING = "--temp --top-p --max-tokens --adapter-path --trust-remote-code"
_OF_ONE_USER = f"{_SAMPLING} -m --seed --system-prompt --xtc-probability --xtc-threshold"
OTHER_FLAGS = {
    "server": spellings(f"""
        {_SAMPLING} --top-k --min-p --host --port --allowed-origins --log-level --chat-template
        --use-default-chat-template --chat-template-args --prompt-concurrency --pipeline
    """),
    "cli": spellings(f"""
        {_OF_ONE_USER} --prompt -p --top-k --min-p --min-tokens-to-keep --extra-eos-token --verbose
        --prefill-response --ignore-chat-template --use-default-chat-template
        --chat-template-config --prompt-cache-file --quantize-activations -qa
    """),
    "chat": spellings(f"{_OF_ONE_USER} --pipeline"),
    "bench": spellings("""
        --num-trials -n --delay --trust-remote-code --pipeline --quantize-activations -qa
    """),
}
_WARNED = spellings("--pipeline --quantize-activations -qa --prompt-cache-file")

# Flags alone do not say which program they are for, so each one is read whatever the program.
_EVERY_FLAG = tuple({flag.name: flag for own in FLAGS.values() for flag in own}.values())
_ANY = Syntax(
    flags=(*_EVERY_FLAG, *_TEST_SIZES),
    settings_type=MlxSettings,
    harmless=frozenset().union(*OTHER_FLAGS.values()) - _WARNED - {"-p"},
    warned=_WARNED,
    only_borrows=spellings("model ctx parallel ubatch"),
)
SYNTAXES = {
    "server": _ANY,
    "chat": _ANY,
    "cli": _ANY._replace(harmless=_ANY.harmless | {"-p"}),
    "bench": _ANY._replace(model_names=_with_test_sizes),
}
