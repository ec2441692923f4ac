"""Build a Model from a spec, in a standard quantisation or a publisher's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from simulator.domain.derived import routed_like
from simulator.domain.model import Model
from simulator.domain.model_notes import (
    DefaultQuant,
    EstimatedMix,
    GuessedShapes,
    IgnoredKeys,
    Requantised,
)
from simulator.domain.notes import Note
from simulator.domain.store import cached_per_object
from simulator.domain.tensors import Role, Tensor
from simulator.errors import InputError
from simulator.readers.model.gguf_model import notes_on_types
from simulator.readers.model.labels import Label, canonical, label_of_bits, parse_label
from simulator.readers.model.mixes import SIZE_TOLERANCE, estimate_mix
from simulator.readers.model.recipes import quantise
from simulator.readers.model.routing import routing_of
from simulator.readers.model.spec import ModelSpec, PublishedFile, by_name, known_type
from simulator.units import GIB


def build_model(
    spec: ModelSpec,
    quant: str | None = None,
    file_gib: float | None = None,
    variant: str | None = None,
) -> Model:
    """A stated file size or variant wins over the catalogue's for that label."""
    metadata, untyped = spec.layout("")
    model = Model(
        name=spec.name,
        quant=spec.default_quant,
        architecture=spec.architecture,
        metadata=metadata,
        vocab_size=spec.vocab_size,
        tensors=untyped,
        cautions=tuple(_doubts(spec)),
        routing=routing_of(spec.architecture, metadata, untyped),
    )
    if all(tensor.type for tensor in untyped):  # saved from a GGUF file
        return requantised(replace(model, assumptions=notes_on_types(untyped)), quant)

    notes: list[Note] = []
    if file_gib and not quant and not _published(spec, spec.default_quant, file_gib):
        label = _label_of_size("unnamed", file_gib, model)
    else:
        label = _label(spec, quant or spec.default_quant, file_gib, model)
        if not quant:
            notes.append(DefaultQuant(spec.default_quant))
    published = _published(spec, label.text, file_gib, variant)
    if variant is None:
        variant = _variant_of(published, is_identified=bool(file_gib))
    size_gib = file_gib or (published.size_gib if published else None)
    if not size_gib and label.bits_per_weight:
        size_gib = label.bits_per_weight * model.params / 8 / GIB
    tensors, is_exact = _typed_tensors(spec, variant, label, published, size_gib)
    if not is_exact:
        notes.append(EstimatedMix(label.text, size_gib))
    return replace(
        model,
        quant=label.text,
        metadata=spec.layout(variant)[0],
        tensors=tensors,
        assumptions=tuple(notes),
        estimated_mix=not is_exact,
        has_default_quant=not quant and not file_gib,
        stated_gib=file_gib,
        requantise=partial(build_model, spec),
    )


def _doubts(spec: ModelSpec) -> Iterator[Note]:
    if spec.guessed:
        yield GuessedShapes(spec.name, spec.architecture, tuple(spec.guessed))
    if spec.ignored_keys:
        yield IgnoredKeys(tuple(spec.ignored_keys))


def _variant_of(published: PublishedFile | None, is_identified: bool) -> str:
    """An outdated cache layout is taken only for the very file that has it."""
    if not published or (published.variant.startswith("legacy") and not is_identified):
        return ""
    return published.variant


def _typed_tensors(
    spec: ModelSpec, variant: str, label: Label, file: PublishedFile | None, size_gib: float | None
) -> tuple[tuple[Tensor, ...], bool]:
    """Return the tensors, and whether their types are known rather than estimated."""
    standard = partial(_standard, spec, variant)
    tensors = standard(label.recipe)
    types = by_name(file.types) if file else {}
    if types:
        tensors = tuple(
            t.as_type(known_type(types[t.name])) if t.name in types else t for t in tensors
        )
    size = size_gib * GIB if size_gib else None
    has_its_size = size is None or _same_size(sum(tensor.n_bytes for tensor in tensors), size)
    if has_its_size and (label.is_standard or types):
        return tensors, True
    counts = {known_type(name): n for name, n in file.type_counts.items()} if file else {}
    untyped = spec.layout(variant)[1]
    return estimate_mix(untyped, standard, label, size, spec.lean_mixes, counts), False


@cached_per_object
def _standard(spec: ModelSpec, variant: str, recipe: str) -> tuple[Tensor, ...]:
    metadata, untyped = spec.layout(variant)
    return quantise(untyped, metadata, recipe)


def requantised(model: Model, quant: str | None) -> Model:
    """Return the same model in that quantisation, if one is named."""
    if not quant or canonical(quant) == canonical(model.quant):
        return model
    if model.requantise:
        return routed_like(model.requantise(quant), model)
    label, untyped = parse_label(quant), _untyped(model.tensors, model.architecture)
    size = label.bits_per_weight and label.bits_per_weight * model.params / 8
    standard = partial(quantise, untyped, model.metadata)
    estimated = replace(
        model,
        quant=label.text,
        tensors=estimate_mix(untyped, standard, label, size, lean_mixes=False, type_counts={}),
        assumptions=(Requantised(label.text, model.quant),),
        estimated_mix=not label.is_standard,
        location="",
        stated_gib=None,
    )
    return routed_like(estimated, model)


def _untyped(tensors: Sequence[Tensor], architecture: str) -> list[Tensor]:
    def is_kept(tensor: Tensor) -> bool:
        native = architecture == "gpt-oss" and tensor.role == Role.EXPERT
        return native or tensor.type in ("F32", "I32")

    return [tensor if is_kept(tensor) else tensor._replace(type="") for tensor in tensors]


def _same_size(one: float, other: float) -> bool:
    return abs(one / other - 1) <= SIZE_TOLERANCE


def _label(spec: ModelSpec, quant: str, file_gib: float | None, model: Model) -> Label:
    """A label that says nothing of its bits will do, if the file's size is known."""
    try:
        return parse_label(quant)
    except InputError:
        published = _published(spec, quant, file_gib)
        size_gib = file_gib or (published and published.size_gib)
        if not size_gib:
            raise
        return _label_of_size(canonical(quant), size_gib, model)


def _label_of_size(text: str, size_gib: float, model: Model) -> Label:
    return label_of_bits(text, 8 * size_gib * GIB / model.params)


def _published(
    spec: ModelSpec, label: str, file_gib: float | None, variant: str | None = None
) -> PublishedFile | None:
    """Find the file of that size, or without a size the label's default."""
    files = [file for file in spec.files if variant in (None, file.variant)]
    named = [file for file in files if canonical(file.label) == canonical(label)]
    if file_gib is None:
        return max(named, key=lambda file: file.default, default=None)
    fitting = [file for file in named or files if _same_size(file.size_gib, file_gib)]
    return min(fitting, key=lambda file: abs(file.size_gib - file_gib), default=None)
