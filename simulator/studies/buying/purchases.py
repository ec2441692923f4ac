"""List the changes that a machine's platform allows: cards, RAM, and both together."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from simulator.domain.machine import Gpu, Machine, times
from simulator.domain.notes import Note
from simulator.readers.machine import catalogue
from simulator.readers.machine.figures import with_figures, with_gpus
from simulator.readers.machine.host import four_module_mts
from simulator.studies.buying.caveats import is_unusual, would_work
from simulator.studies.buying.notes import Bar, Caveat, Drawback, Family
from simulator.studies.buying.pricing import Cost, PriceBook

_NOT_A_CARD = re.compile(r"SXM|MI2[5-9]\d|MI3\d\d|H200(?! NVL)|\bB200|GH200")
_SIZES_GIB = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536)
_LARGEST_MODULE_GIB = {"DDR3": 8, "DDR4": 32, "DDR5": 64}  # unbuffered
_LARGEST_SERVER_MODULE_GIB = 128
_LANES_PER_CARD, _MOST_CARDS = 8, 4
_LEAST_GIB, _RECENT = 12, 2022  # of a card that is worth several of, or worth asking the price of
_BOXES = {"Apple": Family.MAC, "Ryzen AI Max": Family.STRIX_HALO, "DGX Spark": Family.SPARK}


class Purchase(NamedTuple):
    kind: str
    name: str
    parts: tuple[str, ...]  # the items of the price sheet that it takes
    machine: Machine
    launch_usd: float | None = None
    cards: tuple[Gpu, ...] = ()  # those that are bought
    caveats: tuple[Note, ...] = ()
    is_addition: bool = False  # It replaces no part.
    cost: Cost = Cost()
    bar: Bar | None = None  # to being picked; it is only shown in the contest

    @property
    def family(self) -> Family:
        """In the contest, the best of each family is shown."""
        first = self.machine.gpus[0] if self.machine.gpus else None
        if not self.is_new_host:
            return Family.KEEP if self.kind == "current" else Family.ADD
        if self.kind == "candidate":
            return Family.CANDIDATE
        if first is None:
            return Family.NO_GPU
        if first.integrated:
            named = (family for word, family in _BOXES.items() if word in first.name)
            return next(named, Family.OTHER_UNIFIED)
        return Family.DESKTOP if self.machine.cpu.kind == "desktop" else Family.SERVER

    @property
    def is_new_host(self) -> bool:
        return self.kind in ("build", "linked boxes", "candidate")

    @property
    def is_unusual(self) -> bool:
        return any(map(is_unusual, self.cards))

    @property
    def is_always_listed(self) -> bool:
        """What the user priced or described is always listed, but not every combination of it."""
        is_simple = len(self.cards) < 2 and self.kind != "bundle"
        return self.kind == "candidate" or (self.cost.is_users and is_simple)


class Cards(NamedTuple):
    single: list[Gpu]  # tried alone
    shortlist: list[Gpu]  # also tried in numbers, in bundles and in builds

    @classmethod
    def for_sale(cls, book: PriceBook, everything: bool = False) -> "Cards":
        cards = [
            catalogue.gpu_of(row)
            for row in _card_rows(book)
            if everything or book.quote(row["name"]) or _is_worth_asking(row)
        ]
        prices = {card.name: quote.price for card in cards if (quote := book.quote(card.name))}
        priced = [card for card in cards if card.name in prices]
        shortlist = []
        for card in priced:
            cheaper = (other for other in priced if prices[other.name] < prices[card.name])
            if not any(_is_as_good(other, card) for other in cheaper):
                shortlist.append(card)
        return cls(cards, shortlist)


def _card_rows(book: PriceBook) -> list[catalogue.Row]:
    """List the catalogue's cards that go in a slot, and any other that the user priced."""
    rows = {}
    for row in catalogue.rows("gpus"):
        is_a_card = row["name"] in book.own or not _NOT_A_CARD.search(row["name"])
        if is_a_card and row["kind"] != "laptop":
            rows[row["name"]] = row
    for name in book.own:
        other = catalogue.card_named(name)
        if other and other["name"] == name:
            rows.setdefault(name, other)
    return list(rows.values())


def _is_worth_asking(row: catalogue.Row) -> bool:
    is_recent = int(row["launch_year"]) >= _RECENT and float(row["vram_gib"]) > _LEAST_GIB
    return is_recent and row["kind"] == "desktop" and not row["note"]


def _is_as_good(one: Gpu, other: Gpu) -> bool:
    if one.vendor != other.vendor or (is_unusual(one) and not is_unusual(other)):
        return False
    figures = ("vram_gib", "bandwidth_gbs", "matrix_tflops")
    return all(getattr(one, name) >= getattr(other, name) for name in figures)


def counts_of(card: Gpu, slots: int) -> range:
    most = slots if card.vram_gib >= _LEAST_GIB else min(slots, 1)
    return range(1, most + 1)


def is_laptop(machine: Machine) -> bool:
    return machine.cpu.kind == "mobile" or any(gpu.kind == "laptop" for gpu in machine.gpus)


