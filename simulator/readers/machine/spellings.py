"""Names of parts as drivers, `lscpu`, `lspci` and logs spell them."""

import re

_LONGEST_NAME = 300
_GPU_NOISE = re.compile(
    r"\((?:r|tm)\)|\((?:radv|rev|dg\d|bmg|acm|lnl|mtl|arl|gfx|uuid|nvk|amd )[^)]*\)|,? *\bgfx\w+.*"
    r"|\b(corporation|generation|design|lite hash rate|lhr|founders|oc|series|rev\. \w)\b"
    r"|\b(asus|msi|gigabyte|zotac|evga|pny|palit|sapphire|powercolor|xfx|asrock)\b(?! ascent)"
)
_CPU_NOISE = re.compile(
    r"^model name\s*:|\((?:r|tm)\)|@.*|\b(w/|with )\s*radeon.*|\d+th gen\b"
    r"|\b(\d+|dual|quad|six|eight|twelve|sixteen)[- ]cores?\b"
)
_SIZE = re.compile(r"(?<![a-z\d])(\d+) ?gi?b\b")


def tidy_gpu(name: str) -> str:
    """Use lower case, and put 'laptop' and the memory size last, where the catalogue has them."""
    text = _GPU_NOISE.sub(" ", name[:_LONGEST_NAME].lower())
    text, is_laptop = re.subn(r"(laptop|mobile|notebook)\b", " ", text)
    words = _SIZE.sub(" ", text).split()
    if is_laptop:
        words.append("laptop")
    if size := _SIZE.search(text):
        words.append(f"{size[1]}gb")
    return " ".join(words)


def tidy_cpu(name: str) -> str:
    text = _CPU_NOISE.sub(" ", name[:_LONGEST_NAME].lower())
    return " ".join(text.split())


def tidy_chip(name: str) -> str:
    """Apple's chips go by their GPU cores; the others may be named as a CPU or as a GPU."""
    text = name[:_LONGEST_NAME].lower()
    if re.search(r"\bm\d", text):
        text = re.sub(r"\(?\b(\d{1,2})([- ]?cores?( gpu)?\)?|$)", r"\1c", text)
    return tidy_gpu(tidy_cpu(text))


def size_in(name: str) -> tuple[str, float | None]:
    """Split a GPU's name into the rest and its memory size in GiB."""
    text = tidy_gpu(name)
    size = _SIZE.search(text)
    return _SIZE.sub("", text).strip(), float(size[1]) if size else None


def named_gpus(name: str) -> list[str]:
    """List the cards that a name may mean. `lspci` names a family: '[RX 7900 XT/7900 XTX]'."""
    bracketed = re.findall(r"\[([^\[\]]+)\]", name[:_LONGEST_NAME])
    listed = [text for text in bracketed if not re.fullmatch(r"AMD/ATI|[\da-f:]{4,9}", text)]
    first, *others = re.split(r"\s*(?<!\bw)/\s*", listed[-1] if listed else name[:_LONGEST_NAME])
    return [first, *(_spelled_out(other, first) for other in others)]


def _spelled_out(member: str, first: str) -> str:
    """Later members of a family leave out the series, or the number too, of the first one."""
    model = re.match(r"(?P<series>.*?)\b\w?\d{3,4}", first)
    if not model or re.match(r"Radeon|GeForce", member):
        return member
    if re.match(r"\w?\d{3}", member):
        return model["series"] + member
    return f"{model[0]} {member}"
