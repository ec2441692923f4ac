"""Write down this computer as a machine file."""

from typing import Any

from simulator.readers.machine import catalogue, probes

_USUAL_SIZES_GIB = (
    4,
    8,
    12,
    16,
    18,
    24,
    32,
    36,
    48,
    64,
    96,
    128,
    192,
    256,
    384,
    512,
    768,
    1024,
    1536,
    2048,
)


def detect(measure: bool = True) -> tuple[dict[str, Any], list[str]]:
    """The machine file's content, and what could not be found."""
    missing: list[str] = []
    cpu, system = probes.cpu(), probes.system()
    ram = _ram(missing)
    if measure:
        cores = min(cpu["cores"] * cpu["sockets"], cpu["quota"] or 4096)
        ram["measured_gbs"] = round(probes.read_bandwidth_gbs(max(int(cores), 1)), 1)
    machine: dict[str, Any] = {"version": 1, "os": system}
    cards = []
    if system == "macos":
        cores = probes.apple_gpu_cores()
        probed = [{"name": f"{cpu['name']} {cores}c" if cores else cpu["name"]}]
    else:
        probed = probes.nvidia_gpus() + probes.other_gpus()
    for gpu in probed:
        if row := catalogue.index("gpus").get(gpu["name"]):
            cards.append(
                {key: value for key, value in gpu.items() if value is not None}
                | {"name": row["name"]}
            )
            missing += [
                f"the {what} of {row['name']}"
                for key, what in (("desktop_mib", "free VRAM"), ("pcie", "link"))
                if key not in gpu
            ]
        elif row := catalogue.index("unified").get(gpu["name"]):
            machine["unified"] = row["name"]
        else:
            missing.append(
                f"{gpu['name'] or 'a GPU'} in the catalogue: add a [[gpu]] with its name, "
                "or its vram_gib and bandwidth_gbs"
            )
    if not probed:
        missing.append("a GPU")
    if "unified" in machine:
        ram = {key: ram[key] for key in ("size_gib", "measured_gbs") if key in ram}
        missing = [what for what in missing if "RAM" not in what or "VRAM" in what]
    else:
        machine["cpu"] = _cpu(cpu, missing)
    return machine | {"ram": ram} | ({"gpu": cards} if cards else {}), missing


def _cpu(probed: dict[str, Any], missing: list[str]) -> dict[str, Any]:
    row = catalogue.index("cpus").get(probed["name"])
    stated = {key: value for key, value in probed.items() if value}
    if row is None:
        missing.append(
            f"the CPU {probed['name']!r} in the catalogue: a typical one with its cores stands in"
        )
        return stated
    is_whole = probed["cores"] == int(row["cores"])  # a virtual machine may have only some
    return {k: v for k, v in stated.items() if k != "isa" and (k != "cores" or not is_whole)} | {
        "name": row["name"]
    }


def _ram(missing: list[str]) -> dict[str, Any]:
    """Firmware keeps a little of what is installed, so the size is rounded up to a usual one."""
    seen = probes.ram_gib()
    ram: dict[str, Any] = {
        "size_gib": next(
            (size for size in _USUAL_SIZES_GIB if seen <= size < seen * 1.07), round(seen, 1)
        )
    }
    modules = [(kind, mts) for kind, mts in probes.memory_modules() if mts >= 100]
    if not modules:
        missing.append("the RAM's type, speed and modules")
        return ram
    kind, mts = min(modules, key=lambda module: module[1])
    return (
        ram
        | {"mts": mts, "modules": len(modules)}
        | ({"type": kind} if kind in catalogue.memory_kinds() else {})
    )
