"""The model that a command, a log or a table names, beside the one that the user names."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from simulator.domain import model_notes
from simulator.domain.derived import with_metadata
from simulator.domain.model import Model, label_in_placeholder
from simulator.domain.notes import Note
from simulator.domain.sandbox import current_sandbox
from simulator.domain.store import cached
from simulator.errors import InputError
from simulator.readers.files import UNREADABLE
from simulator.readers.model.catalogue import (
    catalogue_entry_for,
    catalogue_model,
    known_name,
    label_named,
    letters,
    shapes_like,
    stem_of,
)
from simulator.readers.model.from_spec import requantised
from simulator.readers.model.labels import canonical, label_in
from simulator.readers.model.load import (
    check_quant_is_known,
    file_name_in,
    holds_config,
    load_model,
)
from simulator.readers.model.unlisted import pruned_model, unlisted_model
from simulator.units import GIB

_SAME_PARAMS = 0.004  # tables round to 10 million
_WITH_OR_WITHOUT_MTP = 0.04
_SAME_SIZE = 0.015
_STRETCHED_CONTEXTS = {"128K": 2**17, "256K": 2**18, "1M": 2**20}
_STRETCHED = re.compile(rf"-({'|'.join(_STRETCHED_CONTEXTS)})[-.]", re.IGNORECASE)
_SIZE_WORDS = {" - Small": "_S", " - Medium": "_M", " - Large": "_L", "_S mix": "_M"}


class Named(NamedTuple):
    """This holds whatever a file says of its model."""

    path: str = ""
    name: str = ""
    architecture: str = ""
    params: float = 0
    layers: int = 0  # its blocks and the output layer
    quant: str = ""
    file_gib: float | None = None

    @property
    def title(self) -> str:
        size = f" with {self.params / 1e9:.1f}B parameters" if self.params else ""
        return self.path or self.name or f"{self.architecture}{size}"

    @property
    def label(self) -> str | None:
        """The file's name knows a publisher's mix, which its header does not."""
        meant = label_in_placeholder(self.path)
        if meant and "://" not in meant:
            return meant.rpartition(":")[2]
        return label_in(file_name_in(self.path)) or self.quant or None

    def could_be(self, model: Model) -> bool:
        """Say whether its figures allow that, whatever its name."""
        is_of_family = letters(self.architecture) in ("", letters(model.architecture))
        has_size = not self.params or abs(self.params / model.params - 1) < _WITH_OR_WITHOUT_MTP
        has_blocks = not self.layers or self.layers - 1 in (model.n_blocks, model.n_running_blocks)
        return is_of_family and has_size and has_blocks


def quant_of_type(text: str) -> str:
    """Read llama.cpp's words for a file's type, such as 'qwen3moe 30B.A3B Q4_K - Medium'."""
    for words, ending in _SIZE_WORDS.items():
        text = text.replace(words, ending)
    return (label_in(text) or "").replace("Q2_K_M", "Q2_K")


def identified(named: Named) -> Model | None:
    """Load the file itself if it is here, or else the catalogue's model of that name or shape."""
    path = named.path
    if label_in_placeholder(path):
        return load_model(path, file_gib=named.file_gib)
    if sandbox := current_sandbox():
        return sandbox.models.get(file_name_in(path)) or _stand_in(named)
    is_here = os.path.isfile(os.path.expanduser(path)) or holds_config(path)  # noqa: PTH111, PTH113
    if is_here or path.startswith(("http://", "https://")):
        return load_model(path)
    return _stand_in(named)


@cached
def _stand_in(named: Named) -> Model | None:
    entry = _entry_by_name(named) or _entry_by_shape(named)
    if not entry:
        return _unlisted(named, pruned_model)
    name, _, label = entry.partition(":")
    model = load_model(name, label or named.label, file_gib=named.file_gib)
    if named.path:
        return _at_path(model, named.path).assuming(model_notes.AbsentFile(named.path, model.label))
    return model.assuming(model_notes.RecognisedModel(named.title, model.label))


def _unlisted(named: Named, shaped: Callable[..., Model | None]) -> Model | None:
    for text in filter(None, (named.path, named.name)):
        label = label_named(file_name_in(text)) or named.label
        model = shaped(stem_of(text), label, named.file_gib)
        if model and named.could_be(model):
            return _at_path(model, named.path)
    return None


def _entry_by_name(named: Named) -> str | None:
    for text in (named.path, named.name):
        entry = catalogue_entry_for(text)
        if entry and named.could_be(catalogue_model(entry.partition(":")[0])):
            return entry
    return None


