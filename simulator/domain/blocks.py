"""Lists of blocks as text: 0-35, 3-39/4 or 0,2,5."""

import re
from collections.abc import Iterable

from simulator.errors import InputError


def block_ranges(blocks: Iterable[int]) -> str:
    rest, parts = sorted(blocks), []
    while rest:
        step = rest[1] - rest[0] if len(rest) > 1 else 1
        run = next((n for n, block in enumerate(rest) if block != rest[0] + n * step), len(rest))
        run = run if run > 2 else 1
        ending = "" if run == 1 else f"-{rest[run - 1]}" + (f"/{step}" if step > 1 else "")
        parts.append(f"{rest[0]}{ending}")
        rest = rest[run:]
    return ",".join(parts)


def parse_blocks(text: str, most: int) -> list[int]:
    """Of a range with over `most` blocks, which the caller refuses, only the ends are listed."""
    blocks: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(
            r"(\d{1,9})(?:-(\d{1,9})(?:/([1-9]\d{0,8}))?)?", part.strip(), re.ASCII
        )
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"{text!r} is not a list of blocks such as 0-35, 3-39/4 or 0,2,5")
        listed = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        blocks.update(listed[:most], listed[-1:])
    return sorted(blocks)
