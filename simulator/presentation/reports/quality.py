"""Show what each model's quality rests on."""

from collections.abc import Mapping

from simulator.domain.quality import Loss, Quality
from simulator.presentation.blocks import Table
from simulator.presentation.wording.quality import kld_figure, kld_span, rating_cell


def quality_table(by_model: Mapping[str, Quality]) -> Table:
    columns = ["Model", "Rating", "Scores", "Weights' KLD", "Cache's KLD", "Points lost"]
    rows = [
        [
            model,
            rating_cell(quality.rating),
            _scores(quality),
            _loss(quality.weights),
            _loss(quality.cache),
            f"{quality.points_lost:.1f}",
        ]
        for model, quality in by_model.items()
    ]
    return Table("Quality, with 80% ranges and the independent scores in brackets", columns, rows)


def _scores(quality: Quality) -> str:
    rating = quality.rating
    return f"{rating.n_scores} ({rating.n_independent})" if rating else "-"


def _loss(loss: Loss) -> str:
    if loss.basis == "none":
        return "none"
    return f"{kld_figure(loss.value)} ({kld_span(loss)}) {loss.basis}"
