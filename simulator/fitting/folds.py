"""Keep related rigs together: those of one source share an author, and often a host."""

import re
from collections.abc import Iterable, Mapping
from hashlib import sha256

from simulator.readers.runs.record import Run

FOLDS, ASSIGNMENTS = 10, 3
# On a code host, a source is a repository or one of its threads. Elsewhere it is the site.
_SOURCE = re.compile(
    r"//((?:(?:gist\.)?github\.com|huggingface\.co)/[^/]+/[^/]+"
    r"(?:/(?:pull|issues|discussions)/\d+)?|[^/]+)"
)


def source_groups(runs: Iterable[Run]) -> dict[str, str]:
    """Name each rig's group after its first rig. A rig with two sources joins them."""
    members: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for run in runs:
        site = _SOURCE.search(run.source.url)
        keys = ("rig", run.rig), ("source", site[1] if site else run.source.title or run.rig)
        joined = set(keys).union(*(members.get(key, ()) for key in keys))
        members |= dict.fromkeys(joined, joined)
    return {name: min(joined)[1] for (kind, name), joined in members.items() if kind == "rig"}


def folds_by_rig(groups: Mapping[str, str], assignment: int) -> dict[str, int]:
    order = sorted(
        set(groups.values()), key=lambda group: sha256(f"{assignment} {group}".encode()).digest()
    )
    return {rig: order.index(group) % FOLDS for rig, group in groups.items()}
