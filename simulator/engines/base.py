"""What an engine does: it reads its flags, makes a schedule and spells a command."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.schedule import Layout, Schedule
from simulator.engines.builds import CURRENT_BUILD, Build, build_on, numbered_build
from simulator.engines.devices import order_variables
from simulator.engines.flags import Syntax
from simulator.engines.settings import Settings
from simulator.engines.task import Task

_MOST_SLOTS = 256  # LLAMA_MAX_SEQ


class About(NamedTuple):
    """What an engine is called, and how well it is known."""

    name: str
    title: str  # as its makers write it
    program: str = ""  # empty if it is set up in a window or a file
    aliases: tuple[str, ...] = ()
    started_as: tuple[str, ...] = ()  # how its program's name begins, in a pasted command
    status_command: str = ""  # shows where the layers went, if its log does not
    overhead_mib: float = 0  # of VRAM on each card, beyond what its backend takes
    speed_family: str = "llama"  # the fitted factors that it takes
    is_reference: bool = False  # the errors that set the ranges are this engine's
    is_validated: bool = True
    is_scored_apart: bool = False  # it has so many runs that its errors have rows of their own
    basis: Note | None = None  # what it rests on, where no rule was read from its source


class Takes(NamedTuple):
    """What an engine can be asked for, and so what a plan or a placement by hand may set."""

    gguf: bool = True  # files in many quantisations, or else only a maker's checkpoint
    quants: tuple[str, ...] = ()  # without GGUF, those of its own to try, from the largest down
    architectures: frozenset[str] = frozenset()  # all that it loads, if that is known
    # Placement
    layers: bool = False  # a number of layers on the GPUs
    split: bool = False  # each card's share of those
    overrides: bool = False  # the experts of so many blocks on the host
    counts_from_first_block: bool = True  # for those experts, in every build
    patterns: bool = False  # any tensor on any device
    fit: bool = False  # it places the model itself, where the user does not
    expert_cache: bool = False
    load_mode: bool = False
    rpc: bool = False
    lacks_backends: tuple[str, ...] = ()  # on which not even a measured run of it can be predicted
    tensor_split_mode: str = ""  # its name for tensor parallelism, if it has that
    uncut_architectures: frozenset[str] = frozenset()  # which it refuses that for
    # Context
    open_context: bool = False  # it chooses one, where the user gives none
    long_context: bool = True  # beyond the model's own
    context_per_sequence: bool = False  # as its user states it
    quantised_cache: bool = False  # in blocks, such as q8_0
    # Drafts
    mtp_architectures: frozenset[str] = frozenset()
    draft_from_hub: bool = False
    draft_without_type: bool = True  # or else it drops a draft model that has no --spec-type
    # Plans
    tensor_split_in_plans: bool = False
    stated_in_plans: Mapping[str, object] = {}  # unless the user states them


@dataclass(frozen=True)
class Engine(ABC):
    tool: str = "server"  # which of its programs runs
    build: Build = CURRENT_BUILD

    about: ClassVar[About]

    @property
    @abstractmethod
    def syntax(self) -> Syntax: ...

    @property
    @abstractmethod
    def takes(self) -> Takes: ...

    @property
    def label(self) -> str:
        return self.about.name

    @property
    def is_benchmark(self) -> bool:
        return self.tool.endswith("bench")

    # Reading

    def is_started_by(
        self, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        """Tell whether pasted text runs this engine. `program` is empty if the text names none."""
        return program.startswith(self.about.started_as)

    def recognise_build(self, text: str, date: str = "") -> Build | None:
        """Find the build that a version names. `date` decides where the text does not."""
        return numbered_build(text) or build_on(text) or build_on(date)

    @abstractmethod
    def apply_defaults(self, settings: Settings) -> Settings:
        """Fill in what was not stated, as far as that depends on neither model nor machine."""

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        """Return the model in the form that the engine holds it in memory."""
        return model

    # Scheduling

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        """Yield the message of each error that would keep it from starting."""
        return iter(())

    def forcing_fit(self, settings: Settings) -> set[str]:
        """Name the stated settings with which it places the model itself, whatever it is told."""
        return set()

    def most_sequences(self, task: Task) -> float:
        """Count the requests that it can serve at once, with the slots sized for them if open."""
        settings = task.settings
        is_open = not settings.states("parallel") and self.has_option_for("parallel", settings)
        return _MOST_SLOTS if is_open else settings.parallel

    def with_slots(self, settings: Settings, count: int) -> Settings:
        """State that it serves so many requests at once, as a plan's command should."""
        if settings.states("parallel") or not self.has_option_for("parallel", settings):
            return settings
        stated = settings.only_stating(settings.model_fields_set)
        return self.apply_defaults(stated.stating(parallel=count))

    @abstractmethod
    def settle(self, task: Task, settings: Settings) -> Settings:
        """Make every choice that the settings leave to the engine."""

    @abstractmethod
    def schedule(self, task: Task, settings: Settings) -> Schedule:
        """Say where settled settings store and compute each tensor."""

    def hot_flags(self, task: Task, settings: Settings) -> Settings | None:
        """Restate the hot set of the options in its own flags, if it has flags that do the same."""
        return None

    def placements(self, task: Task, fits: Callable[[Settings], bool]) -> list[Settings]:
        """List what a plan should try, if the engine places by neither layers nor overrides."""
        return []

    def usual_split(self, task: Task, layout: Layout) -> tuple[float, ...]:
        """Return a -ts that gives the layout which it chose without one."""
        return tuple(float((layout.home == device).sum()) for device in layout.group)

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        """Yield what its user should know about these settled settings."""
        return iter(())

    # Spelling

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        """Tell whether a command of its own can give this setting its value."""
        return self.syntax.has_flag_for(setting)

    def arguments(self, settings: Settings) -> list[str]:
        """Spell the settings that are stated."""
        return [word for flag in self.syntax.flags for word in flag.spell(settings)]

    def variables(self, task: Task) -> dict[str, str]:
        """Return the environment of its command, with the user's own variables."""
        return order_variables(task.machine) | dict(task.other_variables)

    @abstractmethod
    def command(self, task: Task, shell: str) -> str:
        """Spell the whole command. It is asked only of an engine that has a program."""

    def dialog(self, task: Task) -> dict[str, str]:
        """Return the settings by their names in its window, if it has one."""
        return {}
