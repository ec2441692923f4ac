"""Split shell text into words, without running any of it."""

import re
import shlex

from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.files import STRAIGHT_QUOTES

DASH = re.compile(r"^[-\u2010-\u2015]+")  # which starts a flag, also as a web page prints it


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
