"""How good is this model, in this quantisation and with this cache? See docs/quality.md."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PureWindowsPath
from statistics import median

from simulator.domain import ggml_types
from simulator.domain.model import Model
from simulator.domain.model_notes import AbsentFile
from simulator.domain.notes import Note
from simulator.domain.quality import NO_LOSS, TASKS, Basis, Loss, Quality, Rating, Task
from simulator.domain.store import cached
from simulator.domain.tensors import Role, Tensor
from simulator.engines.settings import CACHE_BITS, Settings
from simulator.errors import InputError
from simulator.fitting.quality.curves import FULL_BITS, Curve
from simulator.fitting.quality.figures import shipped_figures
from simulator.readers.model.labels import canonical, is_for_mlx
from simulator.readers.quality import (
    Quantisation,
    QuantisedCache,
    evidence,
    is_marked_tuned,
    release_key,
)
from simulator.units import F16_BYTES

USABLE_TOK_S = 10.0  # the least speed, where the user names none
_SAME_SIZE = 0.03  # a measured file with the same label is this one, if it is so near in size
_RULE_DOUBT = 2.0  # a judgement: the points for a nat may be so many times more or fewer
_SENSITIVE_GROWTH = 0.5  # a cache that loses much at 8 bits grows as this power of the curve


class QualityBasis(Note):
    """Show this wherever a rating or a KLD is shown. It has the credit that their licences ask."""


def checked_task(task: str) -> Task:
    for known in TASKS:
        if str(task).strip().lower() == known:
            return known
    raise InputError(f"unknown task {task!r}; use one of {', '.join(TASKS)}")


def quality_with(model: Model, settings: Settings, task: Task = "general") -> Quality:
    keys, values = CACHE_BITS[settings.cache_type_k], CACHE_BITS[settings.cache_type_v]
    return quality_of(model, task, keys, values)


def quality_of(
    model: Model, task: Task = "general", key_bits: float = 16, value_bits: float = 16
) -> Quality:
    """The one rule: a model's rating, less so many points for each nat of KLD."""
    rate, rating = shipped_figures().points_per_nat, rating_of(model, task)
    weights, cache = weights_loss(model), cache_loss(model, key_bits, value_bits)
    counted = _share_counted(model)
    lost = rate * counted * (weights.value + cache.value)
    if rating is None:
        return Quality(None, weights, cache, lost, None)

    most_lost = rate * _RULE_DOUBT * (weights.high + cache.high)
    least_lost = rate / _RULE_DOUBT * counted * (weights.low + cache.low)
    value = rating.value - lost
    low = value - math.hypot(rating.value - rating.low, most_lost - lost)
    high = value + math.hypot(rating.high - rating.value, lost - least_lost)
    return Quality(rating, weights, cache, lost, replace(rating, value=value, low=low, high=high))


def _share_counted(model: Model) -> float:
    """The rule was found on ordinary models. One far above them counts as their range's top."""
    figures = shipped_figures()
    most_usual = figures.usual_curve.at_four_bits * figures.usual_range[1]
    return min(1, most_usual / _curve_of(model).at_four_bits)


def rating_of(model: Model, task: Task) -> Rating | None:
    """Rate the released model. Without scores of its own it is unrated."""
    # A fine-tune's file borrows its base's shapes from the catalogue, but not its scores.
    for note in model.assumptions:
        if isinstance(note, AbsentFile) and note.path.lower().endswith(".gguf"):
            return rating_named(PureWindowsPath(note.path).name, task)
    return rating_named(model.checkpoint_repository or model.name, task)


def rating_named(name: str, task: Task) -> Rating | None:
    """Rate a Hub repository, a catalogue name or a file's name."""
    rated = _rated_repositories().get(release_key(name))
    if rated is None:
        return None
    # People drop 'Instruct' from a name, but a repository without it holds the base model.
    if "/" in name and is_marked_tuned(rated) and not is_marked_tuned(name):
        return None
    return shipped_figures().ratings[rated].get(task)


