"""Take a script out of the prompts and prose around it, and give it to its shell's reader."""

import re
from collections.abc import Callable, Mapping

from simulator.readers.pasted.bash import read_bash
from simulator.readers.pasted.cmd import read_cmd
from simulator.readers.pasted.powershell import read_powershell
from simulator.readers.pasted.scope import Scope, Statement
from simulator.readers.pasted.words import has_telling_flag, holds_command

_BASH = re.compile(
    r"\A#!.*\b(ba|z|da)?sh\b|^[ \t]*(fi|done|esac)[ \t]*$"
    r"|^(export )?\w+=(?=.*\n(.*\n){0,9}.*\$\{?\w)",  # a variable that is set, and then used
    re.MULTILINE,
)
_POWERSHELL_SCRIPT = re.compile(
    r"[ \t]`[ \t]*$|^[ \t]*(\[[\w\[\]]+\] ?)?\$\w+\s*=|^[ \t]*PS [A-Z]:|Start-Process"
    r"|^[ \t]*[Pp]aram\s*\(|^[ \t]*foreach ?\(\$|^[ \t]*function [\w-]+ ?\([\[$]"
    r"|\bWrite-Host\b",
    re.MULTILINE,
)
_POWERSHELL_LINE = re.compile(
    r"^[ \t]*(\$env:\w+\s*=|PS [^>\n]*>|& |if \(!\$env:)|\s'[^'\n]*[^'\"\s]''|\$\{?env:"
    r"|^[^`\n]*`[ \t]*\n[ \t]*-",
    re.MULTILINE,
)
_CMD_SCRIPT = re.compile(r"\^[ \t]*$|^[ \t]*@echo ", re.MULTILINE | re.IGNORECASE)
_CMD_LINE = re.compile(
    r"^[ \t]*(rem |set (/a )?\"?\w+=)|%[a-z_]\w+%|(?<![\w/])[a-z]:\\|\.exe\b|^[ \t]*\.\\"
    r"|\"\^%\"|^if not defined |\A(?!.*\bexport ).*[ \"][a-z]:/",
    re.MULTILINE | re.IGNORECASE,
)
_UNIX_PATH = re.compile(r"[\s\"'=]/(home|usr|opt|mnt|srv|Users|models|data|bin)/")
_PROMPT = re.compile(
    r"^[ \t]*(\([\w.-]{1,40}\) )?(\[?[\w.-]{1,60}@[^$#%\n]{1,200}[$#%] |PS [^>\n"
    r"]{0,200}> ?|[A-Za-z]:\\[^>\n\"]{0,200}>|More\? |(>>|[$>%\u276f]) )"
)
_SENTENCE = re.compile(
    r"(?!(?i:if|else|elseif|param|function|try|catch|for|foreach|switch|set|goto|exit|call)\b)"
    r"[*_]*[A-Z][a-z']*[,:*]* [^=${%]*$"
    r"|[A-Za-z'\s,()]+[:?]$|(?!for \w+ in |case )[a-z']+(,? [A-Za-z']+){4,}\.?$"
    r"|[\w.]+ {0,9}: |\|.*\|$"  # a log or a table
)
_DOCKERFILE_LIST = re.compile(r"^(?:CMD|ENTRYPOINT) +\[(.*)", re.MULTILINE)
_MARKDOWN_ESCAPE = re.compile(r"^\\(?=-)|(?<= \\)\\$")  # as a forum's editor adds them
_CONTINUATION = re.compile(r"(?:(?<=[\s\"'\w,|)}%*])|^)(?:[\\`^]|(?<=\s)[\\`]\s+#.*)$")


def read_script(text: str, variables: Mapping[str, str]) -> list[Statement]:
    """The last statement has no words. It holds the variables that the script leaves set."""
    code = re.sub(r"`#[^`\n]*`|(?<![^\n])[ \t]*#(?!!)(?!>).*", "", text)
    read, is_windows = _shell_of(code)
    lines = _lines(text)
    for decides in (True, False):  # Some scripts start the engine only if given an argument.
        scope = Scope(code, variables, decides)
        read(lines, scope)
        if any(
            has_telling_flag(one.words) or holds_command(" ".join(one.words))
            for one in scope.statements
        ):
            break
    statements = [*scope.statements, Statement([], scope.environment())]
    return [statement._replace(is_windows=is_windows) for statement in statements]


def _shell_of(code: str) -> tuple[Callable[[str, Scope], None], bool]:
    """Also tell whether the script shows that the system is Windows."""
    if _BASH.search(code):
        return read_bash, False
    if _POWERSHELL_SCRIPT.search(code):
        return read_powershell, not _UNIX_PATH.search(code)
    if _POWERSHELL_LINE.search(code):
        return read_powershell, False
    if re.search(r" \\[ \t]*$", code, re.MULTILINE) and not re.search(r"\w:\\|\.\\", code):
        return read_bash, False
    if _CMD_SCRIPT.search(code):
        return read_cmd, True
    return (read_cmd if _CMD_LINE.search(code) else read_bash), False


def _lines(text: str) -> str:
    """Join continued lines more forgivingly than a shell does, and leave out prompts and prose."""
    lines: list[str] = []
    functions = set(re.findall(r"(?im)^[ \t]*(?:function +|(?=\w+ ?\(\)))(\w+)", text))
    continues = False
    for physical in text.split("\n"):
        line = re.sub(r"`#[^`]*`", "", _PROMPT.sub("", physical)).rstrip()
        line = _MARKDOWN_ESCAPE.sub("", line)
        if re.match(r"(?i)\s*(#(?!>)|@?rem\b|::)", line):
            continue
        if len(re.findall(r"\\ +[-#]", line)) > 1:  # continuations that lost their line breaks
            line = re.sub(r"\\ +#.*?(?=\s--?[A-Za-z]|$)| \\(?= +[^# ])", " ", line)
        line = line if continues or line.partition(" ")[0] in functions else _as_code(line)
        mark = None if re.search(r"\w:\\\S*\\$", line) else _CONTINUATION.search(line)
        is_wrapped = continues and lines[-1].endswith((",", "|")) and line[:1].strip()
        lines.append("" if is_wrapped else " " if continues else "\n")
        lines.append(line[: mark.start()] if mark else line)
        continues = bool(mark)
    return _DOCKERFILE_LIST.sub(_without_commas, "".join(lines))


def _without_commas(listed: re.Match[str]) -> str:
    return re.sub(r'("[^"]*")|[,\]]', r"\1 ", listed[1])


def _as_code(line: str) -> str:
    line = re.sub(r"^(ENV|ARG) (\w+)[ =]", r"export \2=", line)
    if re.match(r"[^`=$]*[a-z:] `[^`]+`", line) and holds_command(line):
        return "\n".join(filter(holds_command, line.split("`")[1::2])) or line
    if _SENTENCE.match(line) and line.count('"') % 2 == 0:
        has_command = holds_command(line) or has_telling_flag(line.split())
        if not has_command and not re.search(r"\b(ollama run|lms load|vllm serve) ", line):
            return ""
        line = re.sub(r" \([A-Za-z][^()]*\)", "", line) if '"' not in line else line
    if "'" in line and not re.search(r"[=\"]|(^|\s)'", line):  # An apostrophe opens no quote.
        return re.sub(r"(?<=[A-Za-z])'(?=[a-z])", "", line)
    return line
