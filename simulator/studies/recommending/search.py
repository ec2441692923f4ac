"""Find the way of the highest quality that one machine runs at a speed."""

import math
from dataclasses import replace
from typing import NamedTuple

from simulator.domain.machine import Machine
from simulator.domain.progress import Progress, silently
from simulator.engines.job import Job
from simulator.errors import RefusedError
from simulator.studies.planning.best import best_plan, rough_plan
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.choice import first_choice
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.written import written_down
from simulator.studies.recommending.ceiling import ceiling
from simulator.studies.recommending.shelf import Rated, Shelf, Way

_LEFT_TO_TUNING = 1.1  # a rough plan this close to the speed is searched thoroughly


class Found(NamedTuple):
    way: Way
    plan: Candidate

    @property
    def tok_s(self) -> float:
        return self.plan.user_decode


class Finder:
    """It remembers its plans, so a search for another speed costs little."""

    def __init__(self, shelf: Shelf, machine: Machine, goal: Goal, is_calibrated: bool = True):
        self.shelf, self.machine, self.goal = shelf, machine, goal
        self.is_calibrated = is_calibrated
        self.has_planned = False  # or else the engine refused all that it was asked
        self._rough: dict[Way, float] = {}
        self._thorough: dict[Way, list[Candidate]] = {}

    def best(
        self, tok_s: float, above: float = -math.inf, progress: Progress = silently
    ) -> Found | None:
        """Go down the ratings until no model can beat the best so far, or `above` points."""
        best = None
        for model in progress(self.shelf.rated, f"Trying models at {tok_s:.3g} tok/s"):
            if model.rating <= above:
                break
            if self._ceiling_of(model) < tok_s:
                continue
            for way in model.ways:
                if way.points <= above:
                    break
                if self._may_reach(way, tok_s) and (plan := self.reaching(way, tok_s)):
                    best, above = Found(way, plan), way.points
        return best

    def top_speed(self, progress: Progress = silently) -> float:
        """Give the speed of the fastest rough plan, or 0 if nothing fits."""
        ceilings = {one: self._ceiling_of(one) for one in progress(self.shelf.rated, "Sizing up")}
        top = 0.0
        likeliest = sorted(ceilings, key=lambda model: -ceilings[model])
        for model in progress(likeliest, "Trying the fastest"):
            if ceilings[model] <= top:
                break
            for way in model.ways:
                if self._may_reach(way, top):
                    top = max(top, self.rough_tok_s(way))
        return top

    def reaching(self, way: Way, tok_s: float) -> Candidate | None:
        """Give the best plan for the workload, of those that decode so fast."""
        if self.rough_tok_s(way) * _LEFT_TO_TUNING < tok_s:
            return None
        if way not in self._thorough:
            best, found, _ = best_plan(self._job(way.job), self.goal)
            sound = [one for one in found if one.fits and {*one.untried} <= {*best.untried}]
            self._thorough[way] = sound
        fast = [one for one in self._thorough[way] if one.user_decode >= tok_s]
        return written_down(first_choice(fast)) if fast else None

    def rough_tok_s(self, way: Way) -> float:
        """It is 0 if the way does not fit."""
        if way not in self._rough:
            try:
                plan = rough_plan(self._job(way.job), self.goal)
                self.has_planned = True
                self._rough[way] = plan.user_decode if plan.fits else 0.0
            except RefusedError as refusal:
                self.shelf.refusals.append(refusal)
                self._rough[way] = 0.0
        return self._rough[way]

    def _ceiling_of(self, model: Rated) -> float:
        return ceiling(self._job(model.smallest), model.fewest_bytes) if model.smallest else 0.0

    def _may_reach(self, way: Way, tok_s: float) -> bool:
        return ceiling(self._job(way.job), way.job.model.table.n_bytes) > tok_s

    def _job(self, job: Job) -> Job:
        corrections = job.corrections if self.is_calibrated else None
        return replace(job, machine=self.machine, corrections=corrections)
