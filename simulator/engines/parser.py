"""Turn an engine's arguments and environment into Settings.

llama.cpp's flags are known whatever the engine, since people write them for the others too. An
engine's `Syntax` adds its own, and says what it makes of those.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from simulator.domain import quantities
from simulator.domain.notes import Note
from simulator.engines import notes
from simulator.engines.base import Engine
from simulator.engines.flags import Flag
from simulator.engines.llama_cpp import flag_table
from simulator.engines.llama_cpp.rules import BARE_FLASH_ATTN
from simulator.engines.registry import engines
from simulator.engines.secrets import PLACEHOLDER, without_secrets, words_without_secrets
from simulator.engines.settings import Override, Settings
from simulator.engines.values import TRUTHS, read_value, truth
from simulator.errors import InputError

MAX_LIST_LENGTH = 10_000
UNRESOLVED = "\0"  # marks a word that holds a variable whose value is unknown
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})(?:([+*])(\d{1,9}))?", re.ASCII)
_ADDING_UP = {"overrides", "draft_overrides", "override_kv", "rpc", "spec_type"}
_KEY_VARIABLES = ("LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "VLLM_API_KEY")
_HOME = re.compile(rf"^{UNRESOLVED}(\$HOME|\$\{{HOME\}}|%USERPROFILE%)/")
_UNRESOLVED_FOLDER = re.compile(rf"^{UNRESOLVED}(?=[$%][\w{{}}:%]+[/\\])")  # a shell fills that in
_COMMON_FLAGS = (*flag_table.LLAMA_FLAGS, *flag_table.FORK_FLAGS)
_NOTHING_STATED = Settings.model_construct()
_MODEL_NAMES = ("model", "hf", "hf_file")
_NOT_SETTINGS = (*_MODEL_NAMES, "n_prompt", "n_gen", "depth", "checkpoint")


@dataclass
class ParsedFlags:
    settings: Settings
    # What is not a setting: the model's file or repository, and llama-bench's test sizes.
    extras: dict[str, str] = field(default_factory=dict)
    # llama-bench lists and ranges, as each flag's name and values. Settings hold the first.
    lists: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[Note] = field(default_factory=list)
    skipped: tuple[str, ...] = ()  # the engine's other flags, which a planned command keeps
    spelled: dict[str, str] = field(default_factory=dict)  # the user's flag for each setting
    other_variables: dict[str, str] = field(default_factory=dict)  # which it keeps too
    notes: list[Note] = field(default_factory=list)  # on what a command cannot keep
    program: str = ""  # the path that the engine was started by
    is_model_read: bool = False  # already, and so not from `extras` again
    # What the text around the flags shows of the machine.
    os: str | None = None
    backend: str | None = None


def parse_flags(
    words: Sequence[str],
    engine: Engine,
    environment: Mapping[str, str] | None = None,
    is_own_command: bool = False,
) -> ParsedFlags:
    """Variables apply first and flags after them, so flags win and overrides keep their order.

    In a command that starts this very engine, every flag is taken to be one that it has.
    """
    parser = _Parser(engine, is_own_command)
    variables = dict(environment or {})
    words = [_HOME.sub("~/", word) for word in words_without_secrets(words)]
    while words and re.match(r"[A-Z_][A-Z\d_]*=", words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    for name, value in variables.items():
        parser.variable(name, value)
    for spelling, values, typed in _grouped(engine.syntax.in_plain_flags(words), engine):
        parser.flag(spelling, values, typed)
    return parser.finish()


def _plain(spelling: str) -> str:
    return spelling.replace("_", "-")


def _by_spelling(flags: Sequence[Flag]) -> dict[str, Flag]:
    return {_plain(spelling): flag for flag in flags for spelling in flag.spellings.split()}


_COMMON = _by_spelling(_COMMON_FLAGS)


def known_flags(engine: Engine) -> dict[str, Flag]:
    bench = flag_table.BENCH_FLAGS if engine.tool == "llama-bench" else ()
    return _COMMON | _by_spelling((*bench, *engine.syntax.flags))


def option_name(setting: str) -> str:
    """Name a setting by llama.cpp's flag or variable, or by the flag of the fork that has it."""
    names = [(flag.name, flag) for flag in _COMMON_FLAGS] + [*flag_table.OTHER_VARIABLES.items()]
    return next((name for name, flag in names if flag.setting == setting), setting)


