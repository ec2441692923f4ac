"""Split shell text into words, without running any of it."""

import shlex

from simulator.errors import InputError
from simulator.inputs.files import STRAIGHT_QUOTES


def split_flags(text: str) -> list[str]:
    """Quotes group words. Backslashes stay, since they belong to patterns and Windows paths."""
    lexer = shlex.shlex(text.translate(STRAIGHT_QUOTES).replace("\\\n", " "), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return [word.replace("\\\\.", "\\.") for word in lexer if word != "\\"]
    except ValueError:
        raise InputError(f"a quote is never closed in {text[:80]!r}") from None
