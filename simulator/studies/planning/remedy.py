"""What would fit, for a prediction that does not."""

from typing import NamedTuple

from simulator.domain.notes import Note
from simulator.engines.loaded import Loaded
from simulator.engines.settings import HOT_SETTINGS, PLACING
from simulator.engines.shells import quote, usual_shell
from simulator.errors import InputError
from simulator.studies.commands import flags_of
from simulator.studies.planning.advice import ways_to_fit
from simulator.studies.planning.best import best_plan
from simulator.studies.planning.goal import Goal, holds_workload, least_context_for
from simulator.studies.planning.search import Search
from simulator.studies.planning.written import written_down
from simulator.studies.result import all_worded


class Remedy(NamedTuple):
    """Either flags that fit, or advice on what else to change."""

    flags: str = ""
    decode_tok_s: float | None = None
    notes: tuple[Note, ...] = ()

    @property
    def advice(self) -> list[str]:
        return all_worded(self.notes)


def remedy_for(loaded: Loaded) -> Remedy:
    """Only the placement changes if that is enough, and the context only if it is too small."""
    job, goal = (
        loaded.job.without(PLACING | HOT_SETTINGS | {"moe_cache_mib"}),
        Goal(objective="decode"),
    )
    if not holds_workload(loaded, goal):
        job = job.stating(ctx=least_context_for(job, goal))
    try:
        search = Search(job, goal)
        best = written_down(search.placed(search.base))
        if not best.fits:
            best = best_plan(job, goal).best
    except InputError:  # the engine takes no other placement with these flags
        return Remedy()
    if not best.fits:
        return Remedy(notes=tuple(ways_to_fit(job, goal, best)))
    tok_s = best.user_decode if job.workload.users else best.decode
    return Remedy(quote(flags_of(best.loaded), usual_shell(job.machine.os)), tok_s)
