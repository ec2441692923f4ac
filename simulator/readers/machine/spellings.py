"""Names of parts as people, shops, drivers, `lscpu`, `lspci` and logs spell them."""

import re

from simulator.domain.store import cached

LONGEST_NAME = 300
_GPU_NOISE = re.compile(
    r"\((?:r|tm)\)|\((?:radv|rev|dg\d|bmg|acm|lnl|mtl|arl|gfx|uuid|nvk|amd )[^)]*\)|,? *\bgfx\w+.*"
    r"|\b(corporation|generation|design|lite hash rate|lhr|founders|fe|oc|series|rev\. \w)\b"
    r"|\b(used|modded|mod|egpu|desktop|(?:video |graphics )?cards?|gpus|(?:of )?vram|each)\b"
    r"|\b(le|limited)\b|"
    r"\bno[nt][ -](ti|super|xtx?|lhr)\b|^(an?|my) (?=\D*\d0[5-9]0)"
)
# Only listed words are dropped: another may name a laptop, whose GPU is not the desktop's.
_BOARDS = re.compile(
    r"\b(asus(?! ascent)|msi|gigabyte|zotac|evga|pny|palit|sapphire|powercolor|xfx|asrock|gainward"
    r"|galax|kfa2|inno3d|colorful|sparkle|rog(?: strix)?|strix(?![ -]+(?:halo|point))|tuf|proart"
    r"|astral|suprim|ventus|trio|aorus|eagle|windforce|ftw3?|xc3?|kingpin|trinity|amp|xlr8|verto"
    r"|gamerock|jetstream|gamingpro|ichill|igame|nitro|pulse|red (?:devil|dragon)|hellhound|reaper"
    r"|speedster|(?:merc|swft|qick) ?\d{0,3}|taichi|steel legend|challenger|phantom|gaming)\b\+?"
)
_BOARD_TRIMS = re.compile(  # Without a board's name, these words could mean another card.
    r"\b([xz]|[23]x|ultra|dual|twin|edge|turbo|prime|master|xtreme|extreme|elite|aero|vision|slim"
    r"|liquid|white|black|plus|evo|mini|solid|holo|airo|shadow|inspire|fighter|pure|mercury|swift"
    r"|blower|hybrid|(?<!d )v2|a?rgb|ice)\b"
)
_NOTE = re.compile(r"\(([^()]*)\)|\[([^\[\]]*)\]|, (.*)")
_TELLS_CARDS_APART = re.compile(
    r"\b(\d+ ?g(?:i?b)?\b(?!/s)|laptop|mobile|notebook|max-q|ti|super|xtx?|gre|sxm\d?|nvl|ada"
    r"|blackwell|server|[eq]s)\b"
)
_CPU_NOISE = re.compile(
    r"^model name\s*:|\((?:r|tm)\)|@.*|\b(w/|with )\s*(radeon|\d{3}m\b).*|\d+th gen\b"
    r"|\b(\d+|dual|quad|six|eight|twelve|sixteen)[- ](cores?|threads?)\b|\b\d+c[ /]*\d+t\b"
    r"|\b(naples|rome|milan|genoa|turin|zen ?\d|cpus|processors|[\d.]+ ?ghz)\b"
)
_CPU_SHORTHANDS = {
    r"\b(?:ryzen )?r([3579])(?=[ -]|\d{4}[a-z])": r"ryzen \1 ",
    r"\b(?:core )?u([3579])(?=[ -]|\d{3})": r"core ultra \1 ",
    r"\btr(?=[ -]|\d|pro)": "threadripper ",
    r"\bryzen ?([3579]) ai\b": r"ryzen ai \1",
    r"\b(?:ai )?max(?: ?\+| plus)? ?395\+?|\bai\+? 395\+?": "ai max+ 395",
    r"\b(3\d\d) ?hx\b": r"hx \1",
    r"\b(i[3579]|e[57])(?=\d{4})": r"\1-",
}
_COMPUTERS = re.compile(
    r"\b(macbook( ?(pro|air))?|mac ?(mini|studio|pro)|i?mac|mb[pa]|studio|framework( desktop)?"
    r"|(gmktec )?evo-x2|mini[ -]pc|20[12]\d|chip|unified|memory|ram|of|and)\b"
    r"|\b1[3-6][ -]?(inch|in\b|[\"\u201d])|\b\d+ ?(tb( ssd)?|gb ssd)\b"
    r"|(?<=gb )lpddr\dx?(?![\w -]*\d)"
)
_SEVERAL = re.compile(r"^(?:[2-9] ?[x*\u00d7] ?|(?:two|dual) )")
# These give only the GPU's share of a machine's memory. The second is how Windows names a chip.
GPU_SHARE = re.compile(r"(?P<gib>\d+) ?gi?b (of |as )?vram|(gpu|graphics) \(\d+gb\)", re.IGNORECASE)
_SIZE = re.compile(r"(?<![a-z\d.])(\d+) ?g(?:i?b|igs?)?\b(?!/s)")


