"""Write down this computer as a machine file."""

from typing import Any

from simulator.readers.machine import catalogue, probes
from simulator.readers.machine.gpus import Found, find_gpu
from simulator.readers.machine.relatives import nearest_cpu

_USUAL_SIZES_GIB = (
    4, 8, 12, 16, 18, 24, 32, 36, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048,
)  # fmt: skip
_MOST_HIDDEN = 1.08  # installed memory over what the system sees


def detect(measure: bool = True) -> tuple[dict[str, Any], list[str]]:
    """The machine file's content, and what could not be found."""
    missing: list[str] = []
    cpu, system = probes.cpu(), probes.system()
    machine: dict[str, Any] = {"version": 1, "os": system}
    if system == "macos":
        cores = probes.apple_gpu_cores()
        probed: list[dict[str, Any]] = [
            {"name": f"{cpu['name']} {cores}c" if cores else cpu["name"]}
        ]
    else:
        probed = probes.nvidia_gpus() + probes.other_gpus()
    cards, chips = [], []
    for gpu in probed:
        size = round(gpu.get("vram_gib") or 0) or None
        found = find_gpu(gpu["name"], size, cpu["name"])
        if found and found.table == "gpus":
            cards.append(_card(gpu | {"vram_gib": size}, found, missing))
        elif found:
            chips.append((gpu, found))
        else:
            missing.append(
                f"{gpu['name'] or 'a GPU'} in the catalogue: add a [[gpu]] with its name, "
                "or its vram_gib and bandwidth_gbs"
            )
    missing += [] if probed else ["a GPU"]
    # The system does not count what the firmware sets aside for a GPU inside the CPU.
    carved_out = sum(g.get("vram_gib") or 0 for g, found in chips if found.row["vendor"] == "AMD")
    ram: dict[str, Any] = {"size_gib": _installed_gib(probes.ram_gib() + carved_out)}
    if measure:
        threads = min(cpu["cores"] * cpu["sockets"], cpu["quota"] or 4096)
        ram["measured_gbs"] = round(probes.read_bandwidth_gbs(max(int(threads), 1)), 1)
    # Beside a card, the small GPU of an ordinary CPU goes unused.
    chip = next((found for _, found in chips if found.table == "unified" or not cards), None)
    if chip:
        own = catalogue.index("unified").get(cpu["name"]) if system != "macos" else None
        machine["unified"] = (own or chip.row)["name"]
    is_soldered = chip and chip.table == "unified" and chip.row["memory_type"].startswith("LP")
    if not is_soldered:
        ram |= _modules(missing)
        machine["cpu"] = _cpu(cpu, missing)
    return machine | {"ram": ram} | ({"gpu": cards} if cards else {}), missing


def _card(probed: dict[str, Any], found: Found, missing: list[str]) -> dict[str, Any]:
    """A name that is only guessed at stays as it is, so that every answer warns of it."""
    name = probed["name"] if found.doubt else found.row["name"]
    wanted = {"desktop_mib": "free VRAM", "pcie": "link"}
    missing += [f"the {what} of {name}" for key, what in wanted.items() if key not in probed]
    return {key: value for key, value in probed.items() if value is not None} | {"name": name}


def _cpu(probed: dict[str, Any], missing: list[str]) -> dict[str, Any]:
    row = catalogue.index("cpus").get(probed["name"])
    stated = {key: value for key, value in probed.items() if value}
    if row is None:
        like = (nearest_cpu(probed["name"]) or {"name": "a typical one"})["name"]
        missing.append(
            f"the CPU {probed['name']!r} in the catalogue: {like} with its cores stands in"
        )
        return stated
    is_whole = probed["cores"] == int(row["cores"])  # a virtual machine may have only some
    return {k: v for k, v in stated.items() if k != "isa" and (k != "cores" or not is_whole)} | {
        "name": row["name"]
    }


def _installed_gib(seen: float) -> float:
    """Firmware keeps a little of what is installed, so the size is rounded up to a usual one."""
    return next(
        (size for size in _USUAL_SIZES_GIB if seen <= size < seen * _MOST_HIDDEN), round(seen, 1)
    )


def _modules(missing: list[str]) -> dict[str, Any]:
    modules = [(kind, mts) for kind, mts in probes.memory_modules() if mts >= 100]
    if not modules:
        missing.append("the RAM's type, speed and modules")
        return {}
    kind, mts = min(modules, key=lambda module: module[1])
    known = {"type": kind} if kind in catalogue.memory_kinds() else {}
    return {"mts": mts, "modules": len(modules)} | known
