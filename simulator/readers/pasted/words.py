"""Split shell text into words, without running any of it."""

import re
import shlex
from collections.abc import Iterable
from functools import cache

from simulator.engines.parser import known_flags
from simulator.engines.registry import engines
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.files import STRAIGHT_QUOTES

DASH = re.compile(r"^[-\u2010-\u2015\u2212]+")  # which starts a flag, also as a web page prints it
_COMMAND = re.compile(
    r"\b(llama[- ](serve|cli|bench|sweep|batched)|koboldcpp|vllm serve|llama_cpp\.server|lms load"
    r"|mlx_lm[. ]\w+|launch_server|ollama run)\S{0,30}\s.{0,999}?(?<![\w-])--?\w"
    r"|\s-(m|-model)\s+\S{1,500}\.gguf",
    re.DOTALL,
)


def split_words(text: str, escapes: bool = False) -> list[str]:
    """Quotes group words. Without `escapes`, a backslash is a letter like any other."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = "\\" if escapes else ""
    try:
        return list(lexer)
    except ValueError:
        raise InputError(f"a quote is never closed in {text[:80]!r}") from None


def split_flags(text: str) -> list[str]:
    """Backslashes stay, since they belong to patterns and Windows paths."""
    text = without_secrets(text.translate(STRAIGHT_QUOTES))
    words = split_words(text.replace("\\\n", " "))
    return [word.replace("\\\\.", "\\.") for word in words if word != "\\"]


def is_known_flag(word: str) -> bool:
    """Tell whether any engine has this flag."""
    name = DASH.sub("", word).partition("=")[0].replace("_", "-")
    return bool(DASH.match(word)) and name in _all_flags()


def has_telling_flag(words: Iterable[str]) -> bool:
    """Any program may have `-c` or `-n`, but a longer flag of an engine's shows a command."""
    return any(is_known_flag(word) and len(word) > len("-c") for word in words)


@cache
def _all_flags() -> frozenset[str]:
    flags = [flag for engine in engines().values() for flag in known_flags(engine)]
    return frozenset(flag.lstrip("-") for flag in flags)


def holds_command(text: str) -> bool:
    """Tell whether a string has an engine's command in it, as `bash -c` takes one."""
    return bool(_COMMAND.search(text)) or ("\n" in text and has_telling_flag(text.split()))
