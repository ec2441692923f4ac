"""The machine that a log or a command shows, beside the one that the user describes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from simulator.domain.backends import BACKEND_VENDOR
from simulator.domain.machine import Machine, tallied
from simulator.domain.notes import AnyNote
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import (
    CpuDescription,
    GpuDescription,
    MachineDescription,
    RamDescription,
)
from simulator.readers.machine.gpus import Found, find_gpu
from simulator.readers.machine.load import built

_VISIBLE_RAM = 0.85  # the least share of installed RAM that a system shows


class SeenCard(NamedTuple):
    name: str
    vram_gib: float | None = None
    free_mib: float | None = None


class Seen(NamedTuple):
    """Whatever a file says of its machine."""

    cards: tuple[SeenCard, ...] = ()
    cpu: str = ""
    ram_gib: float | None = None
    os: str | None = None
    backend: str | None = None


def completed(given: Machine | None, seen: Seen, was_run: bool) -> tuple[Machine, list[str]]:
    """With warnings where the two disagree. What was run then stands; a mere command gives way."""
    if given is None and not (seen.cards or seen.cpu):
        raise InputError(
            "the output does not name its hardware; give it with --machine, or --gpu, "
            "--cpu and --ram"
        )
    if given and (given.origin is None or not any(seen)):
        return given, []
    stated, figures = given.origin if given else (MachineDescription(), {})
    merger = _Merger(given, stated, was_run)
    merger.cards(seen)
    merger.host(seen)
    merger.system(seen)
    if given and not merger.changes:
        return given, merger.warnings
    described = stated.model_copy(update=merger.changes)
    machine = built(described, figures, strict=False)
    named = [topic for topic in ("os", "backend") if topic in merger.changes and not was_run]
    shown = {"os": f"system is {machine.os.title()}", "backend": f"backend is {machine.backend}"}
    notes = {str(topic): f"The {shown[topic]}, as the command shows." for topic in named}
    return replace(machine, assumed={**machine.assumed, **notes}), merger.warnings


class _Merger:
    def __init__(self, given: Machine | None, stated: MachineDescription, was_run: bool):
        self.given, self.stated, self.was_run = given, stated, was_run
        self.changes: dict[str, Any] = {}
        self.warnings: list[AnyNote] = []

    def disagree(self, what: str, theirs: str, ours: str) -> bool:
        """Whether the file's stands."""
        used = theirs if self.was_run else ours
        self.warnings.append(f"The file's {what} is {theirs}, not {ours}; {used} is used.")
        return self.was_run

    def cards(self, seen: Seen) -> None:
        found = [(card, find_gpu(card.name, card.vram_gib, seen.cpu)) for card in seen.cards]
        # A driver also lists the small GPU inside the CPU, which the engine leaves idle.
        if any(row and row.table == "gpus" for _, row in found):
            has_chip = self.given and self.given.has_integrated_gpu
            found = [(c, row) for c, row in found if has_chip or (row and row.table == "gpus")]
        own = list(self.given.gpus if self.given else ())
        if not found or (own and not all(row and not row.doubt for _, row in found)):
            return
        names = [row.row["name"] if row else card.name for card, row in found]
        described = [one for one in self.stated.gpu for _ in range(one.count)]
        pairs = zip(sorted(names), sorted(gpu.name for gpu in own), strict=False)
        if len(names) == len(own) and all(_is_same(*pair) for pair in pairs):
            if names == [gpu.name for gpu in own]:
                self._with_free_memory(described, [card for card, _ in found])
            return
        if own:
            self.disagree("GPU", _listed(names), _listed([gpu.name for gpu in own]))
        self.changes |= {"gpu": [_described(*pair) for pair in found], "unified": None}
        is_box = any(row and row.table == "unified" for _, row in found)
        if is_box and own and not any(gpu.integrated for gpu in own):  # another computer altogether
            self.changes |= {"cpu": CpuDescription(), "ram": RamDescription()}
            self.stated = self.stated.model_copy(update=self.changes)
            self.warnings.append("Its own CPU and memory are used too.")

    def _with_free_memory(self, cards: list[GpuDescription], seen: list[SeenCard]) -> None:
        if len(cards) == len(seen) and any(one.free_mib for one in seen):
            self.changes["gpu"] = [
                card.model_copy(update={"count": 1, "free_mib": one.free_mib or card.free_mib})
                for card, one in zip(cards, seen, strict=True)
            ]

    def host(self, seen: Seen) -> None:
        cpu, ram, row = self.stated.cpu, self.stated.ram, catalogue.index("cpus").get(seen.cpu)
        is_open = not (cpu.name or cpu.like or cpu.cores or self.stated.unified)
        own = self.given.cpu.name if self.given and cpu.name and not cpu.like else ""
        differs = row and own and row["name"] != own
        if (seen.cpu and is_open) or (row and differs and self.disagree("CPU", row["name"], own)):
            self.changes["cpu"] = CpuDescription(name=seen.cpu, sockets=cpu.sockets)
        size = self.given and self.given.ram.size_gib if ram.size_gib else None
        chips = self.given and self.given.has_integrated_gpu
        if not seen.ram_gib or (size and (chips or _VISIBLE_RAM < seen.ram_gib / size < 1.02)):
            return
        if not size or self.disagree("RAM", f"{seen.ram_gib:g} GiB", f"{size:g} GiB"):
            self.changes["ram"] = ram.model_copy(update={"size_gib": seen.ram_gib})

    def system(self, seen: Seen) -> None:
        vendors = {gpu.vendor for gpu in self.given.gpus} if self.given else set()
        has_own_cards = "gpu" in self.changes and "unified" in self.changes
        suits = has_own_cards or BACKEND_VENDOR.get(seen.backend or "") in vendors
        suits = suits or seen.backend == "vulkan"
        backend = seen.backend if suits and (vendors or has_own_cards) else None
        if backend == "cuda" and has_own_cards and self._has_only_amd_cards(seen):
            backend = "rocm"  # whose older builds call themselves CUDA
        for topic, what, value in (("os", "system", seen.os), ("backend", "backend", backend)):
            ours, now = getattr(self.stated, topic), getattr(self.given, topic, None)
            if value in (None, "cpu", ours) or {value, ours} == {"linux", "wsl"}:
                continue
            if self.disagree(what, str(value), ours) if ours else self.was_run or value != now:
                self.changes[topic] = value

    @staticmethod
    def _has_only_amd_cards(seen: Seen) -> bool:
        found = [find_gpu(card.name, card.vram_gib, seen.cpu) for card in seen.cards]
        return all(one and one.row.get("vendor") == "AMD" for one in found)


def _is_same(listed: str, name: str) -> bool:
    """Cards of one family count, since a driver often leaves out the memory."""
    rows = [catalogue.card_named(one) for one in (listed, name)]
    return listed == name or (all(rows) and len({row["family"] for row in rows if row}) == 1)


def _listed(names: Sequence[str]) -> str:
    return " + ".join(tallied(names))


def _described(card: SeenCard, found: Found | None) -> GpuDescription:
    if found and found.table != "gpus":  # what it calls its memory is a share of the RAM
        return GpuDescription(name=card.name)
    return GpuDescription(name=card.name, vram_gib=card.vram_gib, free_mib=card.free_mib)
