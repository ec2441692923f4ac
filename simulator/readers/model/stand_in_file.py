"""Write a model as a GGUF file of random weights, which llama-bench can time."""

import os
from pathlib import Path
from typing import Any, cast

import gguf
import numpy as np

from simulator.domain import ggml_types
from simulator.domain.model import Model
from simulator.domain.progress import Progress, silently
from simulator.errors import InputError
from simulator.readers.model.random_weights import WRITABLE_TYPES, random_weights


def check_writable(model: Model) -> None:
    others = sorted({tensor.type for tensor in model.tensors} - WRITABLE_TYPES)
    if others:
        raise InputError(
            f"{model.label} has tensors of type {', '.join(others)}, of which moesim cannot write "
            "a stand-in for llama.cpp; name another quantisation, such as Q4_K_M"
        )


def write_stand_in(model: Model, path: Path, progress: Progress = silently) -> None:
    """Write a new file. The caller owns its folder, and cleans up after an OSError."""
    check_writable(model)
    path.touch(exist_ok=False)
    _write_header(model, path)
    rng = np.random.default_rng(0)
    with path.open("ab") as file:
        for tensor in progress(model.tensors, f"Writing {model.name}"):
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            for piece in random_weights(tensor, model.n_experts, rng):
                file.write(piece.data)
        file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
        file.flush()
        os.fsync(file.fileno())  # or the system would write it out during the timing


def _write_header(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    writer.add_name(model.name)
    writer.add_tokenizer_model("none")  # llama-bench draws its tokens as numbers
    for key, value in (model.metadata | {"vocab_size": model.vocab_size}).items():
        _add_value(writer, f"{model.architecture}.{key}", value)
    for tensor in model.tensors:
        # The library's list of types lags behind llama.cpp's, and it only writes the number.
        kind = cast(gguf.GGMLQuantizationType, ggml_types.TYPES[tensor.type].id)
        shape, n_bytes = tensor.shape[::-1], round(tensor.as_type(tensor.type).n_bytes)
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.float32), n_bytes, raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()


def _add_value(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    """A model does not remember the widths of its integers, and llama.cpp insists on them."""
    types = gguf.GGUFValueType
    if isinstance(value, tuple):
        is_hash = ".ple." in key and not key.endswith(".layers")
        if value:
            writer.add_key_value(key, value, types.ARRAY, types.UINT64 if is_hash else None)
    elif type(value) is int and value >= 0:
        writer.add_key_value(key, value, types.UINT32 if value < 2**32 else types.UINT64)
    else:
        writer.add_key_value(key, value, types.get_type(value))
