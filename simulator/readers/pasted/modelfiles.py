"""What pasted text says of Ollama's Modelfile: the lines that write one, and its parameters."""

import re

from simulator.readers.pasted.words import split_words

_LINE = r"(?:FROM|PARAMETER) [^\n]*"
_WRITING = re.compile(
    rf"^[ \t]*(?:printf '%s\\n' (?P<posix>'{_LINE}') >>? \S+"
    rf"|echo '(?P<powershell>{_LINE})' >>? \S+"
    rf"|>>?\S+ echo (?P<cmd>{_LINE}))[ \t]*$",
    re.MULTILINE,
)
_PARAMETER = re.compile(r"(?:^[ \t]*|/set )parameter +(\w+) +([^\n]*\S)", re.I | re.MULTILINE)
_BASE = re.compile(r"^[ \t]*FROM[ \t]+\"?([^\s\"]+)\"?[ \t]*$", re.MULTILINE | re.IGNORECASE)
_SHOWN_TAG = re.compile(r"^# FROM (\S+)", re.MULTILINE)  # `ollama show` names a blob below it


def model_of_modelfile(text: str) -> str | None:
    """Give None for other text, a Dockerfile included."""
    base = _BASE.search(text)
    if not base or re.search(r"^(RUN|CMD|ENTRYPOINT|ENV) ", text, re.MULTILINE):
        return None
    return (("sha256" in base[1] and _SHOWN_TAG.search(text)) or base)[1]


def without_written_lines(text: str) -> tuple[str, str]:
    """Split a script into the rest, and the text that its commands write to a Modelfile."""
    return _WRITING.sub("", text), "\n".join(map(_written, _WRITING.finditer(text)))


def _written(match: re.Match[str]) -> str:
    if match["posix"]:
        return " ".join(split_words(match["posix"], escapes=True))
    if match["powershell"]:
        return re.sub("(['\u2018-\u201b])\\1", r"\1", match["powershell"])
    return re.sub(r"\^(.)", r"\1", match["cmd"])


def base_of(modelfile: str) -> str | None:
    match = re.search(r"^FROM (.*\S)", modelfile, re.MULTILINE)
    return match[1] if match else None


def parameters_in(text: str) -> list[tuple[str, str]]:
    return [(name, value.partition(" #")[0].strip()) for name, value in _PARAMETER.findall(text)]
