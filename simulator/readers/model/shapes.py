"""The shapes that the catalogue's releases share. Each is read only when it is asked for."""

import json
import tomllib
from functools import cache

from simulator.readers.model.releases import FOLDER
from simulator.readers.model.spec import ModelSpec

FROM_CONFIGS = "from_configs"


def spec_names() -> list[str]:
    """Name the shapes that are written out tensor by tensor."""
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


@cache
def shapes_named(name: str) -> ModelSpec:
    """A config's figures are turned into tensors anew, so they gain from a better reader."""
    written_out = FOLDER / f"{name}.toml"
    if written_out.exists():
        return ModelSpec.parse(tomllib.loads(written_out.read_text("utf-8")))
    from simulator.readers.model.configs.config import Config  # seldom needed
    from simulator.readers.model.configs.derive import derive

    figures = json.loads((FOLDER / FROM_CONFIGS / f"{name}.json").read_text("utf-8"))
    return derive(Config(figures), name)
