"""Complete the machine that the user describes with the one that a log or a command shows."""

from typing import Any, NamedTuple

from simulator.domain.backends import BACKEND_VENDOR
from simulator.domain.machine import Machine, tallied
from simulator.domain.notes import Note
from simulator.errors import InputError
from simulator.readers.machine import catalogue, notes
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
    """This is whatever a file says of its machine."""

    cards: tuple[SeenCard, ...] = ()
    cpu: str = ""
    ram_gib: float | None = None
    os: str | None = None
    backend: str | None = None


def completed(given: Machine | None, seen: Seen, was_run: bool) -> tuple[Machine, list[Note]]:
    """Warn where the two disagree. What was run then stands, but a mere command gives way."""
    if given is None and not (seen.cards or seen.cpu):
        raise InputError(
            "the output does not name its hardware; give it with --machine, or --gpu, "
            "--cpu and --ram"
        )
    if given and (given.origin is None or not any(seen)):
        return given, []
    stated, figures = given.origin if given else (MachineDescription(), {})
    merger = _Merger(given, stated, seen, was_run)
    has_other_cards = merger.take_cards()
    merger.take_cpu()
    merger.take_ram()
    merger.take_software("os", seen.os)
    merger.take_software("backend", merger.backend_seen(has_other_cards))
    if given and merger.stated is stated:
        return given, merger.warnings
    machine = built(merger.stated, figures, strict=False)
    for topic in merger.shown_by_command:
        machine = machine.assuming(topic, notes.ShownByCommand(topic, getattr(machine, topic)))
    return machine, merger.warnings


class _Merger:
    """Each `take_` method writes one part that was seen into the description, if it should."""

    def __init__(
        self, given: Machine | None, stated: MachineDescription, seen: Seen, was_run: bool
    ):
        self.given, self.stated, self.seen, self.was_run = given, stated, seen, was_run
        self.own_gpus = given.gpus if given else ()
        self.has_chip = any(gpu.integrated for gpu in self.own_gpus)
        self.found = [(card, find_gpu(card.name, card.vram_gib, seen.cpu)) for card in seen.cards]
        self.shown_by_command: list[notes.Software] = []
        self.warnings: list[Note] = []

    def change(self, **parts: Any) -> None:
        self.stated = self.stated.changed(**parts)

    def file_wins(self, part: notes.Part, in_file: str | float, given: str | float) -> bool:
        self.warnings.append(notes.FileDisagrees(part, in_file, given, self.was_run))
        return self.was_run

    def take_cards(self) -> bool:
        """Say whether the file's GPUs replace the described ones."""
        used = self.found
        if not self.has_chip:  # A driver also lists the CPU's small GPU, which stays idle.
            used = [(card, found) for card, found in used if found and found.is_card] or used
        are_certain = all(found and not found.doubt for _, found in used)
        if not used or (self.own_gpus and not are_certain):
            return False
        names = [found.row["name"] if found else card.name for card, found in used]
        own = [gpu.name for gpu in self.own_gpus]
        if names == own:
            self._take_free_memory([card for card, _ in used])
        if catalogue.families(names) == catalogue.families(own):
            return False
        self.change(gpu=[_described(card, found) for card, found in used], unified=None)
        if own:
            self.file_wins("gpu", " + ".join(tallied(names)), " + ".join(tallied(own)))
        is_unified = any(found and found.table == "unified" for _, found in used)
        if is_unified and own and not self.has_chip:  # It is another computer altogether.
            self.change(cpu=CpuDescription(), ram=RamDescription())
            self.warnings.append(notes.OwnHostUsed())
        return True

    def _take_free_memory(self, seen: list[SeenCard]) -> None:
        cards = [card for card in self.stated.gpu for _ in range(card.count)]
        if len(cards) == len(seen) and any(one.free_mib for one in seen):
            pairs = zip(cards, seen, strict=True)
            self.change(
                gpu=[
                    card.changed(count=1, free_mib=one.free_mib or card.free_mib)
                    for card, one in pairs
                ]
            )

    def take_cpu(self) -> None:
        stated, listed = self.stated.cpu, catalogue.cpu_named(self.seen.cpu)
        if self.given and listed and stated.name and not stated.like:
            own = self.given.cpu.name
            is_taken = listed.name != own and self.file_wins("cpu", listed.name, own)
        else:
            is_taken = not (stated.name or stated.like or stated.cores or self.stated.unified)
        if self.seen.cpu and is_taken:
            self.change(cpu=CpuDescription(name=self.seen.cpu, sockets=stated.sockets))

    def take_ram(self) -> None:
        seen = self.seen.ram_gib
        own = self.given.ram.size_gib if self.given and self.stated.ram.size_gib else None
        if not seen or (own and (self.has_chip or _VISIBLE_RAM < seen / own < 1.02)):
            return
        if not own or self.file_wins("ram", seen, own):
            self.change(ram=self.stated.ram.changed(size_gib=seen))

    def backend_seen(self, has_other_cards: bool) -> str | None:
        """Give the file's backend, unless it cannot be that of the GPUs that are used."""
        backend = self.seen.backend
        if has_other_cards:
            are_amd = all(found and found.row["vendor"] == "AMD" for _, found in self.found)
            # Older ROCm builds call themselves CUDA.
            return "rocm" if backend == "cuda" and are_amd else backend
        vendor = BACKEND_VENDOR.get(backend or "")
        suits = any(backend == "vulkan" or gpu.vendor == vendor for gpu in self.own_gpus)
        return backend if suits else None

    def take_software(self, topic: notes.Software, seen: str | None) -> None:
        stated = getattr(self.stated, topic)
        if not seen or seen in ("cpu", stated) or {seen, stated} == {"linux", "wsl"}:
            return
        if stated and not self.file_wins(topic, seen, stated):
            return
        if self.was_run:
            self.change(**{topic: seen})
        elif seen != getattr(self.given, topic, None):
            self.change(**{topic: seen})
            self.shown_by_command.append(topic)


def _described(card: SeenCard, found: Found | None) -> GpuDescription:
    if found and not found.is_card:  # What it calls its memory is a share of the RAM.
        return GpuDescription(name=card.name)
    return GpuDescription(name=card.name, vram_gib=card.vram_gib, free_mib=card.free_mib)
