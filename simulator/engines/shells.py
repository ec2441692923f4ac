"""Write a command so that a shell passes every word on unchanged."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from simulator.engines.secrets import PLACEHOLDER

SHELLS = ("posix", "powershell", "cmd")


def usual_shell(system: str) -> str:
    return "powershell" if system == "windows" or os.name == "nt" else "posix"


def shell_line(variables: Mapping[str, str], words: Sequence[str], shell: str) -> str:
    """A whole command. It takes each secret from its variable, and stops if that is not set."""
    secrets = dict.fromkeys(PLACEHOLDER.findall(" ".join(words)))
    checks = "".join(_check(name, shell) for name in secrets)
    assignments = "".join(_assignment(name, value, shell) for name, value in variables.items())
    call = " ".join(_argument(word, shell) for word in words)
    if shell == "powershell" and call.startswith("'"):
        call = f"& {call}"  # or a quoted program would be a string
    return assignments + checks + call


def quote(words: Sequence[str], shell: str = "posix") -> str:
    """Join words so that the shell passes each one on unchanged."""
    return " ".join(_literal(word, shell) for word in words)


def _assignment(name: str, value: str, shell: str) -> str:
    if shell == "cmd":
        return f"set {_literal(f'{name}={value}', shell)}& "
    if shell == "powershell":
        return f"$env:{name}={_in_single_quotes(value)}; "
    return f"{name}={shlex.quote(value)} "


def _check(name: str, shell: str) -> str:
    """An empty key would start a server that anyone may use. POSIX checks with ${NAME:?}."""
    if shell == "cmd":
        return f"if not defined {name} (echo Set {name} first) else "
    if shell == "powershell":
        return f"if (!$env:{name}) {{ throw 'Set {name} first' }}; "
    return ""


def _argument(word: str, shell: str) -> str:
    if not PLACEHOLDER.search(word):
        return _literal(word, shell)
    if shell == "cmd":
        return PLACEHOLDER.sub(r"%\1%", _literal(word, shell))
    special, escape, reference = r'["$`\\]', "\\", "${{{}:?}}"
    if shell == "powershell":
        special, escape, reference = '["$`\u201c-\u201e]', "`", "${{env:{}}}"
    inside = re.sub(
        f"{PLACEHOLDER.pattern}|{special}",
        lambda match: reference.format(match[1]) if match[1] else escape + match[0],
        word,
    )
    return f'"{inside}"'


def _literal(word: str, shell: str) -> str:
    if shell == "posix":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./:\\=-]+", word, re.ASCII):
        return word
    if shell == "powershell":
        return _in_single_quotes(word)
    # cmd expands % even inside quotes, and a backslash before a quote would escape it.
    pieces = [
        re.sub(r'(\\*)("|$)', r"\1\1\2\2", piece) for piece in word.replace("\n", " ").split("%")
    ]
    return "^%".join(f'"{piece}"' for piece in pieces)


def _in_single_quotes(word: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
