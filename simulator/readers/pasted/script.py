"""Reduce a bash, PowerShell or cmd script to variables and lists of words."""

import math
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from simulator.engines.parser import ASSIGNMENT, UNRESOLVED
from simulator.errors import InputError
from simulator.readers.pasted.words import DASH, split_words

MAX_EXPANDED_LENGTH = 1_000_000
_POWERSHELL = re.compile(
    r"`[ \t]*$|^[ \t]*(\[\w+\])?\$(env:)?\w+\s*=|^[ \t]*PS [^>\n]*>|^[ \t]*& |Start-Process"
    r"|\s'[^'\n]*[^'\"\s]''",
    re.MULTILINE,
)
_CMD = re.compile(
    r"\^[ \t]*$|^[ \t]*(@echo |rem |set \"?\w+=)|%\w+%|(?<![\w/])[a-z]:\\|\.exe\b|^[ \t]*\.\\"
    r"|\"\^%\"|\A(?!.*\bexport ).*[ \"][a-z]:/",
    re.MULTILINE | re.IGNORECASE,
)
_PROMPT = re.compile(
    r"^[ \t]*(\([\w.-]{1,40}\) )?([\w.-]{1,60}@[^$#%\n]{1,200}[$#%] |PS [^>\n"
    r"]{0,200}> ?|[A-Za-z]:\\[^>\n\"]{0,200}>|(>>|[$>%\u276f]) )"
)
_VARIABLE = re.compile(
    r"\$\{([\w-]+)(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}|\$(?:env:)?([A-Za-z_]\w*)|%(\w+)%|(?<!\S)@(\w+)"
)
_DEFAULT = re.compile(r"\$\{(\w+):?[-=]([^{}]*)\}")
_NESTED_DEFAULT, _DEEPEST_DEFAULT = re.compile(r"\$\{\w+:?[-=][^{}]*\$\{"), 10
_ASSIGNMENTS = {
    "posix": re.compile(
        r"(?:export |local |readonly |Environment=)?\"?([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL
    ),
    "powershell": re.compile(
        r"(?:\[[\w\[\]]+\]\s*)?\$(?:env:)?(\w+)\s*(\+?)=\s*(.*?),?", re.DOTALL
    ),
    "cmd": re.compile(r"(?:set )?\"?([A-Za-z_]\w*)()=(.*)", re.IGNORECASE | re.DOTALL),
}
# A semicolon that leads to another rule or number is llama-bench's, not the shell's.
_SEPARATOR = r";(?![^\s=]{0,200}=|\d)|&&|&(?=\s|$)|(?<=\s)\|\|?(?=\s)"


@dataclass
class Script:
    variables: dict[str, str] = field(default_factory=dict)
    statements: list[list[str]] = field(default_factory=list)
    expanded: set[str] = field(default_factory=set)  # the variables that the script itself uses


def dialect_of(text: str) -> str:
    if _POWERSHELL.search(re.sub(r"`#[^`\n]*`", "", text)):
        return "powershell"
    has_windows_path = re.search(r"\w:\\|\.\\", text)
    continues_as_bash = re.search(r" \\[ \t]*$", text, re.MULTILINE) and not has_windows_path
    return "cmd" if _CMD.search(text) and not continues_as_bash else "posix"


def _with_apostrophes(quoted: re.Match[str]) -> str:
    text = quoted[0]
    return text if text[0] == '"' else shlex.quote(text[1:-1].replace("''", "'"))


def _without_documents(text: str) -> str:
    """Here-strings and block comments go. An assigned one may hold flags, so it stays a word."""

    def as_word(match: re.Match[str]) -> str:
        return '"' + " ".join(re.sub("[\"'`]", "", match[2]).split()) + '"'

    text = re.sub(r"(?s)<#(?:(?!<#).)*?#>", "", text)  # an opening ends the search, to stay linear
    text = re.sub(r"(?s)@([\"'])[ \t]*\n((?:(?!@[\"']\s).)*?)\n[ \t]*\1@", as_word, text)
    return re.sub(r"(?sm)^[ \t]*cat +<<-?['\"]?(\w+)['\"]?[ \t]*\n.*?^[ \t]*\1$", "", text)


