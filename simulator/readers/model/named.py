"""The model that a command, a log or a table names, beside the one that the user names."""

import os
import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from simulator.domain.metadata import Metadata
from simulator.domain.model import Model, label_in_placeholder
from simulator.domain.notes import AnyNote
from simulator.domain.sandbox import current_sandbox
from simulator.errors import InputError
from simulator.readers.model.catalogue import (
    catalogue_entry_for,
    catalogue_model,
    known_name,
    model_names,
)
from simulator.readers.model.labels import canonical, label_in
from simulator.readers.model.load import load_model
from simulator.units import GIB

_SAME_PARAMS = 0.004  # tables round to 10 million
_WITH_OR_WITHOUT_MTP = 0.04
_SAME_SIZE = 0.015
_STRETCHED_CONTEXTS = {"128K": 2**17, "256K": 2**18, "1M": 2**20}
_STRETCHED = re.compile(rf"-({'|'.join(_STRETCHED_CONTEXTS)})[-.]", re.IGNORECASE)
_SIZE_WORDS = {" - Small": "_S", " - Medium": "_M", " - Large": "_L", "_S mix": "_M"}


class Named(NamedTuple):
    """Whatever a file says of its model."""

    path: str = ""
    name: str = ""
    architecture: str = ""
    params: float = 0
    layers: int = 0  # its blocks and the output layer
    quant: str = ""
    file_gib: float | None = None

    @property
    def title(self) -> str:
        size = f" with {self.params / 1e9:.1f}B parameters" * bool(self.params)
        return self.path or self.name or f"{self.architecture}{size}"

    @property
    def label(self) -> str | None:
        """The file's name knows a publisher's mix, which its header does not."""
        meant = label_in_placeholder(self.path)
        if meant and "://" not in meant:
            return meant.rpartition(":")[2]
        return label_in(re.split(r"[/\\]", self.path)[-1]) or self.quant or None

    def could_be(self, model: Model) -> bool:
        """Whether its figures allow that, whatever its name."""
        family = _letters(self.architecture) in ("", _letters(model.architecture))
        is_sized = not self.params or abs(self.params / model.params - 1) < _WITH_OR_WITHOUT_MTP
        return (
            family and is_sized and self.layers - 1 in (-1, model.n_blocks, model.n_running_blocks)
        )


def _letters(text: str) -> str:
    return re.sub(r"[^a-z\d]", "", text.lower())


def quant_of_type(text: str) -> str:
    """From llama.cpp's words for a file's type, such as 'qwen3moe 30B.A3B Q4_K - Medium'."""
    for words, ending in _SIZE_WORDS.items():
        text = text.replace(words, ending)
    return (label_in(text) or "").replace("Q2_K_M", "Q2_K")


def identified(named: Named) -> Model | None:
    """The file itself if it is here; or else the catalogue's model of that name, or that shape."""
    path = named.path
    if label_in_placeholder(path):
        return load_model(path, file_gib=named.file_gib)
    if sandbox := current_sandbox():
        return sandbox.models.get(re.split(r"[/\\]", path)[-1]) or _stand_in(named)
    if path.startswith(("http://", "https://")) or os.path.isfile(os.path.expanduser(path)):  # noqa: PTH111, PTH113
        return load_model(path)
    return _stand_in(named)


@lru_cache(maxsize=256)
def _stand_in(named: Named) -> Model | None:
    entries = filter(None, map(catalogue_entry_for, (named.path, named.name)))
    entry = next((e for e in entries if named.could_be(catalogue_model(e.partition(":")[0]))), None)
    name, _, label = (entry or _by_shape(named) or "").partition(":")
    if not name:
        return None
    model = load_model(name, label or named.label, file_gib=named.file_gib)
    note = f"{named.title} is not on this disk: the catalogue's {model.label} stands in."
    notes = [note if named.path else f"The file's {named.title} is taken as {model.label}."]
    return _standing_in(model, named, notes)


def _by_shape(named: Named) -> str | None:
    if not named.architecture or not (named.params or named.layers):
        return None
    alike = [model for model in map(catalogue_model, model_names()) if named.could_be(model)]
    alike.sort(key=lambda model: abs(model.params - named.params))
    is_exact = alike and abs(alike[0].params - named.params) < _SAME_PARAMS * named.params
    is_alone = len({model.shapes_name for model in alike}) == 1
    return (
        alike[0].name if is_exact or (is_alone and (named.layers or alike[0].n_experts)) else None
    )


