"""Models that the catalogue lacks, shaped from what their names say: fine-tunes and prunings."""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from simulator.domain.model import Model
from simulator.domain.model_notes import FineTune, Hypothetical, Pruned, ShapedFromName
from simulator.domain.names import words
from simulator.domain.store import cached
from simulator.domain.tensors import Role, Tensor
from simulator.errors import InputError
from simulator.readers.model.catalogue import (
    NOT_THE_MODEL,
    PRUNED,
    catalogue_entry_for,
    catalogue_model,
    catalogue_spec,
    names_in,
    release_of,
    shapes_like,
)
from simulator.readers.model.hypothetical import Shape, hypothetical
from simulator.readers.model.releases import build_release
from simulator.readers.model.spec import ByBlocks, ModelSpec
from simulator.units import GIB

_TOTAL = re.compile(r"\b(?<!\.)(\d{1,4}(?:\.\d+)?)b\b")
_ACTIVE = re.compile(r"\ba(\d{1,3}(?:\.\d+)?)b\b")
# The share of the experts that was removed. Other numbers there may count the experts instead.
_PERCENT = re.compile(rf"{PRUNED.pattern}-?(?P<percent>[1-7][05]|[1-7]\d(?=p))(?:p|pct)?\b(?!\.\d)")
_SAME_TOTAL = 0.03
_SAME_ACTIVE = 0.25  # Names round it, and only some count the embeddings.
_LEAST_KEPT = 0.15


class _Sizes(NamedTuple):
    """These are the parameters that a name gives, or 0."""

    total: float
    active: float

    def __str__(self) -> str:
        return f"{self.total / 1e9:g}B" + (f"-A{self.active / 1e9:g}B" if self.active else "")

    def has_total_of(self, model: Model) -> bool:
        counts = (model.params, float(model.table.params.sum()))  # with and without an MTP head
        return any(abs(self.total / count - 1) < _SAME_TOTAL for count in counts)

    def has_active_of(self, model: Model) -> bool:
        return not self.active or abs(self.active / model.active_params - 1) < _SAME_ACTIVE


def _sizes_in(stem: str) -> _Sizes:
    """Of two totals, the last is the model's own: the first is that of its base."""
    text = re.sub(r"\b(\d(?:\.\d)?)t(?=-a\d)", lambda size: f"{float(size[1]) * 1000:g}b", stem)
    total, active = (["0", *pattern.findall(text)][-1] for pattern in (_TOTAL, _ACTIVE))
    return _Sizes(float(total) * 1e9, float(active) * 1e9)


@cached
def unlisted_model(
    stem: str, quant: str | None, file_gib: float | None, like: str = ""
) -> Model | None:
    """Shape a model from its name, as `stem_of` gives it. `like` settles which base is meant."""
    if NOT_THE_MODEL.search(stem):
        return None
    if PRUNED.search(stem):
        return pruned_model(stem, quant, file_gib, like) or _unknown_pruning(stem)
    sizes = _sizes_in(stem)
    bases = _bases_of_fine_tune(stem, sizes, like)
    if bases:
        return _fine_tune(stem, _only(stem, bases), quant, file_gib)
    if not 0 < sizes.active < sizes.total:
        return None
    family = [name for name in _one_of_each(names_in(stem)) if catalogue_model(name).n_experts]
    family = [name for name in family if _is_moe_with(name, sizes)] or family
    if family and not like:
        like = min(family, key=lambda name: abs(catalogue_model(name).params - sizes.total))
    return _rescaled(stem, sizes, like, quant, file_gib)


def _bases_of_fine_tune(stem: str, sizes: _Sizes, like: str) -> list[str]:
    """Take the strongest evidence there is. A total alone is none: dense models share those."""
    if entry := catalogue_entry_for(stem):
        return [entry.partition(":")[0]]
    if like:
        return [like] if _is_size_of_base(sizes, catalogue_model(like)) else []
    if not sizes.total:
        return []
    parts = stem.split("-")
    named = [name for name in names_in(stem) if f"{sizes.total / 1e9:g}b" in name.split("-")]
    named = [name for name in named if _is_spelled_in(name, parts)]
    if named := [name for name in named if sizes.has_active_of(catalogue_model(name))]:
        return named
    if not sizes.active and "moe" not in parts:
        return []
    fitting = [
        name
        for name in shapes_like(sizes.total)
        if _is_moe_with(name, sizes) and sizes.has_total_of(catalogue_model(name))
    ]
    exact = [name for name in fitting if abs(catalogue_model(name).params - sizes.total) < 0.5e9]
    spelled = [name for name in shapes_like() if sizes.active and f"-{sizes}".lower() in name]
    of_family = [name for name in (*spelled, *fitting) if words(name)[0] in words(stem)]
    return [name for name in of_family if name in (spelled or exact)] or of_family or spelled


def _is_spelled_in(name: str, parts: list[str]) -> bool:
    """Say whether all before the size is there: 'llama-70b' does not spell llama-3-70b."""
    family = _TOTAL.split(name)[0]
    return " ".join(words(family)) + " " in " ".join(words("-".join(parts))) + " "


def _is_moe_with(name: str, sizes: _Sizes) -> bool:
    model = catalogue_model(name)
    return bool(model.n_experts) and sizes.has_active_of(model)


def _one_of_each(names: list[str]) -> list[str]:
    """Keep the shortest of the names that share a spec."""
    longest_first = sorted(names, key=len, reverse=True)
    return sorted({catalogue_spec(name).name: name for name in longest_first}.values())


