"""Write a command so that a shell passes every word on unchanged."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

SHELLS = ("posix", "powershell", "cmd")


def usual_shell(system: str) -> str:
    return "powershell" if system == "windows" or os.name == "nt" else "posix"


def shell_line(variables: Mapping[str, str], words: Sequence[str], shell: str) -> str:
    def assignment(name: str, value: str) -> str:
        if shell == "cmd":
            return f"set {quote([f'{name}={value}'], shell)}& "
        if shell == "powershell":
            return f"$env:{name}={_in_single_quotes(value)}; "
        return f"{name}={quote([value])} "

    return "".join(map(assignment, variables, variables.values())) + quote(words, shell)


def _in_single_quotes(word: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def quote(words: Sequence[str], shell: str = "posix") -> str:
    """Join words so that the shell passes each one on unchanged."""
    if shell == "posix":
        return shlex.join(words)
    return " ".join(_quote_for_windows(word, shell) for word in words)


def _quote_for_windows(word: str, shell: str) -> str:
    if re.fullmatch(r"[\w./:\\=-]+", word, re.ASCII):
        return word
    if shell == "powershell":
        return _in_single_quotes(word)
    # cmd expands % even inside quotes, and a backslash before a quote would escape it.
    pieces = [
        re.sub(r'(\\*)("|$)', r"\1\1\2\2", piece) for piece in word.replace("\n", " ").split("%")
    ]
    return "^%".join(f'"{piece}"' for piece in pieces)
