"""-ot patterns: what they match, which ones are refused, and block ranges written as one."""

import math
import re
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.sandbox import check_time, current_sandbox
from simulator.domain.store import cached
from simulator.domain.tensors import EXPERT_PATTERN
from simulator.engines import notes
from simulator.engines.settings import Override
from simulator.errors import InputError
from simulator.units import Mask

MAX_PATTERN_LENGTH = 10_000
_SECONDS_ALLOWED, _MOST_TRIES = 2, 3e6
_TRIAL = """
import re, sys
pattern, *names = sys.stdin.buffer.read().decode().split("\\0")
for name in names:
    re.search(pattern, name)
"""


def _compiled(pattern: str) -> re.Pattern[str]:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise InputError(f"an -ot pattern is over the limit of {MAX_PATTERN_LENGTH} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # '[a||b]' is fine in llama.cpp
            return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(
            f"-ot {pattern[:60]!r} is not a valid regular expression: {error}"
        ) from None


def check_pattern(pattern: str, names: Sequence[str]) -> None:
    """Try a pattern that could backtrack for ever in a process that can be stopped."""
    _compiled(pattern)
    if current_sandbox() or not _may_take_long(pattern, names):  # a server refuses those outright
        return
    try:
        subprocess.run(
            [sys.executable, "-I", "-S", "-c", _TRIAL],
            input="\0".join([pattern, *names]).encode(errors="replace"),
            capture_output=True,
            timeout=_SECONDS_ALLOWED,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"-ot {pattern[:60]!r} backtracks without end on this model's tensor names, and would "
            "hang llama.cpp too; remove the nested repetition from the pattern"
        ) from None


def block_pattern(first: int, end: int) -> str:
    """Blocks 8 to 21 give 'blk\\.([8-9]|1[0-9]|2[0-1])'."""
    parts = []
    for tens, numbers in groupby(range(first, end), key=lambda block: block // 10):
        low, *rest = (block % 10 for block in numbers)
        parts.append(f"{tens or ''}" + (f"[{low}-{rest[-1]}]" if rest else str(low)))
    return rf"blk\.({'|'.join(parts)})" if len(parts) > 1 else rf"blk\.{parts[0]}"


def pattern_text(rule: Override) -> str:
    blocks = "" if rule.end_block is None else block_pattern(rule.first_block, rule.end_block)
    return blocks + rule.pattern


def matched_by(model: Model, rule: Override) -> Mask:
    is_usual = rule.pattern == EXPERT_PATTERN  # the very rule by which experts are known
    matches = model.table.is_expert if is_usual else _matching(model, rule.pattern)
    if rule.end_block is None:
        return matches
    layer = model.table.layer
    return matches & (layer >= rule.first_block) & (layer < min(rule.end_block, model.n_blocks))


@cached
def _matching(model: Model, pattern: str) -> Mask:
    names = model.table.names
    if current_sandbox() and _may_take_long(pattern, names):
        raise InputError(
            f"the pattern {pattern[:60]!r} has too many repeats and choices for this server; "
            "simplify it, or use the command line"
        )
    search, found = _compiled(pattern).search, []
    for name in names:
        check_time()
        found.append(search(name) is not None)
    return np.array(found)


def _may_take_long(pattern: str, names: Sequence[str]) -> bool:
    """Bound the ways to match from one position, since a match cannot be interrupted."""
    repeats, groups = len(re.findall(r"[*+{]", pattern)), pattern.count("(") + 1
    if repeats >= 20 or re.search(r"\)[*+{]|\(\?[^:!=<]", pattern):
        return True  # a repeated group, or flags that could hide one
    by_repeats = math.log(math.comb(max(map(len, names)) + repeats, repeats))
    by_bars = groups * math.log(pattern.count("|") / groups + 1)
    return by_repeats + by_bars + pattern.count("?") * math.log(2) > math.log(_MOST_TRIES)


def override_warnings(model: Model, overrides: Sequence[Override]) -> Iterator[Note]:
    taken = np.zeros(len(model.table.names), dtype=bool)
    for rule in overrides:
        matches = matched_by(model, rule)
        if rule.end_block != 0 and not (matches & ~taken).any():
            yield notes.IdleOverride(rule.flag, pattern_text(rule), bool(matches.any()))
        taken |= matches
