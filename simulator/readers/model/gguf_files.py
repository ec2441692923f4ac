"""Find a GGUF model on disk: a file, any one shard, a folder or an Ollama blob."""

import os
from pathlib import Path

from simulator.domain.model import Model
from simulator.errors import InputError
from simulator.readers.files import reason
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.gguf_model import Shard, model_from_shards, shard_names


def read_gguf(path: Path) -> Model:
    if path.is_dir():
        path = _only_model_in(path)
    paths = [_on_disk(path.with_name(name)) for name in shard_names(path.name)]
    return model_from_shards([read_shard(one) for one in paths], paths[0].name, str(paths[0]))


def read_shard(path: Path) -> Shard:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file")
    try:
        with path.open("rb") as file:

            def fetch(offset: int, length: int) -> bytes:
                file.seek(offset)
                return file.read(length)

            return Shard(read_header(fetch, str(path)), os.fstat(file.fileno()).st_size)
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}") from None


def _on_disk(shard: Path) -> Path:
    """Find the shard, or its unfinished download."""
    whole = shard.name[: shard.name.lower().rfind(".gguf") + 5]
    endings = ("", ".part", ".crdownload", ".downloadInProgress", ".incomplete")
    for candidate in (shard, *(shard.with_name(whole + ending) for ending in endings)):
        if candidate.exists():
            return candidate
    raise InputError(f"shard {shard.name} is missing from {shard.parent}")


def _only_model_in(folder: Path) -> Path:
    files = sorted(folder.glob("*.gguf")) or sorted(folder.glob("*/*.gguf"))
    models = {
        file.with_name(shard_names(file.name)[0]): file
        for file in files
        if "mmproj" not in file.name.lower()
    }
    if len(models) == 1:
        return next(iter(models.values()))
    if not models:
        raise InputError(f"the folder {folder} holds no .gguf model and no config.json")
    names = ", ".join(model.name for model in list(models)[:8])
    raise InputError(f"the folder {folder} holds several models; name one of {names}")