def weights_loss(model: Model) -> Loss:
    label, bits = canonical(model.quant), _quantised_bits(model)
    if (label == model.checkpoint_format and not is_for_mlx(label)) or bits >= FULL_BITS:
        return NO_LOSS
    figures, rows = shipped_figures(), _measured_files().get(_key(model), [])
    value = _curve_of(model).kld(bits)
    if not rows or is_for_mlx(label):  # No file of MLX's was measured.
        return _ranged(value, figures.usual_range, "estimated")
    same = [
        row.kld
        for row in rows
        if row.is_against_release
        and canonical(row.quant) == label
        and abs(row.bits_per_weight / bits - 1) <= _SAME_SIZE
    ]
    if same:
        return _ranged(median(same), figures.own_range, "measured")
    fewest_bits, usual = min(row.bits_per_weight for row in rows), figures.usual_curve
    if bits < fewest_bits * (1 - _SAME_SIZE):  # Below its measurements, it grows as others do.
        value = _curve_of(model).kld(fewest_bits) * usual.kld(bits) / usual.kld(fewest_bits)
        return _ranged(value, figures.usual_range, "estimated")
    # Some models level off above their curve, and a file loses no less than the larger ones.
    floor = min((row.kld for row in rows if row.bits_per_weight >= bits), default=0)
    return _ranged(max(value, floor), figures.own_range, "fitted")


def cache_loss(model: Model, key_bits: float, value_bits: float) -> Loss:
    """A cache loses a share of what weights of its bits would, unless it is known to lose more."""
    if min(key_bits, value_bits) >= FULL_BITS:
        return NO_LOSS
    figures, curve, bits = shipped_figures(), _curve_of(model), (key_bits, value_bits)
    finer = [r for r in _measured_caches() if r.bits[0] >= key_bits and r.bits[1] >= value_bits]
    own = [row for row in finer if release_key(row.model) == _key(model)]
    if same := [row.kld for row in own if row.bits == bits]:
        return _ranged(median(same), figures.own_range, "measured")

    value = figures.cache_share * curve.of_cache(*bits)
    if related := own or [row for row in finer if row.architecture == model.architecture]:
        nearest = max(related, key=lambda row: (-sum(row.bits), row.kld))
        growth = curve.of_cache(*bits) / curve.of_cache(*nearest.bits)
        value = max(value, nearest.kld * growth**_SENSITIVE_GROWTH)
    return _ranged(value, figures.usual_range, "fitted" if own else "estimated")


def _quantised_bits(model: Model) -> float:
    """Experts that keep their released 4 bits lose nothing, so only the other weights count."""
    if model.architecture == "gpt-oss" or model.checkpoint_format == "MXFP4":
        experts = [t for t in model.tensors if t.role == Role.EXPERT and t.name.endswith("weight")]
        if all(tensor.type == "MXFP4" for tensor in experts):
            return _worth_in_bits([t for t in model.tensors if t.role != Role.EXPERT])
    return _worth_in_bits(model.tensors) if is_for_mlx(model.quant) else model.bits_per_weight


def _worth_in_bits(tensors: Sequence[Tensor]) -> float:
    """A group's scale and offset count half, which is about what Q4_1 and Q5_1 show."""
    affine = (t for t in tensors if t.type.startswith("AFFINE"))
    idle_bytes = sum(F16_BYTES * t.params / ggml_types.block_of(t.type)[0] for t in affine)
    return 8 * (sum(t.n_bytes for t in tensors) - idle_bytes) / sum(t.params for t in tensors)


def _ranged(value: float, factors: tuple[float, float], basis: Basis) -> Loss:
    return Loss(value, value * factors[0], value * factors[1], basis)


def _key(model: Model) -> str:
    return release_key(model.checkpoint_repository or model.name)


def _curve_of(model: Model) -> Curve:
    figures = shipped_figures()
    return figures.curves.get(_key(model), figures.usual_curve)


@cached
def _rated_repositories() -> dict[str, str]:
    return {release_key(repository): repository for repository in shipped_figures().ratings}


@cached
def _measured_files() -> dict[str, list[Quantisation]]:
    by_release = defaultdict(list)
    for row in evidence(Quantisation):
        by_release[release_key(row.model)].append(row)
    return dict(by_release)


@cached
def _measured_caches() -> list[QuantisedCache]:
    return evidence(QuantisedCache)
