"""The hardware, backend and system that an engine's own output names."""

import re

from simulator.readers.machine.completion import Seen, SeenCard

_BACKENDS = {
    "cuda": "cuda", "rocm": "rocm", "hip": "rocm", "vulkan": "vulkan", "sycl": "sycl",
    "metal": "metal", "mtl": "metal", "cublas": "cuda", "hipblas": "rocm",
}  # fmt: skip
_DEVICE = r"(?P<kind>CUDA|ROCm|Vulkan|SYCL|MTL|Metal)(?P<number>\d{0,2})"
# The most telling first. Each has a device's number and name, and perhaps its MiB.
_CARD_LINES = [
    re.compile(pattern)
    for pattern in (
        rf"using device {_DEVICE} \((?P<name>.{{1,120}}?)\)(?: \([^()]*\))? - (?P<free>\d+) MiB",
        rf"{_DEVICE} *: (?P<name>.{{1,120}}?) \((?P<total>\d+) MiB, (?P<free>\d+) MiB free\)",
        r"ggml_(?P<kind>vulkan): (?P<number>\d+) = (?P<name>[^|\n]{1,120})",
        r"Device (?P<number>\d+): (?P<name>[^,\n]{1,120}(?:, gfx[^,\n]{1,40})?),"
        r"(?:.{0,200}VRAM: (?P<total>\d+) MiB)?",
        r"(?P<kind>metal)\w*: GPU name: +(?:MTL\d \()?(?P<name>Apple [\w ]{1,30})",
    )
]
_CPU_LINE = re.compile(r"- CPU *: (.{1,120}?) \((\d+) MiB, \d+ MiB free\)")
# The most telling first: what the program was built for, and then its files' names.
_SYSTEM_SIGNS = [
    {"windows": r"MSVC|windows-msvc", "linux": r"-linux-gnu|for Linux|\bRADV\b"},
    {
        "windows": r"\.(?:dll|exe)\b|\b[A-Za-z]:(?:\\|/(?!/))|\\[^\\\s]+\.gguf",
        "linux": r"\blib[\w-]{1,40}\.so\b",
    },
]
_KIND = r"(CUDA|ROCm|Vulkan|SYCL|MTL|Metal)"
_USED = re.compile(rf"{_KIND}\d*(?:_Mapped)? +(?:model|compute) buffer|using device {_KIND}")
_OFFERED = re.compile(
    rf"[Ff]ound [1-9]\d* {_KIND} devices|library=(\w+)|{_KIND}\d{{0,2}} *: .{{1,120}} MiB free\)|"
    r"ggml_(vulkan): \d+ =|(metal)\w*: GPU name"
)


def backends_named(text: str) -> tuple[str, ...]:
    """List the GPUs' backends in a text such as 'ROCm,Vulkan' or 'Vulkan0/Vulkan1'."""
    words = re.findall(r"[a-z]+", text.lower())
    return tuple(dict.fromkeys(_BACKENDS[word] for word in words if word in _BACKENDS))


def backend_named(text: str) -> str | None:
    """A text that names several does not say which was used."""
    if re.fullmatch(r"(?:RPC,)?(?:CPU|BLAS)(?:,(?:CPU|BLAS|RPC))*", text, re.IGNORECASE):
        return "cpu"
    backends = backends_named(text)
    return backends[0] if len(backends) == 1 else None


def backends_in(log: str) -> tuple[str, ...]:
    """List those that hold the model, or else all that found a device."""
    lines = _USED.findall(log) or _OFFERED.findall(log)
    return backends_named(" ".join(map("".join, lines)))


def system_named(text: str) -> str | None:
    for signs in _SYSTEM_SIGNS:
        systems = [system for system, sign in signs.items() if re.search(sign, text)]
        if systems:
            return systems[0] if len(systems) == 1 else None
    return None


def card_of(name: str, total_mib: float = 0, free_mib: float = 0) -> SeenCard:
    """A name as vague as 'Radeon Graphics' is told by its chip, which follows it."""
    chip = re.search(r"gfx\d+|STRIX_HALO", name, re.IGNORECASE)
    plain = re.sub(r"\((?!R\)|TM\)).*|, gfx.*", "", name).strip()
    if chip and re.fullmatch(r"(AMD )?Radeon(\(TM\))?( Graphics)?", plain):
        plain = chip[0].lower().replace("strix_halo", "gfx1151")
    return SeenCard(plain, round(total_mib / 1024) or None, free_mib or None)


def _devices(log: str) -> list[dict[str, str]]:
    """The first kind of line that the log has lists the devices. Later kinds only add to them."""
    by_number: dict[str | None, dict[str, str]] = {}
    for pattern in _CARD_LINES:
        is_first = not by_number
        for match in pattern.finditer(log):
            said = {key: value for key, value in match.groupdict().items() if value}
            number, name = said.get("number"), said["name"]
            if is_first or number in by_number:
                known = by_number[number] = said | by_number.get(number, {})
                if "gfx" in name and name.startswith(known["name"]):  # It adds the chip.
                    known["name"] = name
    return list(by_number.values())


def hardware_named(log: str) -> Seen:
    devices = _devices(log)
    cards = [
        card_of(said["name"], int(said.get("total", 0)), int(said.get("free", 0)))
        for said in devices
        if "llvmpipe" not in said["name"]
    ]
    cpu = _CPU_LINE.search(log)
    return Seen(
        tuple(cards),
        cpu[1] if cpu else "",
        round(int(cpu[2]) / 1024) if cpu else None,
        system_named(log),
        backend_named(",".join(backends_in(log))),
    )
