"""All that is fitted to the evidence on quality. It ships, so that no answer waits for a fit."""

import json
from dataclasses import asdict, dataclass
from statistics import geometric_mean

from simulator.domain.quality import TASKS, Rating, Task
from simulator.domain.store import cached
from simulator.fitting.quality import curves
from simulator.fitting.quality.curves import Curve
from simulator.fitting.quality.scale import fit_scale, usable
from simulator.fitting.quality.trade import points_per_nat, steps_by_model
from simulator.readers.quality import (
    FOLDER,
    Quantisation,
    QuantisedCache,
    QuantisedScore,
    Score,
    evidence,
    evidence_checksum,
    release_key,
)

FILE = FOLDER / "fitted.json"


@dataclass(frozen=True)
class Figures:
    checksum: str  # of the evidence
    usual_curve: Curve
    usual_range: tuple[float, float]  # factors, for a model that was not measured
    own_range: tuple[float, float]  # and for one that was
    cache_share: float  # of what weights of as many bits lose
    points_per_nat: float
    curves: dict[str, Curve]  # by release
    ratings: dict[str, dict[Task, Rating]]  # by Hub repository and task

    def to_json(self) -> str:
        rounded = json.loads(
            json.dumps(asdict(self)), parse_float=lambda x: float(f"{float(x):.4g}")
        )
        return json.dumps(rounded, indent=1) + "\n"


@cached
def shipped_figures() -> Figures:
    saved = json.loads(FILE.read_text("utf-8"))
    saved["usual_curve"] = Curve(*saved["usual_curve"])
    saved["curves"] = {key: Curve(*curve) for key, curve in saved["curves"].items()}
    for own in saved["ratings"].values():
        own.update({task: Rating(**rating) for task, rating in own.items()})
    return Figures(**saved)


def fit_figures() -> Figures:
    scale, rows = fit_scale(usable(evidence(Score))), evidence(Quantisation)
    usual = curves.usual_curve(list(curves.pooled_curves(rows).values()))
    own_curves = {
        release_key(model): curves.own_curve(own, usual)
        for model, own in curves.by_model(rows).items()
    }
    cache_shares = [
        row.kld / curve.of_cache(*row.bits)
        for row in evidence(QuantisedCache)
        if (curve := own_curves.get(release_key(row.model)))
    ]
    steps = steps_by_model(evidence(QuantisedScore), scale, own_curves, usual)
    ratings = {
        model: {task: scale.rating(model, task) for task in TASKS if scale.rates(model, task)}
        for model in sorted({score.model for score in scale.scores})
    }
    return Figures(
        checksum=evidence_checksum(),
        usual_curve=usual,
        usual_range=curves.middle_factors(list(curves.misses_of_unseen_models(rows).values())),
        own_range=curves.middle_factors(list(curves.misses_of_unseen_files(rows, usual).values())),
        cache_share=geometric_mean(cache_shares),
        points_per_nat=points_per_nat(list(steps.values())),
        curves=own_curves,
        ratings=ratings,
    )
