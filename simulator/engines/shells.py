"""Write a command so that a shell passes every word on unchanged."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from simulator.engines.secrets import PLACEHOLDER
from simulator.errors import InputError

SHELLS = ("posix", "powershell", "cmd")
# A path may start with the home folder or a variable, in any shell's spelling.
_FOLDER = re.compile(r"(?:~|\$\{(?:env:)?(\w+)\}|\$(?:env:)?([A-Za-z_]\w*)|%(\w+)%)(?=[/\\])")
_SPECIAL_IN_QUOTES = {"posix": (r'["$`\\]', "\\"), "powershell": ('["$`\u201c-\u201e]', "`")}


def checked_shell(shell: str | None, system: str) -> str:
    """Without a name, it is the system's usual shell."""
    if shell and shell not in SHELLS:
        raise InputError(f"unknown shell {shell!r}; use one of {', '.join(SHELLS)}")
    return shell or usual_shell(system)


def usual_shell(system: str) -> str:
    return "powershell" if system == "windows" or os.name == "nt" else "posix"


def shell_line(variables: Mapping[str, str], words: Sequence[str], shell: str) -> str:
    """Write a command that takes each secret from its variable, and stops if that is unset."""
    secrets = dict.fromkeys(PLACEHOLDER.findall(" ".join(words)))
    checks = "".join(_check(name, shell) for name in secrets)
    assignments = "".join(_assignment(name, value, shell) for name, value in variables.items())
    call = " ".join(_argument(word, shell) for word in words)
    if shell == "powershell" and call.startswith(("'", '"')):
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
    if folder := _FOLDER.match(word):
        name = folder[1] or folder[2] or folder[3] or "HOME"
        return _below_folder(name, word[folder.end() :], shell)
    if not PLACEHOLDER.search(word):
        return _literal(word, shell)
    if shell == "cmd":
        return PLACEHOLDER.sub(r"%\1%", _literal(word, shell))
    pieces = PLACEHOLDER.split(word)  # text and names in turn
    pieces[::2] = [_escaped(text, shell) for text in pieces[::2]]
    pieces[1::2] = [f"${{{n}:?}}" if shell == "posix" else f"${{env:{n}}}" for n in pieces[1::2]]
    return '"' + "".join(pieces) + '"'


def _below_folder(variable: str, rest: str, shell: str) -> str:
    is_home = variable in ("HOME", "USERPROFILE")
    if shell == "cmd":
        name = "USERPROFILE" if is_home else variable
        return f'"%{name}%' + _in_cmd_quotes(rest).removeprefix('"')
    if shell == "posix" and is_home:
        return "~/" + shlex.quote(rest[1:])
    name = variable
    if shell == "powershell":
        name = "HOME" if is_home else f"env:{variable}"
    return f'"${name}{_escaped(rest, shell)}"'


def _escaped(text: str, shell: str) -> str:
    """Escape text for use between double quotes."""
    special, escape = _SPECIAL_IN_QUOTES[shell]
    return re.sub(special, lambda match: escape + match[0], text)


def _literal(word: str, shell: str) -> str:
    if shell == "posix":
        return shlex.quote(word)
    is_plain = re.fullmatch(r"[\w./:\\=-]+", word, re.ASCII)
    if shell == "cmd":
        return word if is_plain else _in_cmd_quotes(word)
    is_parted = re.match(r"-[^-].*\.", word)  # PowerShell ends a bare -name at a dot
    return word if is_plain and not is_parted else _in_single_quotes(word)


def _in_cmd_quotes(word: str) -> str:
    # cmd expands % even inside quotes, and a backslash before a quote would escape it.
    pieces = [
        re.sub(r'(\\*)("|$)', r"\1\1\2\2", piece) for piece in word.replace("\n", " ").split("%")
    ]
    return "^%".join(f'"{piece}"' for piece in pieces)


def _in_single_quotes(word: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
