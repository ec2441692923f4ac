"""The ways in which a command can name a model: on the Hub, by its address, or as a local file."""

from typing import NamedTuple

from simulator.domain.model import Model


class OnHub(NamedTuple):
    repository: str  # owner/name
    quant: str
    file: str

    @property
    def tagged(self) -> str:
        return f"{self.repository}:{self.quant}" if self.quant else self.repository


def on_hub(model: Model) -> OnHub | None:
    """No engine's own way of naming a repository takes an @revision, so that is a download."""
    if not model.reference.startswith("hf://") or "@" in model.reference:
        return None
    path, _, quant = model.reference.removeprefix("hf://").partition(":")
    parts = path.split("/")
    return OnHub("/".join(parts[:2]), quant, "/".join(parts[2:]))


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def local_name(model: Model) -> str:
    """Return the user's path, or a placeholder that says what to download first."""
    if "://" in model.location:
        return f"<path to {model.location}>"
    is_description = model.location.lower().endswith((".json", ".toml"))  # which no engine loads
    return model.placeholder if is_description else model.location or model.placeholder
