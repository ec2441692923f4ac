"""Test data, and small models as GGUF files or in memory."""

import json
import math
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import psutil
import pytest

from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.domain.tensors import Tensor
from simulator.readers.model.catalogue import catalogue_spec
from simulator.readers.model.recipes import retype

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
PC = ["--gpu", "RTX 3090", "--cpu", "7950X", "--ram", "64GB DDR5-6000"]


def records(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def measured_records():
    return [
        record
        for path in sorted((ROOT / "measurements").glob("*.jsonl"))
        for record in records(path)
    ]


def ratio_error(predicted, measured):
    return max(predicted / measured, measured / predicted) - 1


@cache
def two_type_model(name, dense, experts):
    """A catalogue model as the oracle's files have it."""
    spec = catalogue_spec(name)
    metadata, untyped = spec.layout()
    tensors = [
        t if t.type else retype(t, experts if "_exps." in t.name else dense) for t in untyped
    ]
    return Model(name, dense, spec.architecture, metadata, spec.vocab_size, tuple(tensors))


def synthetic_model(
    blocks=4, width=256, experts=8, used=2, inner=256, vocab=1024, kind="Q4_K", tied=False,
    architecture="qwen3moe", heads=4, kv_heads=2, head_size=64, extra_stems=None, **metadata,
):  # fmt: skip
    """Uniform blocks. `extra_stems` adds tensors by block; a dot in a key is written '__'."""
    shapes = {"token_embd.weight": (width, vocab), "output_norm.weight": (width,)}
    if not tied:
        shapes["output.weight"] = (width, vocab)
    for block in range(blocks):
        per_expert = (experts,) if experts else ()
        suffix = "_exps" if experts else ""
        own = {
            "attn_norm": (width,),
            f"ffn_gate{suffix}": (width, inner, *per_expert),
            f"ffn_up{suffix}": (width, inner, *per_expert),
            f"ffn_down{suffix}": (inner, width, *per_expert),
        }
        if experts:
            own["ffn_gate_inp"] = (width, experts)
        own |= (extra_stems or {}).get(block) or {
            "attn_q": (width, heads * head_size),
            "attn_k": (width, 2 * head_size),
            "attn_v": (width, 2 * head_size),
            "attn_output": (heads * head_size, width),
        }
        shapes |= {f"blk.{block}.{stem}.weight": shape for stem, shape in own.items()}
    values = {
        "block_count": blocks,
        "context_length": 131072,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        **({"expert_count": experts, "expert_used_count": used} if experts else {}),
        **{key.replace("__", "."): value for key, value in metadata.items()},
    }
    tensors = [
        retype(Tensor(name, shape, "", 0), "F32" if len(shape) == 1 or "_inp" in name else kind)
        for name, shape in shapes.items()
    ]
    values = Metadata({key: value for key, value in values.items() if value is not None})
    return Model("synthetic", kind, architecture, values, vocab, tuple(tensors))


def write_gguf(path, model, tokens=0, whole=True, shard=None, tokenizer=None):
    """Written by the `gguf` package. `shard` is (number, count); the weights are zeros."""
    number, count = shard or (0, 1)
    writer = gguf.GGUFWriter(path, model.architecture)
    for key, value in model.metadata.items() if number == 0 else ():
        add = {tuple: writer.add_array, float: writer.add_float32, str: writer.add_string}
        add.get(type(value), writer.add_uint32)(f"{model.architecture}.{key}", value)
    if tokens:
        writer.add_token_list([f"token {n}" for n in range(tokens)])
    if tokenizer:
        writer.add_tokenizer_model(tokenizer)
    if shard:
        writer.add_uint16("split.count", count)
    size = 0
    for tensor in model.tensors[number::count]:
        kind = gguf.GGMLQuantizationType[tensor.type]
        writer.add_tensor_info(
            tensor.name, tensor.shape[::-1], np.dtype("f4"), int(tensor.n_bytes), kind
        )
        size += math.ceil(tensor.n_bytes / 32) * 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    if whole:
        os.truncate(path, math.ceil(path.stat().st_size / 32) * 32 + size)
    return path


def write_shards(folder, model, count, name="tiny-Q4_K_M", tokens=0):
    names = [f"{name}-{n + 1:05}-of-{count:05}.gguf" for n in range(count)]
    return [
        write_gguf(folder / one, model, tokens * (n == 0), shard=(n, count))
        for n, one in enumerate(names)
    ]


@contextmanager
def served(*arguments, **variables):
    """The address of `moesim serve`, run as a user would."""
    words = ["serve", "--port", "0", "--no-browser", "--json", *map(str, arguments)]
    command, environment = [sys.executable, "-m", "simulator", *words], os.environ | variables
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, env=environment) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            for process in psutil.Process(server.pid).children(recursive=True):
                process.kill()
            server.kill()


def browser_path():
    names = (os.environ.get("MOESIM_BROWSER", ""), "chromium", "chromium-browser", "google-chrome")
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        pytest.skip("no Chromium or Chrome on the PATH, or in MOESIM_BROWSER")
    return found


QUIET_BROWSER = [
    "--no-first-run",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


SMALL_CONFIG = {
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "num_hidden_layers": 4,
    "hidden_size": 512,
    "vocab_size": 1000,
    "max_position_embeddings": 32768,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "intermediate_size": 1024,
    "moe_intermediate_size": 256,
    "num_experts": 8,
    "num_experts_per_tok": 2,
}
