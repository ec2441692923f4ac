"""How good a model's answers are, and what quantising takes from that."""

from dataclasses import dataclass
from typing import Literal, get_args

Task = Literal["general", "coding", "agent"]
TASKS: tuple[Task, ...] = get_args(Task)

# What a loss rests on, from the firmest to the weakest. "none" is a loss of nothing, "fitted" comes
# from this model's other measurements, and "estimated" from other models'.
Basis = Literal["none", "measured", "fitted", "estimated"]


@dataclass(frozen=True)
class Rating:
    """Points on a task's scale, with their 80% range."""

    value: float
    low: float
    high: float
    n_scores: int  # of this task; with none, the rating rests on the model's other tasks
    n_independent: int  # of those, the ones that no maker of models reported


@dataclass(frozen=True)
class Loss:
    """The mean KL divergence from the released model, in nats, with its 80% range."""

    value: float
    low: float
    high: float
    basis: Basis


NO_LOSS = Loss(0.0, 0.0, 0.0, "none")


@dataclass(frozen=True)
class Quality:
    """One model in one quantisation with one cache, for one task."""

    rating: Rating | None  # of the released model; None if it is unrated
    weights: Loss
    cache: Loss
    points_lost: float
    points: Rating | None  # the rating less those

    @property
    def kld(self) -> float:
        return self.weights.value + self.cache.value
