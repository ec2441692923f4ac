"""The nearest listed relative of a part that the catalogue lacks."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from simulator.readers.machine import catalogue
from simulator.readers.machine.spellings import tidy_cpu, tidy_gpu

_MOST_GENERATIONS_APART = 3
_LEAST_WORKSTATION_CORE = 800  # the i7-5820K and its like have four channels


class _Lineage(NamedTuple):
    family: str
    generation: float
    rank: float  # within a generation; one step of the maker's ladder is about 1


def nearest_cpu(name: str) -> catalogue.Row | None:
    cpus = catalogue.index("cpus").entries
    return cpus.get(_nearest(name, cpus, _cpu_lineage))


def nearest_integrated(name: str) -> str:
    names = [*catalogue.index("integrated").spellings, *catalogue.index("unified").spellings]
    return _nearest(name, names, _chip_lineage)


def stand_in(name: str) -> catalogue.Row | None:
    """This table covers code names, and cards of which no figures were at hand."""
    rows = catalogue.rows("stand_ins")
    return next((row for row in rows if re.search(row["pattern"], name[:300], re.IGNORECASE)), None)


def _nearest(name: str, listed: Iterable[str], lineage_of: Callable[[str], _Lineage | None]) -> str:
    """Give the listed name that is nearest within the same family, or an empty one."""
    own = lineage_of(name)
    if own is None:
        return ""
    distances = {}
    for candidate in listed:
        other = lineage_of(candidate)
        if other and other.family == own.family:
            apart = abs(other.generation - own.generation)
            if apart <= _MOST_GENERATIONS_APART:
                distances[candidate] = 1.5 * apart + abs(other.rank - own.rank)
    return min(distances, key=distances.__getitem__, default="")


def _cpu_lineage(name: str) -> _Lineage | None:
    text = tidy_cpu(name).replace(" cpu", "")
    if match := re.search(r"\bi([3579])[- ]?(\d{4,5})([a-z]*)\d?\b", text):
        tier, number, suffix = int(match[1]), int(match[2]), match[3]
        generation = number // (100 if number < 2000 else 1000)
        is_wide = generation < 8 and number % 1000 >= _LEAST_WORKSTATION_CORE and suffix == "k"
        kind = "wide" if is_wide or suffix in ("x", "xe") else _form(suffix)
        unlocked = 0.25 if "k" in suffix else 0
        return _Lineage(f"core {kind}", generation, tier / 2 + number % 1000 / 200 + unlocked)
    if match := re.search(r"\bultra x?([3579]) (\d)(\d\d)([a-z]*)", text):
        kind = "v" if match[4] == "v" else _form(match[4])
        return _Lineage(f"ultra {kind}", int(match[2]), int(match[3]) / 20)
    if match := re.search(r"threadripper (?:pro )?(\d)9(\d\d)(w?)x", text):
        return _Lineage(f"threadripper {match[3]}", int(match[1]) / 2, int(match[2]) / 10)
    if match := re.search(r"ryzen ai max\+? (?:pro )?(\d)(\d\d)", text):
        return _Lineage("ryzen max", int(match[1]), int(match[2]) / 5)
    if match := re.search(r"ryzen (?:ai )?([3579]) (?:hx |h |pro )*(\d)(\d\d)\b", text):
        return _Lineage("ryzen ai", int(match[2]), int(match[1]) / 2 + int(match[3]) / 20)
    if match := re.search(r"ryzen (?:[3579] )?(?:pro )?(\d)(\d{3})([a-z]*)", text):
        generation, suffix = int(match[1]), match[3]
        kind = "g" if suffix.startswith("g") else _form(suffix)
        kind = "mobile" if kind == "hx" and generation < 7 else kind  # one die until Zen 4
        return _Lineage(f"ryzen {kind}", generation, int(match[2]) / 100)
    if match := re.search(r"epyc ([79])([\da-z])(\w)(\d)", text):
        tenths = int(match[3]) if match[3].isdecimal() else 5
        size = int(match[2]) + tenths / 10 if match[2].isdecimal() else 7
        return _Lineage(f"epyc {match[1]}", 2 * int(match[4]), size)
    if match := re.search(r"\be([57])[- ]?\d\d(\d\d)[a-z]?(?: ?v(\d))?", text):
        return _Lineage("xeon e", int(match[3] or 1), int(match[2]) / 10 + int(match[1]))
    if match := re.search(r"xeon w(\d?)-(\d)(\d)(\d\d)", text):
        family = f"xeon w{match[2]}" if match[1] else "xeon w"
        return _Lineage(family, int(match[3]), int(match[4]) / 10)
    if match := re.search(r"xeon 6(\d)(\d\d)[pe]\b", text):
        return _Lineage("xeon 6", int(match[1]) / 2, int(match[2]) / 10)
    if match := re.search(r"xeon (?:bronze |silver |gold |platinum )?([3-9])([1-5])(\d\d)", text):
        return _Lineage("xeon", 2 * int(match[2]), int(match[1]) / 2 + int(match[3]) / 20)
    return None


def _form(suffix: str) -> str:
    if "hx" in suffix:
        return "hx"
    return "mobile" if suffix.startswith(tuple("hupgyv")) else "desktop"


def _chip_lineage(name: str) -> _Lineage | None:
    text = tidy_gpu(name)
    if match := re.search(r"radeon ([6-9])(\d)0m\b", text):
        return _Lineage("radeon", int(match[1]), int(match[2]))
    if match := re.search(r"\bvega (\d|1[01])\b", text):
        return _Lineage("vega", 0, int(match[1]))
    if match := re.search(r"\barc (?:pro )?(?:1(\d)0([tv])|b3([79])0)\b", text):
        return _Lineage("arc", match[2] == "v", int(match[1] or match[3]))
    if match := re.search(r"\bu?hd (?:graphics )?p?([5-7])(\d\d)\b", text):
        return _Lineage("uhd", int(match[1]), int(match[2]) / 10)
    return None
