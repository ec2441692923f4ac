"""What is the best model that I can run?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.domain.quality import Task
from simulator.domain.validation import checked_speed
from simulator.engines.shells import checked_shell
from simulator.readers.jobs import Flags, Options
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.load import built
from simulator.readers.machine.notes import GpuNotListed, NoGpuFound
from simulator.studies.help_text import with_options_help
from simulator.studies.planning.goal import Goal
from simulator.studies.quality import USABLE_TOK_S, QualityBasis
from simulator.studies.recommending import notes
from simulator.studies.recommending.option import ModelOption, model_option
from simulator.studies.recommending.search import Finder, Found
from simulator.studies.recommending.shelf import Shelf, with_ram_stated
from simulator.studies.recommending.steps import LEVEL_POINTS, steps_up
from simulator.studies.result import Noted, worded

_MOST_OPTIONS = 5
_SPEED_STEP = 1.5  # from one option to the next
_MOST_POINTS_GIVEN_UP = 10  # by any option after the second
_MOST_RIVALS = 2
_AS_NEAR = 0.95  # of the top speed; no quality is given up for the rest


@dataclass(frozen=True)
class Step:
    _change: Note
    option: ModelOption

    @property
    def change(self) -> str:
        return worded(self._change)


@dataclass(frozen=True, repr=False)
class Recommendation(Noted):
    """The result of `recommend`.

    Attributes:
        verdict: What to download, in a sentence.
        pick: The option of the highest quality that reaches the speed, or None.
        nearest: If there is no pick, the fastest that fits; or else None.
        options: Those that nothing beats in both quality and speed, the best first. Each has its
            `model` as "name:quant", its `cache` type, `quality` in points, `kld`, `quality_parts`,
            `download_gib`, its maker's `repository`, each user's decode `user_tok_s`, the
            `command` or LM Studio's `settings`, its `backend` and its `prediction`.
        rivals: Other models that reach the speed, and are too near the pick in quality to call.
        next_steps: Each is a `change` in words, and the better `option` that it would give.
        unrated: The models that were left out for having no scores.
        machine, task, min_tok_s: What was asked.
    """

    _verdict: Note
    pick: ModelOption | None
    nearest: ModelOption | None
    options: list[ModelOption]
    rivals: list[ModelOption]
    next_steps: list[Step]
    unrated: list[str]
    machine: str
    task: Task
    min_tok_s: float
    _assumptions: list[Note]
    _warnings: list[Note]

    @property
    def verdict(self) -> str:
        return worded(self._verdict)


@with_options_help
def recommend(
    machine: Machine | None = None,
    flags: Flags = "",
    *,
    task: str = "general",
    min_tok_s: float = USABLE_TOK_S,
    models: Sequence[str] | None = None,
    margin_mib: float | None = None,
    shell: str | None = None,
    progress: Progress = silently,
    **options: Unpack[Options],
) -> Recommendation:
    """Find the best model, quantisation, cache and flags for a machine.

    Args:
        machine: A result of `machine` or `load_machine`. By default this computer is detected.
        flags: The engine's own. Whatever they state is kept.
        task: "general", "coding" or "agent". The last also makes "agent" the usual workload.
        min_tok_s: The least decode speed for each user, in the middle of the workload.
        models: The catalogue's names to choose among. All of them by default.
        margin_mib: Free MiB to leave on each card. 1024 by default.
        shell: "posix", "powershell" or "cmd", for the command. By default the machine's usual one.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        A `Recommendation`, whose `pick` has a `command` to paste and a `prediction` in tok/s.
    """
    least, goal = checked_speed(min_tok_s), Goal.asked(None, None, margin_mib)
    assumptions: list[Note] = []
    warnings: list[Note] = []
    if machine is None:
        machine, warnings = _this_computer()
        assumptions.append(notes.Detected())
    shelf = Shelf(models, task, machine, flags, options)
    machine = with_ram_stated(shelf.machine)
    shell = checked_shell(shell, machine.os)

    finder = Finder(shelf, machine, goal)
    found = finder.best(least, progress=progress)
    frontier = _faster(finder, found, progress) if found else _nearest(finder, progress)
    if not frontier and shelf.refusals and not finder.has_planned:
        raise shelf.refusals[0]
    listed = [model_option(one, shell) for one in frontier]
    pick = listed[0] if found else None
    nearest = listed[-1] if listed and not found else None
    rivals = _rivals(finder, frontier, least) if found else []
    steps = steps_up(finder, least, found, progress)

    if shown := pick or nearest:
        assumptions += [*shown.prediction._assumptions, QualityBasis()]
        warnings += shown.prediction._warnings
    return Recommendation(
        _verdict=_verdict(pick, nearest, shelf.task, least),
        pick=pick,
        nearest=nearest,
        options=listed,
        rivals=[model_option(one, shell) for one in rivals],
        next_steps=[Step(change, model_option(better, shell)) for change, better in steps],
        unrated=shelf.unrated,
        machine=machine.label,
        task=shelf.task,
        min_tok_s=least,
        _assumptions=assumptions,
        _warnings=warnings,
    )


def _this_computer() -> tuple[Machine, list[Note]]:
    from simulator.readers.machine.detect import detected  # psutil is slow to import

    described, missing = detected(measure=False)
    # The answer's assumptions tell of any other part that was not found.
    of_gpus: list[Note] = [note for note in missing if isinstance(note, NoGpuFound | GpuNotListed)]
    return built(MachineDescription.parse(described), {}), of_gpus


def _faster(finder: Finder, pick: Found, progress: Progress) -> list[Found]:
    """Each further option is the pick for a clearly higher speed."""
    frontier, floor = [pick], -math.inf
    while len(frontier) < _MOST_OPTIONS:
        found = finder.best(frontier[-1].tok_s * _SPEED_STEP, floor, progress)
        if found is None:
            break
        frontier.append(found)
        floor = pick.way.points - _MOST_POINTS_GIVEN_UP
    return frontier


def _rivals(finder: Finder, frontier: Sequence[Found], tok_s: float) -> list[Found]:
    """Ratings are rough, so a model that loses by a little may really be the better one."""
    rivals: list[Found] = []
    floor = frontier[0].way.points - LEVEL_POINTS
    while len(rivals) < _MOST_RIVALS:
        named = {one.way.job.model.name for one in (*frontier, *rivals)}
        found = finder.best(tok_s, floor, without=named)
        if found is None:
            break
        rivals.append(found)
    return rivals


def _nearest(finder: Finder, progress: Progress) -> list[Found]:
    """List the picks for the top speed and for a few lower ones, the best first."""
    frontier: list[Found] = []
    tok_s, above = finder.top_speed(progress) * _AS_NEAR, -math.inf
    for _ in range(_MOST_OPTIONS - 1 if tok_s else 0):
        if found := finder.best(tok_s, above, progress):
            frontier.insert(0, found)
            above = found.way.points
        tok_s /= _SPEED_STEP
    return frontier


def _verdict(
    pick: ModelOption | None, nearest: ModelOption | None, task: Task, least: float
) -> Note:
    if pick:
        return notes.Download(pick.model, pick.download_gib, task, least, pick.user_tok_s)
    if nearest:
        return notes.NothingReaches(least, nearest.model, nearest.user_tok_s)
    return notes.NothingFits()
