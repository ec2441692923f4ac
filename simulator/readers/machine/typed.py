"""What people type around a part's name: how many there are, its link, and the RAM's figures."""

import re
from typing import Any

from simulator.domain import quantities
from simulator.domain.machine import PCIE_LANE_GBS, Pcie
from simulator.errors import InputError
from simulator.readers.machine.spellings import LONGEST_NAME

_NAMED_LINKS = {"oculink|thunderbolt5|tb5": Pcie(4, 4), "thunderbolt[34]?|tb[34]|usb4": Pcie(3, 4)}
_LINK_IN_NAME = re.compile(
    r"(?:\b(?:on|via|over|at|in) |@ ?)?\b(?P<link>(?:pci-?e ?(?:gen ?)?|gen ?|(?=\d\.0))"
    r"\d(?:\.0)? ?x\d{1,2}|oculink|thunderbolt ?[345]?|tb[345]|usb ?4)\b",
    re.IGNORECASE,
)
_NVLINK = re.compile(
    r"(?:[,+&] ?|\b(?:with|w/|via|over|and|in) ?(?:an? )?)?(?P<lacks>\b(?:no|without) )?"
    r"\bnv-?link(?:ed)?\b(?![ -]c2c)(?: bridges?)?",
    re.IGNORECASE,
)
_PART_OF_A_LINK = re.compile(r"(?:pci-?e|[(,@]|\b(?:at|on|in)) ?x[48]\b|\begpu\b", re.IGNORECASE)
_COUNT_WORDS = {
    "single": 1, "one": 1, "dual": 2, "two": 2, "twin": 2, "pair of": 2, "triple": 3, "three": 3,
    "quad": 4, "four": 4, "five": 5, "six": 6, "hexa": 6, "seven": 7, "eight": 8, "octa": 8,
    "octo": 8, "twelve": 12,
}  # fmt: skip
_WORD = "|".join(_COUNT_WORDS)
_TIMES = r"[x*\u00d7]"
_UNITS = r"(?:sockets?|cpus?|gpus?|cards?|way)\b"
_COUNTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"^\(?(\d{{1,2}}) ?{_TIMES}(?!eon)\)? ?",
        rf"^(?:a )?({_WORD}|\d)(?![ -]cores?\b| gi?b\b)(?:[ -]{_UNITS})?[ -]",
        r"^(\d)[sp] ",
        rf"(?:[ ,(]+x|[ (]*[*\u00d7]) ?([1-8])\)?(?=$|,| \()|(?<=[ (])([1-8]){_TIMES}\)?$",
        rf"(?<=[ (])({_WORD}|\d)[ -]{_UNITS}",
        rf"(?:(?<=\()|(?<=, ))(?:({_WORD}|\d)(?: of them)?|x(\d)|(\d)[xsp])(?=[,)])",
    )
]
_CARDS_JOINED = re.compile(r"(?<=[\dit])x([1-8])$", re.IGNORECASE)  # On a CPU, the X is its own.
_FANS = re.compile(  # These boards are named for their fans, as in 'Ventus 3X'.
    r"\b(ventus|shadow|inspire|windforce|twin|ichill|inno3d\b.*?) (?:[23]x|x[234])\b", re.IGNORECASE
)
_PLURAL = re.compile(r"(?<!\b[lL]40)(?<=[\diItTxX])['\u2019]?s\b")
_BETWEEN_CARDS = re.compile(
    r"(?:(?<!max)(?<!max )(?<!nitro)\+|&|\b(?:and|plus)\b"
    r"|,(?! gfx| ?\d+ ?m)(?= ?(?:\d ?x ?)?[a-z ]{0,12}(?:\d{4}|[pv]\d0|mi\d)))"
    r"(?![^()]*\))(?=.*\d\d)",
    re.IGNORECASE,
)
_DRIVE_COUNT = re.compile(rf"(?:(\d+) ?{_TIMES} ?|({_WORD}|\d) )(.+)", re.IGNORECASE)
_DRIVE_NOISE = re.compile(
    r"(?<![\d.])[\d.]+ ?[gt]b\b(?!/s)|\b(?:in )?(?:raid[ -]?0|striped)\b|\bdrives?\b", re.IGNORECASE
)
_RAM_NOISE = (
    r"cl? ?\d\d(?:-\d\d)*|(?:non-)?ecc|(?:l?r|c?u|so-?)?dimms?|reg(?:istered)?|ram|memory|system"
    r"|unified|total|xmp|expo|kit|at|of|in|with|\drx\d|sticks?|modules?|rgb|corsair|vengeance"
    r"|dominator|g\.? ?skill|trident|z5?|neo|ripjaws|flare|[sx]5|kingston|fury|beast|renegade"
    r"|crucial|pro|lpx|ballistix|samsung|(?:sk )?hynix|micron|team ?group|t-force|patriot|viper"
)
_RAM_PARTS = re.compile(
    rf"""(?P<modules>\d+)\s*{_TIMES}\s*(?P<each>\d{{1,3}})(?:\s*g(?:i?b)?)?\b
    | (?P<size>\d+(?:[.,]\d+)?\s*[gt](?:i?b)?)(?:\s*{_TIMES}\s*(?P<times>\d\d?)(?!\s*g))?\b
    | (?P<type>(?:lp)?ddr\s?\d x? | mrdimm)
    | pc(?P<generation>[345])-?(?P<rating>\d{{4,5}})[a-z]{{0,2}}\b
    | (?P<channels>\d+|{_WORD.replace(" ", "[ ]")})[\s-]*(?:channels?|ch)\b
    | (?P<sticks>\d+|two|four|eight)\s*(?:sticks|dimms|modules)\b
    | (?P<mts>\d{{3,5}})\s*(?:mhz|mt/s|mts?|cl?\d\d)?\b
    | \b(?:{_RAM_NOISE.replace(" ", "[ ]")})\b | [\s,@()/-]""",
    re.VERBOSE,
)
_MOST_MTS = 10_000  # A rating such as PC4-25600 is in MB/s, but PC4-2666V is in MT/s.


