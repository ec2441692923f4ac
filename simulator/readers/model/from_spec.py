"""Build a Model from a spec, in a standard quantisation or a publisher's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.routing import Routing
from simulator.domain.tensors import Role, Tensor
from simulator.errors import InputError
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
    notes = [] if quant else [default_quant_note(spec)]
    if all(tensor.type for tensor in untyped):  # saved from a GGUF file
        saved = Model(
            spec.name,
            spec.default_quant,
            spec.architecture,
            metadata,
            spec.vocab_size,
            tuple(untyped),
            routing=_routing(spec),
        )
        return requantised(saved, quant) if quant else saved
    params = _params(spec)
    if file_gib and not quant and not _published(spec, spec.default_quant, file_gib):
        label, notes = label_of_bits("unnamed", 8 * file_gib * GIB / params), []
    else:
        label = _label(spec, quant or spec.default_quant, file_gib, params)
    published = _published(spec, label.text, file_gib, variant)
    if variant is None:
        variant = published.variant if published else ""
        # An outdated cache layout is taken only for the very file that has it.
        variant = variant if file_gib or not variant.startswith("legacy") else ""
    metadata, untyped = spec.layout(variant)
    size_gib = file_gib or (published.size_gib if published else None)
    size = size_gib * GIB if size_gib else None
    if size is None and label.bits_per_weight:
        size = label.bits_per_weight * params / 8

    standard = partial(_standard, spec, variant)
    tensors = standard(label.recipe)
    if published and published.types:
        types = by_name(published.types)
        tensors = [t.as_type(known_type(types[t.name])) if t.name in types else t for t in tensors]
    exact = label.is_standard if size is None else _same_size(sum(t.n_bytes for t in tensors), size)
    exact = exact and (label.is_standard or bool(published and published.types))
    if not exact:
        counts = {known_type(k): n for k, n in published.type_counts.items()} if published else {}
        tensors = estimate_mix(untyped, standard, label, size, spec.lean_mixes, counts)
        basis = f"its label and its size of {size / GIB:.2f} GiB" if size else "its label alone"
        notes.append(f"The {label.text} mix is estimated from {basis}; give the GGUF to be exact.")
    return Model(
        spec.name,
        label.text,
        spec.architecture,
        metadata,
        spec.vocab_size,
        tuple(tensors),
        tuple(notes),
        estimated_mix=not exact,
        has_default_quant=not quant and not file_gib,
        stated_gib=file_gib,
        routing=_routing(spec),
        requantise=partial(build_model, spec),
    )


def default_quant_note(spec: ModelSpec) -> str:
    return f"Quantisation {spec.default_quant}, since none was named."


@memoised
def _routing(spec: ModelSpec) -> Routing:
    return routing_of(spec.architecture, *spec.layout(""))


@memoised
def _params(spec: ModelSpec) -> int:
    return sum(tensor.params for tensor in spec.layout("")[1])


@memoised
def _standard(spec: ModelSpec, variant: str, recipe: str) -> list[Tensor]:
    metadata, untyped = spec.layout(variant)
    return quantise(untyped, metadata, recipe)


def requantised(model: Model, quant: str) -> Model:
    """The same model in another quantisation."""
    if canonical(quant) == canonical(model.quant):
        return model
    if model.requantise:
        return model.requantise(quant)
    label, untyped = parse_label(quant), _untyped(model.tensors, model.architecture)
    size = label.bits_per_weight and label.bits_per_weight * model.params / 8
    standard = partial(quantise, untyped, model.metadata)
    return replace(
        model,
        quant=label.text,
        tensors=tuple(estimate_mix(untyped, standard, label, size, False, {})),
        assumptions=(
            f"{label.text} is worked out from the tensor shapes of the {model.quant} file.",
        ),
        estimated_mix=not label.is_standard,
        location="",
        stated_gib=None,
    )


def _untyped(tensors: Sequence[Tensor], architecture: str) -> list[Tensor]:
    def is_kept(tensor: Tensor) -> bool:
        native = architecture == "gpt-oss" and tensor.role == Role.EXPERT
        return native or tensor.type in ("F32", "I32")

    return [tensor if is_kept(tensor) else tensor._replace(type="") for tensor in tensors]


def _same_size(one: float, other: float) -> bool:
    return abs(one / other - 1) <= SIZE_TOLERANCE


def _label(spec: ModelSpec, quant: str, file_gib: float | None, params: int) -> Label:
    """A label that says nothing of its bits will do, if the file's size is known."""
    try:
        return parse_label(quant)
    except InputError:
        published = _published(spec, quant, file_gib)
        size_gib = file_gib or (published and published.size_gib)
        if not size_gib:
            raise
        return label_of_bits(canonical(quant), 8 * size_gib * GIB / params)


def _published(
    spec: ModelSpec, label: str, file_gib: float | None, variant: str | None = None
) -> PublishedFile | None:
    """The file of that size, or without a size the label's default."""
    files = [file for file in spec.files if variant in (None, file.variant)]
    named = [file for file in files if canonical(file.label) == canonical(label)]
    if file_gib is None:
        return max(named, key=lambda file: file.default, default=None)
    fitting = [file for file in named or files if _same_size(file.size_gib, file_gib)]
    return min(fitting, key=lambda file: abs(file.size_gib - file_gib), default=None)
