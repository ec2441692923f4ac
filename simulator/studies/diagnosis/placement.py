"""The placement that a diagnosed run should have had."""

from dataclasses import dataclass

from simulator.engines.loaded import Loaded
from simulator.engines.notes import Arguments
from simulator.engines.settings import PLACING
from simulator.engines.shells import quote, usual_shell
from simulator.studies.commands import flags_of
from simulator.studies.planning.candidate import Fit
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.search import Search
from simulator.studies.planning.written import written_down
from simulator.studies.stages import step_of
from simulator.studies.waiting import Leg, ratio_of

_WORTH_MOVING = 1.05  # at the low end of the gain's range


@dataclass(frozen=True)
class Placement:
    flags: str
    decode_tok_s: float
    prefill_tok_s: float
    gain: float | None  # in decode; None if the run's own does not fit
    _arguments: Arguments
    _loaded: Loaded


def replanned(loaded: Loaded) -> Loaded | None:
    """Place it anew with the same context and options, by a plain N where one card allows."""
    job = loaded.job.without(PLACING).stating(ctx=loaded.ctx)
    search = Search(job, Goal())
    layouts = search.layouts()
    best = search.timed(layouts.lean(layouts.fewest_lean(search.base)))
    if not best.fits_memory or len(layouts.group) > 1 or not job.model.n_experts:
        best = search.placed(search.base)
    return None if best.fit is Fit.FAILS else written_down(best).loaded


def arguments_of(loaded: Loaded) -> Arguments:
    shell = usual_shell(loaded.job.machine.os)
    return Arguments(tuple(flags_of(loaded)), shell, loaded.job.engine.syntax.has_parameters)


def better_placement(
    loaded: Loaded, measured_tok_s: float = 0, has_failed: bool = False
) -> Placement | None:
    if not loaded.job.machine.gpus or (other := replanned(loaded)) is None:
        return None
    decode, prefill = (float(step_of(other, phase).tok_s) for phase in ("decode", "prefill"))
    gain = None
    if not has_failed and loaded.footprint.outcome != "oom":
        new, old = (Leg(1, one, "decode", step_of(one, "decode")) for one in (other, loaded))
        if ratio_of(new, old).low <= _WORTH_MOVING:
            return None
        gain = old.seconds / new.seconds - 1
    if decode <= measured_tok_s:
        return None
    arguments = arguments_of(other)
    flags = quote(arguments.words, arguments.shell)
    return Placement(flags, decode, prefill, gain, arguments, other)
