"""Lists of blocks as text: 0-35, 3-39/4 or 0,2,5."""

import re
from collections.abc import Iterable

from simulator.errors import InputError


def block_ranges(blocks: Iterable[int]) -> str:
    rest, parts = sorted(blocks), []
    while rest:
        step = rest[1] - rest[0] if len(rest) > 1 else 1
        run = 1
        while run < len(rest) and rest[run] == rest[0] + run * step:
            run += 1
        if run < 3:
            parts.append(str(rest[0]))
            run = 1
        elif step == 1:
            parts.append(f"{rest[0]}-{rest[run - 1]}")
        else:
            parts.append(f"{rest[0]}-{rest[run - 1]}/{step}")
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
