"""The purchases that a platform allows, and whole builds."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from simulator.domain.machine import Gpu, Machine
from simulator.readers.machine import catalogue
from simulator.readers.machine.figures import with_figures, with_gpus
from simulator.readers.machine.load import machine as make_machine

_NOT_A_CARD = re.compile(r"SXM|MI2\d\d|MI3\d\d|H200(?! NVL)|\bB200|GH200")
_SIZES_GIB = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536)
_LARGEST_MODULE_GIB = {"DDR3": 8, "DDR4": 32, "DDR5": 64}  # unbuffered
_LARGEST_SERVER_MODULE_GIB = 128
_LANES_PER_CARD = 8
_BUILD_CARDS = (
    "RTX 3060 12GB",
    "RTX 5060 Ti 16GB",
    "RX 9070 XT",
    "RTX 3090",
    "RX 7900 XTX",
    "RTX 5090",
    "RTX PRO 6000 Blackwell",
)


class Purchase(NamedTuple):
    kind: str
    name: str
    parts: tuple[str, ...]  # the items of the price sheet that it takes
    machine: Machine
    launch_usd: float | None = None


def cards() -> list[Gpu]:
    rows = [row for row in catalogue.rows("gpus") if row["kind"] != "laptop"]
    return [catalogue.gpu_of(row) for row in rows if not _NOT_A_CARD.search(row["name"])]


def upgrades_of(machine: Machine) -> Iterator[Purchase]:
    """A unified-memory machine has no part to change, and a laptop only its RAM."""
    if any(gpu.integrated for gpu in machine.gpus):
        return
    if machine.cpu.kind != "mobile" and all(gpu.kind != "laptop" for gpu in machine.gpus):
        yield from _card_upgrades(machine)
    if not machine.ram.type.startswith("LP"):
        yield from _ram_upgrades(machine)


def _card_upgrades(machine: Machine) -> Iterator[Purchase]:
    own = machine.gpus
    has_slot = machine.cpu.pcie.lanes * machine.cpu.sockets >= _LANES_PER_CARD * (len(own) + 1)
    has_slot = has_slot and (machine.cpu.kind != "desktop" or len(own) < 2)
    for card in cards():
        is_better = (
            not own or card.vram_gib > own[0].vram_gib or card.bandwidth_gbs > own[0].bandwidth_gbs
        )
        if is_better:
            swapped = (
                replace(card, slot=own[0].slot, desktop_mib=own[0].desktop_mib) if own else card,
                *own[1:],
            )
            yield Purchase(
                "gpu", card.name, (card.name,), with_gpus(machine, swapped), card.launch_usd
            )
        if (
            own
            and has_slot
            and card.vendor == own[0].vendor
            and card.vram_gib >= min(own[0].vram_gib, 12)
        ):
            added = with_gpus(machine, (*own, card))
            yield Purchase("second gpu", f"add {card.name}", (card.name,), added, card.launch_usd)


def _ram_upgrades(machine: Machine) -> Iterator[Purchase]:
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
        needs_four = not is_server and ram.type == "DDR5" and gib > channels * module
        yield kit(
            "more ram",
            gib,
            min(own_mts, rated) if needs_four else own_mts,
            own_channels,
            " (four modules; may run slower)" * needs_four,
        )
    for mts in speeds:
        yield kit("faster ram", size, mts, own_channels)
    if own_channels < channels:
        yield kit(
            "more channels",
            size and size * channels / own_channels,
            own_mts,
            channels,
            f" on all {channels:g} channels",
        )


def whole_builds() -> Iterator[Purchase]:
    for host in catalogue.rows("hosts"):
        for ram in host["ram"].split("|"):
            for card in _BUILD_CARDS:
                built = make_machine(gpu=card, cpu=host["cpu"], ram=ram)
                yield Purchase(
                    "build", f"{host['name']}, {ram}, {card}", (host["name"], ram, card), built
                )
    for row in catalogue.rows("unified"):
        sizes = row["memory_options_gib"].split("|")
        for size in sizes:
            price = (
                row["launch_usd"]
                if size == sizes[0]
                else row["max_memory_usd"]
                if size == sizes[-1]
                else ""
            )
            name = f"{row['name']} {size}GB"
            yield Purchase(
                "build",
                name,
                (name,),
                make_machine(unified=row["name"], ram=float(size)),
                float(price) if price else None,
            )
