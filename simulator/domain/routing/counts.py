"""Routing from how often each expert was chosen. Counts have no order, so locality is borrowed."""

from dataclasses import dataclass, replace

import numpy as np

from simulator.domain.notes import Note
from simulator.domain.routing.analytical import Analytical, Formula, Locality, touched_by
from simulator.domain.routing.base import Choice, Routing
from simulator.units import Floats

_LEAST_NOISE = 1e-9  # leaves every expert some chance
_MATCHED_TOKENS = 16  # about as many as a cache of a quarter of the experts remembers


@dataclass(frozen=True, eq=False)
class Counts(Formula):
    counts: Floats  # by block with experts, and expert; all 0 for a block that was not counted
    locality: Locality
    note: Note
    stand_in: Routing

    def for_other_blocks(self) -> Routing:
        return self.stand_in

    def weights(self, n_experts: int) -> Floats:
        """A block that was not counted takes the others' mean, hottest with hottest."""
        is_counted = self.counts.any(axis=1)
        shares = without_noise(self.counts[is_counted])
        weights = np.tile(-np.sort(-shares, axis=1).mean(axis=0), (len(self.counts), 1))
        weights[is_counted] = shares
        return weights


def routing_of_counts(counts: Floats, choice: Choice, shipped: Analytical, note: Note) -> Counts:
    """Borrow the shipped locality, with the drift that the counts leave to be explained.

    Counts of one subject already hold its drift, and those of many subjects hold none. So the drift
    is whatever makes a few tokens touch as many experts as in the shipped routing.
    """
    routing = Counts(counts, shipped.locality, note, shipped)
    target = shipped.touched(choice, _MATCHED_TOKENS, 1).mean()
    chances = routing.popularity(choice) * choice.used
    drifts = np.linspace(4 * shipped.locality.drift, 0, 41)
    touched = [
        touched_by(chances, shipped.locality._replace(drift=drift), _MATCHED_TOKENS).mean()
        for drift in drifts
    ]
    drift = float(np.interp(target, touched, drifts))
    return replace(routing, locality=shipped.locality._replace(drift=drift))


def without_noise(counts: Floats) -> Floats:
    """Give shares of traffic, with as much of their spread taken out as chance alone would give.

    Otherwise a hot set would be scored on the luck that chose it. A count's variance by chance is
    taken as its mean. Fractions are shares already, and do not tell how much was counted.
    """
    mean = counts.mean(axis=1, keepdims=True)
    variance = np.maximum(counts.var(axis=1, keepdims=True), mean)
    noise = mean / variance if (counts % 1 == 0).all() else 0
    drawn_in = counts + np.maximum(noise, _LEAST_NOISE) * (mean - counts)
    return np.asarray(drawn_in / drawn_in.sum(axis=1, keepdims=True))
