"""Write down this computer as a machine file."""

from typing import Any

from simulator.readers.machine import catalogue, notes, probes
from simulator.readers.machine.gpus import Found, find_gpu
from simulator.readers.machine.relatives import nearest_cpu

_USUAL_SIZES_GIB = (
    4, 8, 12, 16, 18, 24, 32, 36, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048,
)  # fmt: skip
_MOST_HIDDEN = 1.08  # installed memory over what the system sees


def detected(measure: bool = True) -> tuple[dict[str, Any], list[notes.NotFound]]:
    """Give the machine file's content, and what could not be found."""
    cpu, system = probes.cpu(), probes.system()
    gpus = _probed_gpus(system, cpu["name"])
    missing: list[notes.NotFound] = [] if gpus else [notes.NoGpuFound()]
    cards, chips, seen_gib = [], [], probes.ram_gib()
    for gpu in gpus:
        size = round(gpu.get("vram_gib", 0)) or None
        found = find_gpu(gpu["name"], size, cpu["name"])
        if found is None:
            missing.append(notes.GpuNotListed(gpu["name"]))
        elif found.is_card:
            cards.append(_card(gpu | {"vram_gib": size}, found, missing))
        else:
            chips.append(found)
            if found.row["vendor"] == "AMD":  # The system does not count what is set aside for it.
                seen_gib += gpu.get("vram_gib", 0)
    ram: dict[str, Any] = {"size_gib": _installed_gib(seen_gib)}
    if measure:
        threads = min(cpu["cores"] * cpu["sockets"], cpu["quota"] or 4096)
        ram["measured_gbs"] = round(probes.read_bandwidth_gbs(max(int(threads), 1)), 1)
    machine: dict[str, Any] = {"version": 1, "os": system}
    # Beside a card, the small GPU of an ordinary CPU goes unused.
    chip = next((found for found in chips if found.table == "unified" or not cards), None)
    if chip:
        by_cpu = catalogue.index("unified").get(cpu["name"]) if system != "macos" else None
        machine["unified"] = (by_cpu or chip.row)["name"]
    is_soldered = chip and chip.table == "unified" and chip.row["memory_type"].startswith("LP")
    if not is_soldered:
        ram |= _modules(missing)
        machine["cpu"] = _cpu(cpu, missing)
    machine["ram"] = ram
    if cards:
        machine["gpu"] = cards
    return machine, missing


def _probed_gpus(system: str, cpu: str) -> list[dict[str, Any]]:
    if system != "macos":
        return probes.nvidia_gpus() + probes.other_gpus()
    cores = probes.apple_gpu_cores()
    return [{"name": f"{cpu} {cores}c" if cores else cpu}]


def _card(probed: dict[str, Any], found: Found, missing: list[notes.NotFound]) -> dict[str, Any]:
    """A name that is only guessed at stays as it is, so that every answer warns of it."""
    name = probed["name"] if found.doubt else found.row["name"]
    for figure in ("desktop_mib", "pcie"):
        if figure not in probed:
            missing.append(notes.CardFigureNotFound(name, figure))
    return {key: value for key, value in probed.items() if value is not None} | {"name": name}


def _cpu(probed: dict[str, Any], missing: list[notes.NotFound]) -> dict[str, Any]:
    name, stated = probed["name"], {key: value for key, value in probed.items() if value}
    listed = catalogue.cpu_named(name)
    if listed is None:
        relative = nearest_cpu(name)
        missing.append(notes.CpuNotListed(name, relative["name"] if relative else None))
        return stated
    del stated["isa"]
    if probed["cores"] == listed.cores:  # A virtual machine may have only some of them.
        del stated["cores"]
    return stated | {"name": listed.name}


def _installed_gib(seen: float) -> float:
    """Firmware keeps a little of what is installed, so the size is rounded up to a usual one."""
    usual = (size for size in _USUAL_SIZES_GIB if seen <= size < seen * _MOST_HIDDEN)
    return next(usual, round(seen, 1))


def _modules(missing: list[notes.NotFound]) -> dict[str, Any]:
    modules = [(kind, mts) for kind, mts in probes.memory_modules() if mts >= 100]
    if not modules:
        missing.append(notes.ModulesNotFound())
        return {}
    kind, mts = min(modules, key=lambda module: module[1])
    known = {"type": kind} if kind in catalogue.memory_kinds() else {}
    return {"mts": mts, "modules": len(modules)} | known
