"""How an engine is told its settings: its flags, as data that the parser reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from simulator.domain.notes import Note
from simulator.engines.settings import Settings

# A flag that sets two settings is spelled by the value of one.
_STANDS_FOR = {"cache_types": "cache_type_k", "batch_and_ubatch": "ubatch"}


class Flag(NamedTuple):
    """`spellings` start with the one to print. A flag with `sets` takes no value."""

    spellings: str
    setting: str
    variable: str = ""  # after its engine's prefix
    sets: bool | str | None = None
    bare: str = ""  # its value where it is given without one
    takes_words: bool = False  # a list is several words, not one with commas
    choices: Mapping[Any, str] = {}  # its word for each value that it can give, if those are few
    read: Callable[[str], dict[str, Any]] | None = None  # its own way from a value to settings

    @property
    def name(self) -> str:
        return self.spellings.partition(" ")[0]

    def spell(self, settings: Settings, separator: str = ",") -> list[str]:
        """Return the flag with its value, or nothing if the settings do not state one."""
        setting = _STANDS_FOR.get(self.setting, self.setting)
        value = getattr(settings, setting) if settings.states(setting) else None
        if value is None:
            return []
        if self.choices:
            return [self.name, self.choices[value]] if value in self.choices else []
        if self.sets is not None:
            return [self.name] if value == self.sets else []
        if not isinstance(value, tuple):
            return [self.name, value_text(value)]
        items = [value_text(item) for item in value]
        if self.takes_words:
            return [self.name, *items] if items else []
        return [self.name, separator.join(items) or "none"]


class Syntax(NamedTuple):
    """The parser knows llama.cpp's flags, which most people write. An engine adds its own."""

    flags: tuple[Flag, ...] = ()
    settings_type: type[Settings] = Settings
    harmless: frozenset[str] = frozenset()  # its flags that change no prediction
    warned: frozenset[str] = frozenset()  # its flags and variables that matter, but not modelled
    variable_prefix: str = "LLAMA_ARG_"
    variables: Mapping[str, Flag] = {}  # those without that prefix
    has_parameters: bool = False  # written as name=value, beside the variables
    model_flag: str | None = "--model"  # None: the model is named after a verb
    # Puts the arguments that name its model as `model`, `hf` and `hf_file`.
    model_names: Callable[[dict[str, str], Any], dict[str, str]] | None = None
    # Restates the arguments that are no flag with its value, such as a model that stands alone.
    in_plain_flags: Callable[[Sequence[str]], list[str]] = list
    # What holds where a command that starts it says nothing, if moesim would otherwise choose.
    command_defaults: Mapping[str, Any] = {}

    # What it makes of llama.cpp's flags
    only_borrows: frozenset[str] | None = None  # the settings that are read from them; None is all
    passed_on: frozenset[str] = frozenset()  # those of no effect that stay in its command
    refused: Mapping[str, Note] = {}  # spellings that are read, although its program would stop
    stops_at_borrowed: bool = False  # it has none of them, and does not start with one
    bench_lists_overrides: bool = True  # a comma in -ot then starts another run

    def has_flag_for(self, setting: str) -> bool:
        return any(flag.setting == setting for flag in self.flags)

    def passes_on(self, spelling: str) -> bool:
        """Tell whether a flag that changes no prediction is its own, and so stays in a command."""
        return spelling in self.harmless or spelling in self.warned or spelling in self.passed_on


def spellings(text: str) -> frozenset[str]:
    return frozenset(text.split())


def value_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
