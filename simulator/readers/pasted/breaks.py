"""Find where PowerShell would end a command that its writer meant to go on."""

import re

from simulator.domain.notes import Note
from simulator.readers.pasted.notes import CommandEndsEarly
from simulator.readers.pasted.words import holds_command

_WITH_OPTION_LINES = re.compile(r"^(?![ \t]*-).*(?:\n[ \t]*--?[A-Za-z].*)+", re.MULTILINE)
_START = re.compile(r"\s*(?:& |\.\\)")
_MEANT_AS_A_MARK = re.compile(r"(?:`| \\)\s*$")


def cut_at_breaks(text: str) -> tuple[str, list[Note]]:
    """Leave out the lines of options that follow a line without a backtick at its very end."""
    warnings: list[Note] = []

    def cut(match: re.Match[str]) -> str:
        lines = match[0].split("\n")
        marks = {line.rstrip()[-1:] for line in lines[:-1]}
        is_powershell = "`" in marks or (_START.match(lines[0]) and "^" not in marks)
        end = next((n for n, line in enumerate(lines[:-1]) if not line.endswith("`")), None)
        if end is None or "#" in lines[end] or not is_powershell or not holds_command(lines[0]):
            return match[0]
        last = _MEANT_AS_A_MARK.sub("", lines[end])
        warnings.append(CommandEndsEarly(" ".join(last.split()[-2:])))
        return "\n".join([*lines[:end], last])

    return _WITH_OPTION_LINES.sub(cut, text), warnings