def _grouped(words: Sequence[str], engine: Engine) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield each flag, its values (the words up to the next flag), and all of it as typed."""
    known, syntax = known_flags(engine), engine.syntax
    spelling, values, typed = "", list[str](), list[str]()
    for word in words:
        if dashes := re.match(r"[\u2010-\u2015\u2212]+-?(?=[a-z])", word):  # blog typography
            bare = word[dashes.end() :]
            is_short = f"-{_plain(bare)}" in known or f"-{bare}" in flag_table.HARMLESS
            word = f"-{bare}" if is_short else f"--{bare}"
        name, equals, value = word.partition("=")
        as_flag = f"--{_plain(name)}"
        if equals and syntax.has_parameters and (as_flag in known or syntax.passes_on(as_flag)):
            name = f"--{name}"
        if re.match(r"--?[A-Za-z]\S*$", name) or (equals and is_engine_variable(name)):
            if typed:
                yield spelling, values, typed
            spelling, values, typed = name, [value] if equals else [], [word]
        else:
            values.append(word)
            typed.append(word)
    if typed:
        yield spelling, values, typed


def _is_another_engines(spelling: str) -> bool:
    """Tell whether any engine is known to have this flag."""
    return any(
        engine.syntax.passes_on(spelling) or spelling in known_flags(engine)
        for engine in engines().values()
    )


def is_engine_variable(name: str) -> bool:
    if not name.isupper():
        return False
    prefixes = tuple(engine.syntax.variable_prefix for engine in engines().values())
    return name.startswith(prefixes) or name in flag_table.OTHER_VARIABLES


class _Parser:
    def __init__(self, engine: Engine, is_own_command: bool):
        self.engine, self.syntax, self.flags = engine, engine.syntax, known_flags(engine)
        self.is_bench, self.is_own_command = engine.tool == "llama-bench", is_own_command
        self.has_key = False
        self.values: dict[str, Any] = {}
        self.found = ParsedFlags(_NOTHING_STATED)
        self.warn = self.found.warnings.append

    def variable(self, name: str, value: str) -> None:
        value = without_secrets(value)
        if name in _KEY_VARIABLES:
            self.has_key = bool(value)
            return
        known, is_of_llama = self._known_variables(), name.startswith("LLAMA_ARG_")
        as_listed = flag_table.flag_of_variable(name) if is_of_llama else name
        self._is_refused(name)
        if is_of_llama and self.is_bench:
            self.warn(notes.VariableInBench(name))
        elif name in known and name.startswith("LLAMA_ARG_NO_"):  # whatever its value
            self._apply(name, known[name], ["1"])
        elif name in known and (value or known[name].setting == "visible_devices"):
            self._apply(name, known[name], [value])
        elif value and self._is_unmodelled(as_listed, [value]):
            self.warn(notes.NotModelled(name))
        elif is_of_llama and name not in known and not flag_table.is_listed_variable(name):
            self.warn(notes.Unknown(name, tuple(known)))
        # The numbers of visible devices are the user's computer's, so they stay as they are.
        if name not in known or known[name].setting == "visible_devices":
            self._keep_variable(name, value)

    def _known_variables(self) -> dict[str, Flag]:
        known = {**flag_table.OTHER_VARIABLES, **self.syntax.variables}
        for flag in self.flags.values():
            if flag.variable:
                prefix = self.syntax.variable_prefix if flag in self.syntax.flags else "LLAMA_ARG_"
                known[prefix + flag.variable] = flag
        return known

    def _keep_variable(self, name: str, value: str) -> None:
        if UNRESOLVED in value or PLACEHOLDER.search(without_secrets(f"{name}={value}")):
            self.found.notes.append(notes.NotPrinted(name))
        elif not value and name.endswith("_VISIBLE_DEVICES"):
            self.found.other_variables[name] = "-1"  # Windows would delete an empty variable
        else:
            self.found.other_variables[name] = value

    def flag(self, spelling: str, values: list[str], typed: list[str]) -> None:
        plain = _plain(spelling)
        if plain not in flag_table.WARNED:
            plain = plain.partition(".")[0]  # vLLM sets one field of an option as -cc.mode=3
        if not spelling:
            raise InputError(f"expected an engine flag such as -ngl, not {values[0][:40]!r}")
        if spelling[0] != "-" and is_engine_variable(spelling):
            self.variable(spelling, values[0])
        elif plain in self.syntax.harmless or plain in self.syntax.warned:
            self._pass_on(plain, [spelling, *values], is_parameter=typed[0][0].isalpha())
        elif plain in self.flags and not self._takes(self.flags[plain]):
            self.warn(notes.NoSuchOption(spelling, self.engine.about.title))
        elif plain in self.flags:
            is_bare = self.flags[plain].name == "-fa" and not values
            self._is_refused(BARE_FLASH_ATTN if is_bare else plain)
            self._check_borrowed(spelling, self.flags[plain])
            self._apply(spelling, self.flags[plain], values)
        elif plain in flag_table.WARNED or plain in flag_table.HARMLESS:
            self._pass_on(plain, [spelling, *values])
        elif self._keep(plain, typed):
            self.warn(notes.Unknown(spelling, tuple(self.flags)))

    def _pass_on(self, plain: str, words: list[str], is_parameter: bool = False) -> None:
        """Keep a known flag that sets nothing, and warn if it can change the answer."""
        if not self._is_refused(plain):
            self._keep(plain, [f"{words[0][2:]}={words[1]}"] if is_parameter else words)
        if self._is_unmodelled(plain, words[1:]):
            self.warn(notes.NotModelled(words[0]))

    def _is_unmodelled(self, name: str, values: list[str]) -> bool:
        """Tell whether a flag or a variable matters, and is not switched off."""
        is_warned = name in self.syntax.warned or name in flag_table.WARNED
        is_off = len(values) == 1 and TRUTHS.get(values[0].lower()) is False
        return is_warned and not is_off and name not in self.syntax.harmless

    def _check_borrowed(self, spelling: str, flag: Flag) -> None:
        own = {name for one in self.syntax.flags for name in one.spellings.split()}
        if self.is_own_command and self.syntax.stops_at_borrowed and spelling not in own:
            instead = [
                name for name, one in self.syntax.variables.items() if one.setting == flag.setting
            ]
            instead += [one.name for one in self.syntax.flags if one.setting == flag.setting]
            self.warn(notes.RefusedSpelling(spelling, tuple(instead), self.engine.about.title))

    def _takes(self, flag: Flag) -> bool:
        borrowed = self.syntax.only_borrows
        return borrowed is None or flag.setting in borrowed or flag in self.syntax.flags

    def _keep(self, plain: str, words: list[str]) -> bool:
        """Keep a flag for printed commands, unless it belongs to another program."""
        if any(UNRESOLVED in _UNRESOLVED_FOLDER.sub("", word) for word in words):
            self.found.notes.append(notes.NotPrinted(words[0]))
            return True
        if self.is_own_command or self.syntax.passes_on(plain) or not _is_another_engines(plain):
            self.found.skipped += tuple(word.replace(UNRESOLVED, "") for word in words)
            return True
        self.warn(notes.AnotherProgramsFlag(words[0], self.engine.label))
        return False

    def _is_refused(self, spelling: str) -> bool:
        if spelling in self.syntax.refused:
            self.warn(self.syntax.refused[spelling])
        return spelling in self.syntax.refused

    def _apply(self, spelling: str, flag: Flag, words: list[str]) -> None:
        if words and UNRESOLVED in words[0]:
            shown = words[0].replace(UNRESOLVED, "")
            if flag.setting not in ("model", "checkpoint", "hf", "mmproj", "draft_model"):
                self.warn(notes.UnresolvedValue(spelling, shown))
                return
            words = [shown]
        if not words and flag.sets is None:
            if not flag.bare:
                raise InputError(f"{spelling} needs a value")
            words = [flag.bare]
        if (flag.takes_words or flag.setting == "tensor_split") and not self.is_bench:
            words = [",".join(words)]
        elif flag.sets is not None and words and words[0].split(",")[0].lower() not in TRUTHS:
            words = ["1", *words]
        if len(words) > 1:
            self.warn(notes.SkippedWords(spelling, " ".join(words[1:])[:60]))
        try:
            self._store(spelling, flag, words[0] if words else "1")
        except InputError as error:
            raise InputError(f"{spelling}: {error}") from None

    def _store(self, spelling: str, flag: Flag, text: str) -> None:
        is_one_list = flag.setting == "rpc" or (
            flag.setting == "overrides" and not self.syntax.bench_lists_overrides
        )
        if self.is_bench and flag.spellings and not is_one_list:
            name = flag.name if flag.sets is None else spelling
            listed = self.found.lists.setdefault(name, [])
            is_first = not listed
            listed += _bench_values(text, flag.setting)
            if not is_first:
                return
            text = listed[0]
        if flag.read:
            changes = flag.read(text)
        elif flag.sets is None:
            changes = read_value(flag.setting, text)
        elif flag.setting in ("cpu_moe", "draft_cpu_moe"):
            rules = flag.setting.replace("cpu_moe", "overrides")
            changes = {rules: [Override.cpu_moe()]} if truth(text) else {}
        elif isinstance(flag.sets, str):
            changes = {flag.setting: flag.sets} if truth(text) else {}
        else:
            changes = {flag.setting: flag.sets == truth(text)}
        if changes.pop("unmodelled", False):
            self.warn(notes.NotModelled(spelling, text[:60]))
        for name in changes.keys() & _ADDING_UP:
            changes[name] = self.values.get(name, []) + changes[name]
        self.values |= changes
        self.found.spelled |= dict.fromkeys(changes, spelling)

    def finish(self) -> ParsedFlags:
        values = self.values
        self._finish_load_mode()
        if self.is_bench:
            self._finish_bench()
        wants_key = self.has_key and self.engine.tool == "server"
        has_kept_key = "--api-key" in map(_plain, self.found.skipped)
        if wants_key and self.syntax.passes_on("--api-key") and not has_kept_key:
            self.found.skipped += ("--api-key", "$LLAMA_API_KEY")
        if "rpc" in values:
            values["rpc"] = list(dict.fromkeys(values["rpc"]))
        extras = {name: values.pop(name) for name in _NOT_SETTINGS if name in values}
        if checkpoint := extras.pop("checkpoint", None):
            extras.setdefault("model", checkpoint)
        try:
            settings = self.syntax.settings_type.parse(values)
        except InputError as error:
            setting, _, rest = str(error).partition(":")
            typed = self.found.spelled.get(setting.split(".")[0], setting)
            raise InputError(f"{typed}:{rest}") from None
        if self.is_own_command and self.syntax.command_defaults:
            settings = settings.with_defaults(**self.syntax.command_defaults)
        if self.syntax.model_names:
            extras = self.syntax.model_names(extras, settings)
        lists = {name: listed for name, listed in self.found.lists.items() if len(listed) > 1}
        return replace(self.found, settings=settings, extras=extras, lists=lists)

    def _finish_load_mode(self) -> None:
        """Older builds have three switches where current ones have a mode."""
        mmap, mlock, direct = (self.values.pop(n, None) for n in ("mmap", "mlock", "direct_io"))
        if "load_mode" in self.values or (mmap is None and not mlock and not direct):
            return
        if mmap is None:
            mmap = self.engine.apply_defaults(self.found.settings).mmap
        if direct:
            self.values["load_mode"] = "dio"
        elif mmap:
            self.values["load_mode"] = "mmap+mlock" if mlock else "mmap"
        else:
            self.values["load_mode"] = "mlock" if mlock else "none"

    def _finish_bench(self) -> None:
        """To llama-bench, a -fitt or a -fitc of 0 is the same as none."""
        values = self.values
        if "overrides" in values:  # it applies patterns before -ncmoe
            values["overrides"].sort(key=lambda rule: rule.flag != "-ot")
        if values.get("fit_ctx") == "0":
            del values["fit_ctx"]
        if values.get("fit_target") == ["0"] and "fit_ctx" not in values:
            del values["fit_target"]
        if "n_gen" in values:
            self.found.skipped += ("-n", values["n_gen"])


def _bench_values(text: str, setting: str) -> list[str]:
    """llama-bench runs once for each item of '8,16' and each step of '0-48+8' or '128-1024*2'."""
    found: list[str] = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece) if setting not in _MODEL_NAMES else None
        if not match:
            found.append(piece)
            continue
        value, last, step = int(match[1]), int(match[2]), quantities.count(match[4] or "1")
        if value > last:
            raise InputError(f"the range {piece} runs backwards")
        while value <= last:
            found.append(str(value))
            value = value * step if match[3] == "*" else value + step
            if len(found) > MAX_LIST_LENGTH:
                raise InputError(
                    f"the range {piece} never ends or has over {MAX_LIST_LENGTH} steps"
                )
    return found
