"""Find the way of the highest quality that one machine runs at a speed."""

import math
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from simulator.domain.machine import Machine
from simulator.domain.progress import Progress, silently
from simulator.engines.job import Job
from simulator.engines.rivals import rival_of
from simulator.errors import RefusedError
from simulator.studies.planning.best import best_plan
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.choice import first_choice
from simulator.studies.planning.goal import (
    Goal,
    with_usual_workload,
)
from simulator.studies.planning.written import written_down
from simulator.studies.recommending.ceiling import ceiling, room_for_weights
from simulator.studies.recommending.quick import leanest, plain_plan, tuned_tok_s
from simulator.studies.recommending.shelf import Rated, Shelf, Way

# The most that better threads and draft lengths add to a quick plan, and a finer placement to that.
_LEFT_TO_TUNING, _LEFT_TO_PLACING = 1.3, 1.05
_LEAST_HELD_BITS = 1  # for each weight of a model, even if its look-up tables stay on the drive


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
        self._room = room_for_weights(self.job_here(shelf.example))
        self._rough: dict[tuple[Way, bool], Candidate | None] = {}
        rival = rival_of(self.job_here(shelf.example))
        self._rival = rival.engine if rival else None
        self._thorough: dict[Way, list[Candidate]] = {}

    def best(
        self,
        tok_s: float,
        above: float = -math.inf,
        progress: Progress = silently,
        without: Container[str] = (),
    ) -> Found | None:
        """Find the best way, and of its plans that are so fast, the best for the workload."""
        way = self.best_way(tok_s, above, progress, without)
        if way is None:
            return None
        fast = [plan for plan in self.plans(way) if plan.user_decode >= tok_s]
        return Found(way, written_down(first_choice(fast)))

    def best_way(
        self,
        tok_s: float,
        above: float = -math.inf,
        progress: Progress = silently,
        without: Container[str] = (),
    ) -> Way | None:
        """Go down the ratings until no model can beat the best so far, or `above` points."""
        best = None
        for model in progress(self.shelf.rated, f"Trying models at {tok_s:.3g} tok/s"):
            if model.rating <= above:
                break
            if model.release.name in without or self.ceiling_of_model(model) < tok_s:
                continue
            for way in model.ways_with(self._rival):
                if way.points <= above:
                    break
                if self.ceiling_of_way(way) >= tok_s and self._reaches(way, tok_s):
                    best, above = way, way.points
        return best

    def top_speed(self, progress: Progress = silently) -> float:
        """Give the speed of the fastest rough plan, or 0 if nothing fits."""
        ceilings = {one: self.ceiling_of_model(one) for one in self.shelf.rated}
        likeliest = sorted(ceilings, key=lambda model: -ceilings[model])
        top = 0.0
        for model in progress(likeliest, "Trying the fastest"):
            if ceilings[model] <= top:
                break
            for way in model.ways_with(self._rival):
                if self.ceiling_of_way(way) > top and (plan := self.rough(way)):
                    top = max(top, plan.user_decode)
        return top

    def _reaches(self, way: Way, tok_s: float) -> bool:
        """A whole search is slow, so it is left to the ways that quick plans cannot settle."""
        lean = self.lean(way)
        if lean is None or lean.user_decode * _LEFT_TO_TUNING < tok_s:
            return False
        if (plain := self.rough(way)) and plain.user_decode >= tok_s:
            return True
        if max(lean.user_decode, tuned_tok_s(lean)) * _LEFT_TO_PLACING < tok_s:
            return False
        return any(plan.user_decode >= tok_s for plan in self.plans(way))

    def rough(self, way: Way) -> Candidate | None:
        """Give its quick plan for decode, or None if it does not fit."""
        return self._quick(way, is_lean=False)

    def lean(self, way: Way) -> Candidate | None:
        """The same with the least room for prompts. It shows what to hope for, and is not run."""
        return self._quick(way, is_lean=bool(self.machine.all_gpus))

    def _quick(self, way: Way, is_lean: bool) -> Candidate | None:
        if (way, is_lean) not in self._rough:
            job, plan = self.job_here(way.job), None
            try:
                plan = plain_plan(leanest(job) if is_lean else job, self.goal)
                self.has_planned = True
            except RefusedError as refusal:
                self.shelf.refusals.append(refusal)
            self._rough[way, is_lean] = plan
        return self._rough[way, is_lean]

    def plans(self, way: Way) -> list[Candidate]:
        """List all that fit. The rough one is among them, so no way is lost to a faster prefill."""
        rough = self.rough(way)
        quick = rough or self.lean(way)
        if quick is None:
            return []
        if way not in self._thorough:
            found = best_plan(self.job_here(way.job), self.goal).found
            # A speed that rests on an expert cache, say, is too unsure to choose a model by.
            sure = [plan for plan in found if plan.fits and {*plan.untried} <= {*quick.untried}]
            self._thorough[way] = [*sure, rough] if rough else sure
        return self._thorough[way]

    def ceiling_of_model(self, model: Rated) -> float:
        if model.release.params_b * 1e9 * _LEAST_HELD_BITS / 8 > self._room or not model.smallest:
            return 0.0
        return ceiling(self.job_here(model.smallest), model.fewest_bytes)

    def ceiling_of_way(self, way: Way) -> float:
        return ceiling(self.job_here(way.job), way.job.model.table.n_bytes)

    def job_here(self, job: Job) -> Job:
        corrections = job.corrections if self.is_calibrated else None
        job = replace(job, machine=self.machine, corrections=corrections)
        return with_usual_workload(job, self.goal)
