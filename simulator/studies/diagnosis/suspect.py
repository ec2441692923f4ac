"""A possible cause of a slow run, as changes that can be simulated."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from simulator.domain.machine import Pcie
from simulator.domain.workload import PHASES, Phase
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.notes import Arguments
from simulator.errors import InputError
from simulator.readers.machine.figures import with_figures
from simulator.studies.diagnosis.notes import Fault
from simulator.studies.stages import load, load_settled, step_of

Change: TypeAlias = Callable[[Loaded], Loaded]


def unchanged(loaded: Loaded) -> Loaded:
    return loaded


class Severity(NamedTuple):
    """The run as it would be with the fault. Where the physics lacks it, some terms are slowed."""

    amount: float | Pcie | None = None  # that `change` sets
    change: Change = unchanged
    slowed: Sequence[str] = ()
    factor: float = 1
    powers: tuple[float, float] = (1, 1)  # of that factor, in decode and in prefill

    @property
    def is_as_described(self) -> bool:
        return self.amount is None and self.factor == 1

    def tok_s(self, loaded: Loaded, phase: Phase) -> float:
        with suppress(InputError):  # such as a card's fault, for a run without the card
            loaded = self.change(loaded)
        step = step_of(loaded, phase)
        factor = self.factor ** self.powers[PHASES.index(phase)]
        extra = (factor - 1) * sum(step.seconds[term] for term in self.slowed)
        return float(step.tokens / (step.total + extra))


AS_DESCRIBED = Severity()


class Suspect(NamedTuple):
    fault: Fault
    prior: float  # how common it is, given the stated facts; a judgement, with 1 for a usual one
    severities: Sequence[Severity]
    mend: Change = unchanged
    is_stated: bool = False  # the description shows it, so the prediction already suffers from it
    is_certain: bool = False  # so it is listed first, however well it explains the speed


def slowing(
    terms: Iterable[str], factors: Sequence[float], in_decode: float = 1, in_prefill: float = 1
) -> list[Severity]:
    """Slow these terms by each factor, raised to a power for each phase."""
    return [Severity(None, unchanged, [*terms], n, (in_decode, in_prefill)) for n in factors]


def with_job(change: Callable[[Job], Job]) -> Change:
    """The placement stays as the engine chose it."""
    return lambda loaded: load_settled(change(loaded.job), loaded.settings)


def with_machine_figures(**figures: Any) -> Change:
    return with_job(lambda job: replace(job, machine=with_figures(job.machine, figures)))


def with_settings(**settings: Any) -> Change:
    return lambda loaded: load_settled(loaded.job, loaded.settings.stating(**settings))


def restarted(**settings: Any) -> Change:
    """The engine chooses its placement anew."""
    return lambda loaded: load(loaded.job.stating(**settings))


def option_for(job: Job, **settings: Any) -> Arguments:
    """Spell these settings as the user's engine takes them, or as the user spelled them."""
    name, value = next(iter(settings.items()))
    own = {spelling for flag in job.engine.syntax.flags for spelling in flag.spellings.split()}
    typed = job.spelled.get(name, "")
    if len(settings) == 1 and typed.startswith("--") and typed in own:
        return Arguments((typed, str(value)), "posix", has_parameters=False)
    blank = job.settings.only_stating(())
    usual = job.engine.arguments(blank)
    words = job.engine.arguments(blank.stating(**settings))
    added = [word for word in words if word not in usual]
    return Arguments(tuple(added or words), "posix", job.engine.syntax.has_parameters)
