"""The words for a model's quality, and for what quantising takes from it."""

from simulator.domain.quality import Loss, Quality, Rating
from simulator.presentation.wording.phrase import Wording
from simulator.studies.quality import QualityBasis

USES = {"general": "general use", "coding": "coding", "agent": "an agent"}
_BASES = {
    "measured": "measured",
    "fitted": "from this model's other measurements",
    "estimated": "estimated from other models",
}


def kld_figure(kld: float) -> str:
    return f"{kld:.2g}" if kld >= 0.001 or not kld else f"{kld:.4f}"


def kld_span(loss: Loss) -> str:
    return f"{kld_figure(loss.low)}-{kld_figure(loss.high)}"


def kld_cell(quality: Quality) -> str:
    """A tilde marks a KLD that was not measured in full."""
    is_measured = {quality.weights.basis, quality.cache.basis} <= {"none", "measured"}
    return ("" if is_measured else "~") + kld_figure(quality.kld)


def rating_cell(rating: Rating | None) -> str:
    """Points stop at nothing only where they are shown, so that worse still ranks lower."""
    if rating is None:
        return "unrated"
    value, low, high = (max(points, 0) for points in (rating.value, rating.low, rating.high))
    return f"{value:.0f} ({low:.0f}-{high:.0f})"


def points(amount: float) -> str:
    if amount < 0.05:
        return "under 0.1 points"
    return f"{amount:.1f} points" if amount < 9.95 else f"{amount:.0f} points"


def what_is_lost(quality: Quality) -> str:
    losses = [
        f"{kld_figure(loss.value)} for the {part} ({kld_span(loss)}, {_BASES[loss.basis]})"
        for part, loss in (("weights", quality.weights), ("cache", quality.cache))
        if loss.basis != "none"
    ]
    if not losses:
        return "It loses nothing against the released model."
    whole = f" of the model's {quality.rating.value:.0f}" if quality.rating else ""
    cost = f"Quantising costs it {points(quality.points_lost)}{whole}"
    return f"{cost}: the KL divergence is {' and '.join(losses)}."


SENTENCES: Wording = {
    QualityBasis: (
        "Quality is a model's rating from benchmarks, less a rough cost for its KL divergence "
        "(KLD). Scores: Epoch AI, LMArena and others. KLD: Thireus, GGUF Tool Suite and its "
        "contributors, and others. See docs/quality.md."
    ),
}
BRIEFS: Wording = {}
