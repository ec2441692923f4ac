"""List whole machines: a host with up to four cards, a unified-memory box, or two linked."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.machine import times
from simulator.readers.machine import catalogue
from simulator.readers.machine.cluster import read_network
from simulator.readers.machine.figures import with_gpus
from simulator.readers.machine.load import machine as make_machine
from simulator.studies.buying.caveats import has_graphics, watts_of, would_work
from simulator.studies.buying.notes import Bar
from simulator.studies.buying.pricing import PriceBook
from simulator.studies.buying.purchases import Cards, Purchase, counts_of

_USUAL_CARDS = ("RTX 5060 Ti 16GB", "RTX 3090")  # for a host that has no price
_LINKS = {"Ryzen AI Max": "USB4", "DGX Spark": "10GbE", "Ultra": "USB4"}  # ports that they have
_RECENT = 2025  # of a box that is worth asking the price of


def whole_builds(
    book: PriceBook, cards: Cards, os: str | None, everything: bool = False
) -> Iterator[Purchase]:
    for host in catalogue.rows("hosts"):
        for ram in host["ram"].split("|"):
            yield from _with_cards(host, ram, book, cards, os)
    for row in catalogue.rows("unified"):
        bar = Bar.OTHER_SYSTEM if row["vendor"] == "Apple" and os not in (None, "macos") else None
        yield from (box._replace(bar=bar) for box in _boxes(row, book, os, everything))


def _with_cards(
    host: catalogue.Row, ram: str, book: PriceBook, cards: Cards, os: str | None
) -> Iterator[Purchase]:
    bare = make_machine(cpu=host["cpu"], ram=ram, os=None if os == "macos" else os)
    parts = (host["name"],) if host["includes_ram"] else (host["name"], ram)
    is_priced = not book.cost(parts, bare).missing
    if has_graphics(bare.cpu):
        yield Purchase("build", f"{host['name']}, {ram}, no GPU", parts, bare)
    tried = cards.shortlist
    if not is_priced or not tried:
        tried = [catalogue.gpu_of(catalogue.index("gpus").find(name)) for name in _USUAL_CARDS]
    for card in tried:
        for count in counts_of(card, int(host["slots"]) if is_priced else 1):
            bought = (card,) * count
            built = with_gpus(bare, bought)
            if would_work(built, bought) and watts_of(built) <= float(host["most_watts"]):
                name = f"{host['name']}, {ram}, {times(count, card.name)}"
                yield Purchase("build", name, (*parts, *[card.name] * count), built, None, bought)


def _boxes(
    row: catalogue.Row, book: PriceBook, os: str | None, everything: bool
) -> Iterator[Purchase]:
    sizes = row["memory_options_gib"].split("|")
    launch = {sizes[-1]: row["max_memory_usd"], sizes[0]: row["launch_usd"]}
    own_sizes = []
    for item in book.own:  # The user may have priced a size that the catalogue lacks.
        size = item.removeprefix(f"{row['name']} ").removesuffix("GB")
        if size.isdecimal():
            own_sizes.append(size)
    for size in dict.fromkeys([*sizes, *own_sizes]):
        name = f"{row['name']} {size}GB"
        is_worth_asking = size == sizes[-1] and int(row["launch_year"] or 0) >= _RECENT
        if not (everything or is_worth_asking or book.quote(name)):
            continue
        system = os if row["vendor"] in ("AMD", "Intel") and os != "macos" else None
        box = make_machine(unified=row["name"], ram=float(size), os=system)
        yield Purchase("build", name, (name,), box, float(launch.get(size) or 0) or None)
        link = next((link for word, link in _LINKS.items() if word in name), None)
        if link and book.quote(name):
            pair = replace(box, remotes=(box,), network=read_network(link))
            yield Purchase("linked boxes", f"2x {name} over {link}", (name, name), pair)