def _only(stem: str, bases: list[str]) -> str:
    first, *others = _one_of_each(bases)
    if others:
        raise InputError(
            f"{stem} is not in the catalogue, and may be built on {' or '.join((first, *others))}; "
            "name that model instead, or give the GGUF"
        )
    return first


def _fine_tune(name: str, base: str, quant: str | None, file_gib: float | None) -> Model:
    with_head = catalogue_entry_for(f"{base}-mtp") if "mtp" in name.split("-") else None
    model = catalogue_model(with_head or base, quant, file_gib)
    note = FineTune(name, model.name)
    is_sure = re.search(r"\db\b", base) and catalogue_entry_for(name)  # Both name and size agree.
    return replace(
        model.assuming(note) if is_sure else replace(model, cautions=(note,)),
        name=name,
        published="",  # The base's files are not this model's.
        checkpoint_repository="",
        requantise=lambda other: _fine_tune(name, base, other, None),
    )


def _rescaled(
    name: str, sizes: _Sizes, like: str, quant: str | None, file_gib: float | None
) -> Model:
    if file_gib:
        quant = f"{8 * file_gib * GIB / sizes.total:.2f}bpw"
    model = hypothetical(str(sizes), sizes.total, sizes.active, quant, Shape(like=like))
    pattern = next(note.like for note in model.cautions if isinstance(note, Hypothetical))
    return replace(
        model,
        name=name,
        entry=name,
        cautions=(ShapedFromName(name, str(sizes), pattern),),
        requantise=lambda other: _rescaled(name, sizes, like, other, None),
    )


@cached
def pruned_model(
    stem: str, quant: str | None, file_gib: float | None, like: str = ""
) -> Model | None:
    """A pruning has fewer experts than its base, and a token uses as many of them."""
    if not PRUNED.search(stem) or NOT_THE_MODEL.search(stem):
        return None
    sizes, percent = _sizes_in(stem), _PERCENT.search(stem)
    rest = PRUNED.sub("", _PERCENT.sub("", stem))
    bases = [like] if like else _bases_of_pruning(rest, sizes)
    if len(_one_of_each(bases)) != 1:
        return None
    base = catalogue_model(_only(stem, bases))
    if sizes.total and not _is_size_of_base(sizes, base):
        # A name counts what runs, and so no MTP head.
        experts = float(base.table.params[base.table.is_expert].sum())
        kept = 1 - (float(base.table.params.sum()) - sizes.total) / experts
    elif percent:
        kept = 1 - int(percent["percent"]) / 100
    else:
        return None
    count = round(kept * base.n_experts)
    if kept < _LEAST_KEPT or not base.experts_used <= count < base.n_experts:
        return None
    return _pruned(stem, base.name, count, quant, file_gib)


def _is_size_of_base(sizes: _Sizes, base: Model) -> bool:
    return sizes.has_total_of(base) or f"-{sizes.total / 1e9:g}b" in base.entry


def _bases_of_pruning(rest: str, sizes: _Sizes) -> list[str]:
    """The name may give its base's size too, or only its own in that place."""
    totals = _TOTAL.findall(rest)
    for text in (rest, *(rest.replace(f"{total}b", "") for total in totals[-1:])):
        if entry := catalogue_entry_for(text):
            return [entry.partition(":")[0]]
    family = _ACTIVE.sub("", _TOTAL.sub("", rest)).replace("--", "-")
    parts = family.split("-")
    names = [name for name in names_in(family) if _is_spelled_in(name, parts)]
    return [name for name in names if _is_moe_with(name, sizes)]


def _unknown_pruning(stem: str) -> NoReturn:
    raise InputError(
        f"{stem} is a pruning, but its name does not give both a listed base and a size; "
        "give its GGUF, or name it like glm-4.5-air-reap-82b"
    )


def _pruned(name: str, base: str, count: int, quant: str | None, file_gib: float | None) -> Model:
    spec, own = catalogue_spec(base), release_of(base)
    has_head = "mtp" in name.split("-")  # Nothing else shows that the pruning kept it.
    release = own.renamed(name)._replace(keeps_mtp_head=has_head)
    model = build_release(_with_experts(spec, count), release, quant, file_gib)
    return replace(
        model,
        name=name,
        entry=name,  # No listed model has its shapes, but its name gives them again.
        cautions=(Pruned(name, base, count, catalogue_model(base).n_experts),),
        requantise=partial(_pruned, name, base, count, file_gib=None),
    )


def _with_experts(spec: ModelSpec, count: int) -> ModelSpec:
    """The experts are the last axis of their own tensors and of the router's."""
    last_axis = re.compile(rf"\b(?<!x)((?:\d+x)*){spec.metadata['expert_count']}(?= |$)")

    def resized(stem: str, shape: str) -> str:
        role = Tensor(f"blk.0.{stem}", (1,), "", 0).role
        is_by_expert = role in (Role.EXPERT, Role.ROUTER)
        return last_axis.sub(rf"\g<1>{count}", shape) if is_by_expert else shape

    def all_resized(groups: ByBlocks) -> ByBlocks:
        return {
            blocks: {stem: resized(stem, shape) for stem, shape in shapes.items()}
            for blocks, shapes in groups.items()
        }

    variants = {
        name: variant.model_copy(update={"tensors": all_resized(variant.tensors)})
        for name, variant in spec.variants.items()
    }
    changes = {"metadata": spec.metadata | {"expert_count": count}, "files": []}
    return spec.model_copy(
        update=changes | {"tensors": all_resized(spec.tensors), "variants": variants}
    )
