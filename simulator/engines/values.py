"""Read the value of one flag into the settings that it changes."""

import re
from collections.abc import Callable
from typing import Any

from simulator.domain import quantities
from simulator.engines.settings import (
    ALL_LAYERS,
    ALL_THREADS,
    AUTO,
    CACHE_BITS,
    LOAD_MODES,
    Override,
)
from simulator.errors import InputError

TRUTHS = dict.fromkeys(("1", "on", "true", "yes", "enabled"), True) | dict.fromkeys(
    ("0", "off", "false", "no", "disabled"), False
)
BACKEND_OF_DEVICE = {"MTL": "metal", "HIP": "rocm"} | {
    kind: kind.lower() for kind in ("CUDA", "ROCm", "Vulkan", "SYCL", "Metal")
}
DEVICE_NAME = re.compile(rf"({'|'.join(BACKEND_OF_DEVICE)})(\d{{0,3}})", re.ASCII)
RPC_NAME = re.compile(r"RPC(\d{0,3})(?:\[(\S+)\])?", re.ASCII)
_CACHE_SPELLINGS = {
    "0": "f16", "1": "q8_0", "2": "q4_0", "auto": "f16", "float16": "f16", "bfloat16": "bf16",
}  # fmt: skip
_SPECULATION_SPELLINGS = {"mtp": "draft-mtp", "draft": "draft-simple"}


def truth(text: str) -> bool:
    if text.lower() not in TRUTHS:
        raise InputError(f"{text!r} is neither on nor off")
    return TRUTHS[text.lower()]


def _layers(text: str) -> int:
    named = {"auto": AUTO, "all": ALL_LAYERS, "-2": ALL_LAYERS}
    return named.get(text.lower()) or quantities.count(text)


def _flash_attention(text: str) -> str:
    if text.lower() in ("auto", "-1"):
        return "auto"
    return "on" if truth(text) else "off"


def _blocks(text: str) -> int:
    blocks = quantities.count(text)
    if blocks < 0:
        raise InputError(f"the number of blocks cannot be negative, as {text} is")
    return blocks


def pieces_of(text: str) -> list[str]:
    return re.findall(r"[^,/;\s]+", text)


def _overrides(text: str) -> list[Override]:
    """Cut at every comma and at each first '=', untrimmed, as llama.cpp does."""
    rules = []
    for piece in re.findall(r"[^,;]+", text):
        pattern, equals, device = piece.partition("=")
        if not equals:
            raise InputError(f"{piece!r} is not PATTERN=DEVICE (a pattern cannot hold a comma)")
        if device != "CPU" and not (DEVICE_NAME.fullmatch(device) or RPC_NAME.fullmatch(device)):
            raise InputError(
                f"unknown device in override: {device[:40]!r}. Use CPU, or a GPU such as CUDA0, "
                "and check that every quote is closed"
            )
        rules.append(Override(pattern, device))
    return rules


def _devices(text: str) -> tuple[str, ...]:
    """llama.cpp finds them in any letter case."""
    kinds = {kind.lower(): kind for kind in (*BACKEND_OF_DEVICE, "RPC", "CPU")}
    return tuple(
        re.sub("^[A-Za-z]+", lambda kind: kinds.get(kind[0].lower(), kind[0]), name)
        for name in pieces_of(text)
    )


def _cache_type(text: str) -> str:
    name = "f8_e4m3" if text.lower().startswith("fp8") else text.lower()
    name = _CACHE_SPELLINGS.get(name, name)
    if name not in CACHE_BITS:
        raise InputError(
            f"unknown cache type {text!r}; use one of {', '.join(CACHE_BITS)}, "
            "or --cache-bits for a fork's own type"
        )
    return name


def _load_mode(text: str) -> str:
    if text.lower() not in LOAD_MODES:
        raise InputError(f"unknown load mode {text!r}; use one of {', '.join(LOAD_MODES)}")
    return text.lower()


def _addresses(text: str) -> list[str]:
    addresses = [piece.strip() for piece in text.split(",")]
    if not all(re.fullmatch(r"[^\s=;]{1,260}", address) for address in addresses):
        raise InputError(f"{text[:60]!r} is not a list of servers such as 10.0.0.2:50052")
    return addresses


def _override_kv(text: str) -> dict[str, Any]:
    pieces = text.split(",")
    others = [p for p in pieces if not re.search(r"^tokenizer|^general|expert_used_c", p)]
    return {"override_kv": pieces, "unmodelled": bool(others)}


def _threads(text: str) -> int:
    return ALL_THREADS if text in ("0", "-1") else quantities.count(text)


def own_threads(setting: str) -> Callable[[str], dict[str, Any]]:
    """Make a reader for the programs to which 0 means their own default, and not every CPU."""
    return lambda text: {setting: max(_threads(text), 0)}


def _speculation(text: str) -> dict[str, Any]:
    """Read 'draft-mtp,ngram-mod', or as ik_llama.cpp has it, 'mtp:n_max=3,p_min=0.5'."""
    kinds, _, options = text.lower().partition(":")
    listed = [_SPECULATION_SPELLINGS.get(kind, kind) for kind in pieces_of(kinds)]
    most = re.search(r"\bn_max=(\w+)", options)
    return {"spec_type": listed} | ({"draft_tokens": most[1]} if most else {})


def _visible(text: str) -> dict[str, Any]:
    pieces = [piece for piece in pieces_of(text) if piece != "-1"]
    if all(piece.isdecimal() for piece in pieces):
        return {"visible_devices": pieces}
    return {} if text == "all" else {"unmodelled": True}


_ONE_SETTING: dict[str, Callable[[str], Any]] = {
    "n_gpu_layers": _layers,
    "overrides": _overrides,
    "tensor_split": lambda text: [quantities.number(piece) for piece in pieces_of(text)],
    "rpc": _addresses,
    "devices": lambda text: {"none": (), "auto": None}.get(text.lower(), _devices(text)),
    "fit": truth,
    "fit_target": pieces_of,
    "flash_attn": _flash_attention,
    "cache_type_k": _cache_type,
    "cache_type_v": _cache_type,
    "draft_cache_type_k": _cache_type,
    "draft_cache_type_v": _cache_type,
    "draft_layers": _layers,
    "draft_overrides": _overrides,
    "cache_ram_mib": quantities.count,
    "load_mode": _load_mode,
    "threads": _threads,
    "threads_batch": _threads,
    "parallel": lambda text: None if text in ("-1", "auto") else text,
}
_SEVERAL_SETTINGS: dict[str, Callable[[str], dict[str, Any]]] = {
    "n_cpu_moe": lambda t: {"overrides": [Override.cpu_moe(None if t == "all" else _blocks(t))]},
    "n_cpu_ffn": lambda text: {"overrides": [Override.cpu_ffn(_blocks(text))]},
    "batch_and_ubatch": lambda text: {"batch": text, "ubatch": text},
    "cache_types": lambda text: dict.fromkeys(("cache_type_k", "cache_type_v"), _cache_type(text)),
    "override_kv": _override_kv,
    "spec_type": _speculation,
    "draft_n_cpu_moe": lambda text: {"draft_overrides": [Override.cpu_moe(_blocks(text))]},
    "mmproj_device": lambda text: {"mmproj_offload": text.lower() != "none"},
    "visible_devices": _visible,
}


def read_value(setting: str, text: str) -> dict[str, Any]:
    """Return the changes that a flag makes. The key `unmodelled` asks for a warning."""
    if setting in _SEVERAL_SETTINGS:
        return _SEVERAL_SETTINGS[setting](text)
    return {setting: _ONE_SETTING.get(setting, str)(text)}