def with_defaults(text: str, lookup: Callable[[str], str | None] = lambda _: None) -> str:
    """Resolve ${NAME:-default}, from the innermost outwards."""
    for _ in range(_DEEPEST_DEFAULT):
        text, count = _DEFAULT.subn(lambda match: lookup(match[1]) or match[2], text)
        if not count:
            break
    return text


def read_script(text: str, variables: dict[str, str] | None = None) -> Script:
    text = _without_documents(text)
    return _Reader(dialect_of(text), variables or {}).read(text)


class _Reader:
    def __init__(self, dialect: str, variables: dict[str, str]):
        self.dialect, self.script = dialect, Script(dict(variables))
        inside = r'(?:\\.|[^"\\])*' if dialect == "posix" else '[^"]*'
        self.quoted = rf"""'[^']*'|"{inside}\""""
        self.redirection = rf"(?<=\s)(?:[\d&*]?>>?|<(?=\s))(?:&\d|\s*(?:{self.quoted}|[^\s;]+))"

    def read(self, text: str) -> Script:
        for line in self._logical_lines(text):
            line = line.removeprefix("ExecStart=").removeprefix("ExecStart =")
            line = self._outside_quotes(self.redirection, "", line)
            for part in self._outside_quotes(_SEPARATOR, "\n", line).split("\n"):
                if not (self._assign_several(part.strip()) or self._assign(part.strip())):
                    self._add_statement(self._words(self._expand(part)))
        return self.script

    def _outside_quotes(self, pattern: str, replacement: str, text: str) -> str:
        return re.sub(f"({self.quoted})|{pattern}", lambda match: match[1] or replacement, text)

    def _uncommented(self, line: str) -> str:
        line = re.sub(r"`#[^`]*`", "", _PROMPT.sub("", line))
        if len(re.findall(r"\\ +[-#]", line)) > 1:  # continuations that lost their line breaks
            line = re.sub(r"\\ +#.*?(?=\s--?[A-Za-z]|$)| \\(?= +[^# ])", " ", line)
        if re.match(r"\s*(@?rem\b|::)", line, re.IGNORECASE):
            return ""
        if not re.search(r"=|(^|\s)-", line):  # prose, whose apostrophes open no quote
            line = re.sub(r"(?<=[A-Za-z])'(?=[a-z])", "", line)
        return self._outside_quotes(r"(?:^|\s)#.*", "", line).strip()

    def _logical_lines(self, text: str) -> Iterator[str]:
        """Join continuations, the lines of an array, and those of an open quote."""
        text = re.sub(
            r"(?ims)^[ \t]*param\s*\((.*?)\)\s*$",
            lambda m: self._outside_quotes(",", "\n", m[1]),
            text,
        )
        pending = ""
        for physical in text.split("\n"):
            line = self._uncommented(physical)
            if pending and not line and physical.strip():
                continue
            ends_in_folder = re.search(r"\w:\\\S*\\$", line)
            continues = re.search(r"(^|[\s\"'\w])[\\`^]$", line) and not ends_in_folder
            pending = f"{pending} {line[:-1] if continues else line}".strip()
            bare = re.sub(self.quoted, "", pending)
            starts_array = re.match(r"[^\s=]+\s*\+?=\s*@?\(", pending)
            in_array = starts_array and bare.count("(") > bare.count(")")
            is_open = bool(re.search(r"(^|[\s=])[\"']", bare))
            if pending and not (continues or in_array or is_open):
                yield pending
                pending = ""
        if pending:
            yield pending

    def _assign_several(self, line: str) -> bool:
        """Read `export A=1 B=2`, and systemd's Environment="A=1" "B=2"."""
        rest = re.sub(r"^(export |Environment=)", "", line)
        if self.dialect != "posix" or not re.match(r"\"?\w+=[^(]", rest):
            return False
        pairs = [ASSIGNMENT.fullmatch(word) for word in self._words(self._expand(rest))]
        if len(pairs) < 2 or not all(pairs):
            return False
        self.script.variables |= {pair[1]: pair[2] for pair in pairs if pair}
        return True

    def _assign(self, line: str) -> bool:
        match = _ASSIGNMENTS[self.dialect].fullmatch(line)
        if not match:
            return False
        name, appends, value = match.groups()
        if line.partition(name)[0].endswith('"'):  # set "NAME=value"
            value = value.removesuffix('"')
        elif array := re.fullmatch(r"@?\((.*)\)", value, re.DOTALL):
            items = array[1]
            if self.dialect == "powershell":
                items = self._outside_quotes(",", " ", items)
            value = self._expand(items)
            if appends:
                value = f"{self._lookup(name) or ''} {value}"
            self.script.variables[self._key(name)] = value
            return True
        if not line.lower().startswith(("set ", "environment=")):
            words = self._words(self._expand(value))
            if len(words) > 1 and self.dialect != "powershell":
                return False  # variables in front of a command
            value = " ".join(words)
        else:
            value = self._expand(value)
        if appends:
            value = (self._lookup(name) or "") + value
        self.script.variables[self._key(name)] = value
        return True

    def _key(self, name: str) -> str:
        return name if self.dialect == "posix" else name.upper()

    def _lookup(self, name: str) -> str | None:
        variables = self.script.variables
        if name in variables or self._key(name) in variables:
            self.script.expanded |= {name, self._key(name)}
        return variables.get(name, variables.get(self._key(name)))

    def _expand(self, text: str) -> str:
        budget = MAX_EXPANDED_LENGTH

        def value(match: re.Match[str]) -> str:
            nonlocal budget
            known = self._lookup(match[1] or match[3] or match[4] or match[5])
            if known is None and match[5]:
                return match[0]
            default = match[2]
            found = known if known or default is None else default
            budget -= len(found or "")
            if budget < 0:
                raise InputError("the command's variables expand without end")
            return UNRESOLVED + match[0] if found is None else found

        def piece(match: re.Match[str]) -> str:
            if match[0].startswith("'") and self.dialect != "cmd":
                return match[0]
            own = match[0]
            if _NESTED_DEFAULT.search(own):
                own = re.sub(
                    r"\$\{(\w+)\}", lambda name: self._lookup(name[1]) or f"${name[1]}", own
                )
                own = with_defaults(own, self._lookup)[:MAX_EXPANDED_LENGTH]
            return _VARIABLE.sub(value, own)

        text = re.sub(r'"(\$\{\w+\[@\]\})"', r"\1", text)
        text = re.sub(
            r"\$\(\(( *\d{1,9}( *\* *\d{1,9}){0,4} *)\)\)",
            lambda match: str(math.prod(map(int, match[1].split("*")))),
            text,
        )
        text = re.sub(
            r"\$\(\([^()]*\)\)|\$\([^()]*\)",
            lambda match: UNRESOLVED + re.sub(r"\s", "_", match[0]),
            text,
        )
        return re.sub(f"{self.quoted}|[^'\"]+", piece, text)

    def _words(self, line: str) -> list[str]:
        if self.dialect == "powershell":  # within single quotes, two of them are an apostrophe
            line = re.sub(r"\"[^\"]*\"|'(?:[^']|'')*'", _with_apostrophes, line)
        elif self.dialect == "cmd":
            line = re.sub(r'(\\*)\1"\^%"', r"\1%", line)  # backslashes before a quote are doubled
        return split_words(line, escapes=self.dialect == "posix")

    def _add_statement(self, words: list[str]) -> None:
        """A line that starts with a flag carries on the statement before it."""
        statements = self.script.statements
        if statements and words and DASH.match(words[0]):
            statements[-1] += words
        else:
            statements.append(words)