def _standing_in(model: Model, named: Named, notes: list[AnyNote]) -> Model:
    """Commands go on naming the user's own file."""
    path = "" if label_in_placeholder(named.path) else named.path
    model = _with_context_of_name(model, path)
    return replace(model, assumptions=(*notes, *model.assumptions), location=path or model.location)


def _with_context_of_name(model: Model, path: str) -> Model:
    """Publishers mark a file that was stretched to a longer context, as in 'Qwen3-32B-128K'."""
    match = _STRETCHED.search(re.split(r"[/\\]", path)[-1])
    tokens = _STRETCHED_CONTEXTS[match[1].upper()] if match else 0
    if tokens <= model.training_context:
        return model
    return replace(model, metadata=Metadata(model.metadata, context_length=tokens))


def _check_quant_is_known(model: Model, named: Named) -> None:
    """A file can be in any quantisation, so none is guessed. But gpt-oss has one size in all."""
    is_file = named.path.lower().endswith(".gguf")
    if is_file and model.has_default_quant and model.architecture != "gpt-oss":
        raise InputError(
            f"{named.path} is not on this disk, and its name gives no quantisation; give the "
            f"file's size with --file-gib, or name the model as {model.name}:QUANT"
        )


def load_named_file(path: str, file_gib: float | None = None) -> Model:
    return reconciled(Named(path, file_gib=file_gib), None, was_run=False)[0]


def reconciled(named: Named, given: Model | None, was_run: bool) -> tuple[Model, list[str]]:
    """With warnings where the two disagree. What was run then stands; a mere command gives way."""
    if given is None:
        if own := identified(named):
            _check_quant_is_known(own, named)
            return own, []
        if not named.title:
            raise InputError("the output does not name its model; name the model beside it")
        raise InputError(
            f"the model {named.title!r} is neither on this disk nor in the catalogue; "
            "name the model"
        )
    if not named.title or named.path == given.location != "":
        return given, []
    own = identified(named) if not named.path.startswith("http") else _stand_in(named)
    if own.shapes_name != given.shapes_name if own else not named.could_be(given):
        kept = own if own and was_run else given
        theirs = own.label if own else named.title
        return kept, [f"The file's model is {theirs}, not {given.label}; {kept.label} is used."]
    if own and not own.entry and given.has_default_quant:
        return own, []
    return _with_quant_settled(named, own, given, was_run)


def _with_quant_settled(
    named: Named, own: Model | None, given: Model, was_run: bool
) -> tuple[Model, list[str]]:
    label, size = named.label, named.file_gib
    if own and not own.has_default_quant and (size or label or not own.entry):
        label = label or own.quant
    is_same_size = size and abs(size * GIB / given.file_bytes - 1) < _SAME_SIZE
    is_same_label = not label or canonical(label) == canonical(given.quant)
    # A header calls a publisher's mix by the standard type that it is nearest to.
    is_its_mix = not named.path and (label or "")[:4] in given.quant and not given.has_default_quant
    agrees = is_same_size or is_same_label or is_its_mix
    if not given.entry or not known_name(given.name):  # a file, which cannot be another size
        if agrees and (is_same_size or not size):
            return (given if given.location else _standing_in(given, named, [])), []
        kept = own if own and was_run else given
    elif agrees or given.has_default_quant or was_run:
        keeps_label = agrees and not given.has_default_quant
        kept = given
        if not keeps_label or (size and not is_same_size):
            kept = load_model(given.name, given.quant if keeps_label else label, file_gib=size)
        if own and own.has_mtp_head and not kept.has_mtp_head and own.quant == kept.quant:
            kept = own
        if own:  # a name such as model.gguf claims nothing, so the usual quantisation stands
            _check_quant_is_known(kept, named)
        kept = _standing_in(kept, named, [])
        if agrees or given.has_default_quant:
            return kept, []
    else:
        kept = given
    theirs = f"{label or given.quant}" + (f" of {size:.1f} GiB" if size else "")
    return kept, [f"The file's quantisation is {theirs}, not {given.label}; {kept.label} is used."]