def parse_link(text: str) -> Pcie:
    plain = re.sub(r"pci-?e|gen|[\s_-]", "", text.lower())
    match = re.match(r"(\d)(?:[.,]0)?x(\d{1,2})(?!\d)", plain)
    if match and int(match[1]) in PCIE_LANE_GBS and 1 <= int(match[2]) <= 32:
        return Pcie(int(match[1]), int(match[2]))
    for pattern, link in _NAMED_LINKS.items():
        if re.fullmatch(pattern, plain):
            return link
    raise InputError(f"{text!r} is not a link; write it like 4.0x16, oculink or thunderbolt")


def parse_cards(text: str) -> list[dict[str, Any]]:
    """Read 'two 3090s', '3090 x2 + P40' or 'RTX 3060 (PCIe 3.0 x4)'."""
    cards = []
    # A '+' or an 'and' before NVLink starts no further card.
    text = _NVLINK.sub(r" \g<lacks>nvlink", text[:LONGEST_NAME])
    for part in _BETWEEN_CARDS.split(text):
        nvlink = _NVLINK.search(part)
        part = re.sub(r"\( +\)", "", _NVLINK.sub("", part))
        link = _LINK_IN_NAME.search(part)
        if not link and _PART_OF_A_LINK.search(part):
            raise InputError(
                f"{part.strip()!r} does not give the whole link; write it like "
                "'3090 (PCIe 4.0 x8)' or '3090 (oculink)', and several cards like '4x 3090'"
            )
        name = _FANS.sub(r"\1", _LINK_IN_NAME.sub("", part)).replace("()", "").strip(" ,")
        name, count = _counted(_CARDS_JOINED.sub(r" x\1", name))
        cards.append({"name": name, "count": 1 if count is None else count})
        if link:
            cards[-1]["pcie"] = link["link"]
        if nvlink:
            cards[-1]["nvlink"] = not nvlink["lacks"]
    return cards


def parse_drives(text: str) -> tuple[str, int | None]:
    """Read '4x Samsung 990 Pro 2TB'. The count comes first, since an 'x4' at the end is a link."""
    name = _DRIVE_NOISE.sub(" ", text[:LONGEST_NAME]).replace("( )", "").strip(" ,") or text
    if match := _DRIVE_COUNT.fullmatch(name):
        return re.sub(r"(?i)(?<=nvme)s\b|(?<=ssd)s\b", "", match[3]), _number(match[1] or match[2])
    return name, None


def parse_cpu(text: str) -> dict[str, Any]:
    """Read 'dual E5-2680 v4' or 'EPYC 7532 (2 sockets)'."""
    # After a card's name, 'Dual' is that of its board, but a CPU has none.
    name, count = _counted(re.sub(r"(?i) dual$", " x2", text[:LONGEST_NAME].strip()))
    return {"name": name, "sockets": count}


def _counted(text: str) -> tuple[str, int | None]:
    for pattern in _COUNTS:
        if match := pattern.search(text):
            count = _number(match[match.lastindex or 1])
            name = f"{text[: match.start()]} {text[match.end() :]}".replace("( )", "").strip(" ,(")
            return _PLURAL.sub("", name) if count > 1 else name, count
    return text, None


def _number(text: str) -> int:
    return _COUNT_WORDS.get(text.lower()) or int(text)


def parse_ram(text: str) -> dict[str, Any]:
    """Read '2x32GB DDR5-6000', '64gb ddr4 3200mhz' or '512GB DDR5-4800 8ch'."""
    plain, found = text.strip().lower(), dict[str, Any]()
    if plain.isdecimal() and int(plain) < 1600:
        return {"size_gib": int(plain)}
    plain = re.sub(r"(?<![a-z])gigs?\b", "gb", plain)
    plain = re.sub(
        r"\b(\d+|two|four|eight) (?:sticks|dimms|modules) of ", lambda m: f"{_number(m[1])}x", plain
    )
    if (unread := _RAM_PARTS.sub(" ", plain).split()) or not plain:
        cause = f" (what is {unread[0]!r}?)" if unread else ""
        raise InputError(f"cannot read the RAM {text!r}{cause}; write it like '2x32GB DDR5-6000'")
    for match in _RAM_PARTS.finditer(plain):
        for key, value in _ram_figures(match).items():
            if found.setdefault(key, value) != value:
                raise InputError(f"the RAM {text!r} gives two values for its {key}")
    return found


def _ram_figures(match: re.Match[str]) -> dict[str, Any]:
    if modules := match["modules"] or match["times"]:
        each = quantities.size(match["each"] or match["size"], "g")
        return {"size_gib": each * int(modules), "modules": int(modules)}
    if match["size"]:
        return {"size_gib": quantities.size(match["size"], "g")}
    if match["rating"]:
        rating = int(match["rating"])
        is_mts = rating < _MOST_MTS and match["generation"] != "3"
        return {"type": f"ddr{match['generation']}", "mts": rating if is_mts else _mts_of(rating)}
    if match["type"]:
        return {"type": match["type"].replace(" ", "")}
    keys = {"channels": "channels", "sticks": "modules", "mts": "mts"}
    return {key: _number(match[group]) for group, key in keys.items() if match[group]}


def _mts_of(megabytes_a_second: int) -> int:
    """A module moves 8 bytes at a time. Its rating is rounded, and speeds go in thirds of 100."""
    return round(megabytes_a_second / 8 * 3 / 100) * 100 // 3