@cached
def tidy_gpu(name: str) -> str:
    """Use lower case, and put 'laptop' and the memory size last, where the catalogue has them."""
    text, is_board = _BOARDS.subn(" ", name[:LONGEST_NAME].lower())
    if is_board:
        text = _BOARD_TRIMS.sub(" ", text)
    text = re.sub(r"\b((?:rtx ?)?[24]0[678]0 ?(?:ti ?)?)s\b", r"\1 super", text)
    text = re.sub(r"\brtx ?(\d{4}) pro\b", r"rtx pro \1", text)
    if not re.search("3060.*gddr6x", text):  # Only this card is named for its kind of memory.
        text = re.sub(r"\bgddr\dx?\b", " ", text)
    text, is_laptop = re.subn(r"(laptop|mobile|notebook)\b", " ", _GPU_NOISE.sub(" ", text))
    words = _SIZE.sub(" ", text).split()
    if is_laptop:
        words.append("laptop")
    if size := _SIZE.search(text):
        words.append(f"{size[1]}gb")
    return " ".join(words)


@cached
def tidy_cpu(name: str) -> str:
    text = _CPU_NOISE.sub(" ", name[:LONGEST_NAME].lower())
    for shorthand, spelled_out in _CPU_SHORTHANDS.items():
        text = re.sub(shorthand, spelled_out, text)
    return " ".join(text.split())


def tidy_chip(name: str) -> str:
    """Apple's chips go by their GPU cores; the others may be named as a CPU or as a GPU."""
    text = _COMPUTERS.sub(" ", name[:LONGEST_NAME].lower())
    if not re.search("jetson|orin", text):  # Only these are named for their memory.
        text = _SIZE.sub(" ", text)
    text = _SEVERAL.sub("", text.strip())
    if not re.search(r"\w", text) and re.search(r"(?i)framework desktop|evo-x2", name):
        is_smallest = "framework" in name.lower() and memory_in(name) == 32
        return "ryzen ai max 385" if is_smallest else "strix halo"
    if re.search(r"\bm\d", text):
        text = re.sub(r"\b\d+[- ]?(c|cores?)? cpu\b|\b\d+c?/(?=\d)|[(),/]", " ", text).strip()
        text = re.sub(r"\b(\d{1,2})([- ]?(gpu )?cores?( gpu)?| gpu|$)", r"\1c", text)
    return tidy_gpu(tidy_cpu(text))


def names_several(name: str) -> bool:
    return bool(_SEVERAL.match(name.strip().lower()))


def without_notes(name: str) -> str:
    """Drop what stands in brackets or after a comma, except words that tell cards apart."""
    text = re.sub(r"\((?:r|tm)\)|\bno[nt][ -]\w+", " ", name[:LONGEST_NAME].lower())
    text = re.sub(r"(\d{4,6}) ?mi?b\b", lambda size: f"{round(int(size[1]) / 1024)}gb", text)
    return _NOTE.sub(lambda note: f" {' '.join(_TELLS_CARDS_APART.findall(note[0]))} ", text)


def noted_words(name: str) -> list[str]:
    notes = " ".join(note[0] for note in _NOTE.finditer(name[:LONGEST_NAME]))
    return re.findall(r"\w+", notes)


def memory_in(name: str) -> float | None:
    """Find the GiB in the name of a computer, which may also give the size of its drive."""
    text = GPU_SHARE.sub(" ", name[:LONGEST_NAME].lower())
    size = _SIZE.search(_COMPUTERS.sub(" ", text))
    return float(size[1]) if size else None


def size_in(name: str) -> tuple[str, float | None]:
    """Split a GPU's name into the rest and its memory size in GiB."""
    text = tidy_gpu(name)
    size = _SIZE.search(text)
    return _SIZE.sub("", text).strip(), float(size[1]) if size else None


def named_gpus(name: str) -> list[str]:
    """List the cards that a name may mean. `lspci` names a family: '[RX 7900 XT/7900 XTX]'."""
    bracketed = re.findall(r"\[([^\[\]]+)\]", name[:LONGEST_NAME])
    listed = [text for text in bracketed if not re.fullmatch(r"AMD/ATI|[\da-f:]{4,9}", text)]
    first, *others = re.split(r"\s*(?<!\bw)/\s*", listed[-1] if listed else name[:LONGEST_NAME])
    return [first, *(_spelled_out(other, first) for other in others)]


def _spelled_out(member: str, first: str) -> str:
    """Later members of a family leave out the series, or the number too, of the first one."""
    model = re.match(r"(?P<series>.*?)\b\w?\d{3,4}", first)
    if not model or re.match(r"Radeon|GeForce", member):
        return member
    if re.match(r"\w?\d{3}", member):
        return model["series"] + member
    return f"{model[0]} {member}"
