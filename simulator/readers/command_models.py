"""Load the model that an engine's arguments name."""

import re
from collections.abc import Mapping
from dataclasses import replace

from simulator.domain.model import Model, label_in_placeholder
from simulator.engines.notes import CatalogueStandsIn
from simulator.engines.parser import ParsedFlags
from simulator.errors import InputError
from simulator.readers.model.catalogue import catalogue_entry_for, label_named, stem_of
from simulator.readers.model.load import listed_on_hub, load_model
from simulator.readers.model.named import Named, load_named_file, reconciled
from simulator.readers.model.unlisted import unlisted_model

_HUB = re.compile(r"^(hf://|(https://)?(hf|huggingface)\.co/(?!.*/(resolve|blob|tree)/))")


def reference_in(extras: Mapping[str, str]) -> str:
    """Return a path, a URL or a name that starts with hf://, or nothing if they name no model."""
    if "hf" not in extras:
        return _plain(extras.get("model", ""))
    if file := extras.get("hf_file"):
        return f"hf://{extras['hf'].partition(':')[0]}/{file}"
    return f"hf://{extras['hf']}"


def _plain(name: str) -> str:
    to_download = label_in_placeholder(name) or ""
    name = _HUB.sub("hf://", to_download if "://" in to_download else name)
    return re.sub(r"^(hf://[^:]+):(.+\.gguf)$", r"\1/\2", name)  # Ollama's tag may be a file


def model_named(flags: ParsedFlags, given: Model | None, file_gib: float | None) -> Model | None:
    """Load what -m or -hf names, and reconcile it with the model that the user gave."""
    flags.is_model_read = True
    reference = reference_in(flags.extras)
    if not reference:
        return given
    if reference.startswith("hf://") and given is None:
        return _from_hub(reference, file_gib)
    path = reference.removeprefix("hf://")
    model, disagreements = reconciled(Named(path, file_gib=file_gib), given, was_run=False)
    flags.warnings += disagreements
    return replace(model, location=reference) if model.location == path else model


def draft_named(name: str) -> Model:
    reference = _plain(name)
    if reference.startswith("hf://"):
        return _from_hub(reference, None)
    is_file = name.lower().endswith(".gguf") or re.fullmatch(r"[\w.-]+/[\w.:-]+", name)
    return load_named_file(reference) if is_file else load_model(reference)


def _from_hub(reference: str, file_gib: float | None) -> Model:
    """A printed command names a listed file, and so reads back as the model that it was for."""
    try:
        return listed_on_hub(reference, file_gib) or load_model(reference, file_gib=file_gib)
    except InputError as error:
        path = reference.removeprefix("hf://")
        entry = catalogue_entry_for(path)
        if entry:
            model = load_model(entry, file_gib=file_gib)
        elif unlisted := unlisted_model(stem_of(path), label_named(path), file_gib):
            model = unlisted
        else:
            raise
        note = CatalogueStandsIn(model.label, path, str(error))
        return replace(model, assumptions=(note, *model.assumptions), location=reference)