def _entry_by_shape(named: Named) -> str | None:
    if not named.architecture or not (named.params or named.layers):
        return None
    near = map(catalogue_model, shapes_like(named.params, named.architecture))
    alike = [model for model in near if named.could_be(model)]
    if not alike:
        return None
    nearest = min(alike, key=lambda model: abs(model.params - named.params))
    is_exact = abs(nearest.params - named.params) < _SAME_PARAMS * named.params
    is_alone = all(model.shapes_name == nearest.shapes_name for model in alike)
    is_telling = named.layers or nearest.n_experts  # many dense models have about one size
    return nearest.name if is_exact or (is_alone and is_telling) else None


def _at_path(model: Model, path: str) -> Model:
    """Commands go on naming the user's own file."""
    if not path or label_in_placeholder(path):
        return model
    # Publishers mark a file that was stretched to a longer context, as in 'Qwen3-32B-128K'.
    if stretched := _STRETCHED.search(file_name_in(path)):
        tokens = max(_STRETCHED_CONTEXTS[stretched[1].upper()], model.training_context)
        model = with_metadata(model, context_length=tokens)
    if UNREADABLE in path:
        cautions = (*model.cautions, model_notes.UnreadablePath(path))
        return replace(model, location="", published="", cautions=tuple(dict.fromkeys(cautions)))
    return replace(model, location=path)


def load_named_file(path: str, file_gib: float | None = None) -> Model:
    return reconciled(Named(path, file_gib=file_gib), None, was_run=False)[0]


def reconciled(named: Named, given: Model | None, was_run: bool) -> tuple[Model, list[Note]]:
    """Choose between the two, and warn where they disagree.

    What was run then stands, and a mere command gives way to the model that the user gives.
    """
    if given is None:
        return _required(named), []
    if not named.title or (named.path and named.path == given.location):
        return given, []
    meant, _, its_label = (label_in_placeholder(named.path) or "").rpartition(":")
    if given.derived_spec and meant == given.name:  # which no catalogue could give again
        return requantised(given, its_label) if given.has_default_quant else given, []
    own = _stand_in(named) if named.path.startswith("http") else identified(named)
    is_same_model = _are_alike(own, given) if own else named.could_be(given)
    winner = own if own and was_run else given
    if not is_same_model:
        title = own.label if own else named.title
        return winner, [model_notes.OtherModelNamed(title, given.label, winner.label)]
    if own and not own.entry and given.has_default_quant:  # the file itself is here
        return own, []

    label, size = named.label, named.file_gib
    if not label and own and not own.has_default_quant and (size or not own.entry):
        label = own.quant
    has_its_size = bool(size and abs(size * GIB / given.file_bytes - 1) < _SAME_SIZE)
    agrees = has_its_size or _is_label_of(given, label, is_from_header=not named.path)
    other_size = None if has_its_size else size
    if not given.entry and not given.derived_spec:  # a file, which cannot be another size
        if agrees and not other_size:
            return given if given.location else _at_path(given, named.path), []
    elif agrees or given.has_default_quant or was_run:
        if not agrees or given.has_default_quant:
            winner = _as_another_file(given, label, size)
        elif other_size:
            winner = _as_another_file(given, given.quant, size)
        else:
            winner = given
        winner = _as_the_file(winner, own, named)
        if agrees or given.has_default_quant:
            return winner, []
    return winner, [
        model_notes.OtherQuantNamed(label or given.quant, size, given.label, winner.label)
    ]


def _as_another_file(model: Model, label: str | None, file_gib: float | None) -> Model:
    """An unlisted model keeps its base, which its name alone may not settle."""
    if model.requantise and model.derived_spec:
        return model.requantise(label, file_gib)
    if model.requantise and label and not file_gib and not known_name(model.name):
        return model.requantise(label)
    return load_model(model.name, label, file_gib=file_gib, like=known_name(model.entry))


def _are_alike(one: Model, other: Model) -> bool:
    return (one.shapes_name, one.n_experts) == (other.shapes_name, other.n_experts)


def _required(named: Named) -> Model:
    """A guess from the sizes in a name comes last, so it never contradicts the user."""
    if model := identified(named) or _unlisted(named, unlisted_model):
        check_quant_is_known(model, named.path)
        return model
    if not named.title:
        raise InputError("the output does not name its model; name the model beside it")
    raise InputError(
        f"the model {named.title!r} is neither on this disk nor in the catalogue; name the model"
    )


def _is_label_of(model: Model, label: str | None, is_from_header: bool) -> bool:
    if not label or canonical(label) == canonical(model.quant):
        return True
    # A header calls a publisher's mix by the standard type that it is nearest to.
    return is_from_header and not model.has_default_quant and label[:4] in model.quant


def _as_the_file(model: Model, own: Model | None, named: Named) -> Model:
    """The user's model takes the file's path, and its MTP head if the file's name shows one."""
    if own:  # a name such as model.gguf claims nothing, so the usual quantisation stands
        if own.has_mtp_head and not model.has_mtp_head and own.quant == model.quant:
            model = own
        check_quant_is_known(model, named.path)
    return _at_path(model, named.path)