def upgrades_of(machine: Machine, cards: Cards) -> Iterator[Purchase]:
    """A unified-memory machine has no part to change, and a laptop only its RAM."""
    if machine.has_integrated_gpu:
        return
    changes = []
    if not is_laptop(machine):
        changes = [p for p in _card_upgrades(machine, cards) if would_work(p.machine, p.cards)]
    kits = [] if machine.ram.type.startswith("LP") else list(ram_upgrades(machine))
    yield from (*changes, *kits)
    shortlisted = {card.name for card in cards.shortlist}
    for change in (change for change in changes if change.parts[0] in shortlisted):
        for kit in kits:
            yield change._replace(
                kind="bundle",
                name=f"{change.name}, and {kit.name}",
                parts=change.parts + kit.parts,
                machine=with_gpus(kit.machine, change.machine.gpus),
                launch_usd=None,
                caveats=kit.caveats,
            )


def _card_upgrades(machine: Machine, cards: Cards) -> Iterator[Purchase]:
    own, cpu = machine.gpus, machine.cpu
    slots = max(cpu.pcie.lanes * cpu.sockets // _LANES_PER_CARD, 1)
    slots = min(slots, 2 if cpu.kind == "desktop" else _MOST_CARDS)

    def purchase(kind: str, name: str, gpus: Sequence[Gpu], card: Gpu, count: int) -> Purchase:
        launch = card.launch_usd and card.launch_usd * count
        changed = with_gpus(machine, tuple(gpus))
        return Purchase(kind, name, (card.name,) * count, changed, launch, (card,) * count)

    for card in cards.single:
        most = slots if card in cards.shortlist else 1
        first = replace(card, slot=own[0].slot, desktop_mib=own[0].desktop_mib) if own else card
        if not own or card.vram_gib > own[0].vram_gib or card.bandwidth_gbs > own[0].bandwidth_gbs:
            yield purchase("gpu", card.name, (first, *own[1:]), card, 1)
        for count in counts_of(card, most)[1:]:
            if not own or card.name != own[0].name:
                gpus = (first, *[card] * (count - 1))
                yield purchase("several gpus", times(count, card.name), gpus, card, count)
        can_join = own and card.vendor == own[0].vendor
        if can_join and card.vram_gib >= min(own[0].vram_gib, _LEAST_GIB):
            for count in counts_of(card, min(most, slots - len(own))):
                name = f"add {times(count, card.name)}"
                added = purchase("second gpu", name, (*own, *[card] * count), card, count)
                yield added._replace(is_addition=True)


def ram_upgrades(machine: Machine) -> Iterator[Purchase]:
    ram, cpu = machine.ram, machine.cpu
    is_server = cpu.kind in ("server", "workstation")
    own_mts, own_channels = float(ram.mts), float(ram.channels)
    channels = max(cpu.channels * cpu.sockets, own_channels)
    module = _LARGEST_SERVER_MODULE_GIB if is_server else _LARGEST_MODULE_GIB.get(ram.type, 32)
    most_gib = channels * module * (2 if cpu.kind == "desktop" else 1)
    rated = cpu.memory_mts.get(ram.type, own_mts)
    sold = [float(mts) for mts in catalogue.memory_kinds()[ram.type]["sold_mts"].split("|")]
    speeds = [mts for mts in sold if mts > own_mts and (cpu.kind == "desktop" or mts <= rated)]
    size = ram.size_gib

    def kit(kind: str, gib: float | None, mts: float, filled: float, note: str = "") -> Purchase:
        name = f"{gib:g}GB {ram.type}-{mts:g}" if gib else f"{ram.type}-{mts:g}"
        figures = {"ram_gib": gib} if gib else {}
        if (mts, filled) != (own_mts, own_channels):
            figures |= {"ram_mts": mts, "ram_channels": filled}
        return Purchase(kind, name + note, (name,), with_figures(machine, figures))

    for gib in (gib for gib in _SIZES_GIB if size and size < gib <= most_gib):
        if slower := four_module_mts(cpu, ram.type, gib, None):
            note = " (four modules, which run slower)"
            yield kit("more ram", gib, min(own_mts, slower), own_channels, note)
        else:
            yield kit("more ram", gib, own_mts, own_channels)
            yield from (kit("more ram", gib, mts, channels) for mts in speeds)
    for mts in speeds:
        yield kit("faster ram", size, mts, own_channels)
    if own_channels < channels:
        note = f" on all {channels:g} channels"
        yield kit("more channels", size and size * channels / own_channels, own_mts, channels, note)
    elif size and ram.type == "DDR4" and cpu.kind == "desktop" and (ram.modules or 2) == 2:
        same = kit("more ram", size, own_mts, own_channels)
        if 2 * size <= most_gib:
            yield same._replace(
                name=f"add {same.name}",
                machine=with_figures(machine, {"ram_gib": 2 * size}),
                caveats=(Caveat(Drawback.TWO_FREE_SLOTS),),
                is_addition=True,
            )
