"""Check that a benchmark ran on the cards that its speeds will be put down to."""

from collections.abc import Sequence

from simulator.domain.machine import Machine, tallied
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.machine.completion import SeenCard
from simulator.readers.machine.gpus import find_gpu


def check_cards(seen: Sequence[SeenCard], machine: Machine) -> None:
    found = [(card.name, find_gpu(card.name, card.vram_gib, machine.cpu.name)) for card in seen]
    # A driver also lists the small GPU inside the CPU, which the engine leaves idle beside a card.
    if not machine.has_integrated_gpu:
        found = [(name, row) for name, row in found if row and row.table == "gpus"] or found
    if not found:
        return
    used = [row.row["name"] if row else name for name, row in found]
    own = [gpu.name for gpu in machine.gpus]
    if _are_listed(used + own):
        is_same = _families(used) == _families(own)
    else:  # a name as vague as "Radeon Graphics" tells only the maker
        other_makers = {"nvidia", "amd", "intel"} - {gpu.vendor.lower() for gpu in machine.gpus}
        is_same = len(used) == len(own) and other_makers.isdisjoint(" ".join(used).lower().split())
    if is_same:
        return
    theirs = " + ".join(tallied([name for name, _ in found]))
    ours = " + ".join(tallied(own)) or "no GPU"
    raise InputError(
        f"llama-bench ran on {theirs}, but the machine has {ours}. Describe the cards that it "
        "uses, or hide the others from it, as CUDA_VISIBLE_DEVICES does"
    )


def _families(names: Sequence[str]) -> list[str]:
    """A driver often leaves out the memory that tells the cards of one family apart."""
    rows = [catalogue.card_named(name) for name in names]
    return sorted(row["family"] if row else name for row, name in zip(rows, names, strict=True))


def _are_listed(names: Sequence[str]) -> bool:
    return all(map(catalogue.card_named, names))
