"""Ask this computer about its parts. Each probe returns what it can, and needs no root."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from typing import Any

import numpy as np
import psutil

from simulator.readers.files import to_text
from simulator.units import GB, GIB, MIB

_PCIE_GENERATION = {2: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6}  # by GT/s
_SMBIOS_MEMORY = {24: "DDR3", 26: "DDR4", 30: "LPDDR4X", 34: "DDR5", 35: "LPDDR5"}
_DISPLAY_KEYS = (
    r"HKLM:\SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}\0*"
)
_TRIALS, _TRIAL_SECONDS = 3, 0.5
_LEAST_SCANNED_BYTES = 2 * GIB


def _output(*command: str) -> str:
    try:
        return to_text(subprocess.run(command, capture_output=True, timeout=20).stdout)
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _text(path: Path) -> str:
    try:
        return to_text(path.read_bytes()).strip()
    except OSError:
        return ""


def _windows_objects(source: str, fields: str) -> list[dict[str, Any]]:
    script = f"ConvertTo-Json @({source} | Select-Object {fields})"
    text = _output("powershell", "-NoProfile", "-Command", script)
    return json.loads(text) if text.lstrip().startswith("[") else []


def system() -> str:
    if sys.platform == "linux":
        return "wsl" if "microsoft" in _text(Path("/proc/version")).lower() else "linux"
    return "macos" if sys.platform == "darwin" else "windows"


def cpu() -> dict[str, Any]:
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    sockets = len(set(re.findall(r"physical id\s*: (\d+)", _text(Path("/proc/cpuinfo"))))) or 1
    limit = re.fullmatch(r"(\d+) (\d+)", _text(Path("/sys/fs/cgroup/cpu.max")))
    return {
        "name": info.get("brand_raw", ""),
        "sockets": sockets,
        "cores": max((psutil.cpu_count(logical=False) or os.cpu_count() or 1) // sockets, 1),
        "isa": _instruction_set(info.get("arch", ""), info.get("flags", [])),
        "quota": int(limit[1]) / int(limit[2]) if limit else None,
    }


def _instruction_set(architecture: str, flags: list[str]) -> str:
    if "ARM" in architecture:
        return "neon"
    if "avx512f" in flags:
        return "avx512"
    return "avx2" if "avx2" in flags else "sse4"


def ram_gib() -> float:
    return float(psutil.virtual_memory().total / GIB)


def memory_modules() -> list[tuple[str, int]]:
    """List each module's type and the speed that it runs at."""
    if system() == "windows":
        modules = _windows_objects(
            "Get-CimInstance Win32_PhysicalMemory", "SMBIOSMemoryType,ConfiguredClockSpeed"
        )
        return [
            (_SMBIOS_MEMORY.get(m["SMBIOSMemoryType"], ""), m["ConfiguredClockSpeed"] or 0)
            for m in modules
        ]
    listed = _text(Path("/run/udev/data/+dmi:id"))  # udev's copy of the firmware's tables
    types = dict(re.findall(r"MEMORY_DEVICE_(\d+)_TYPE=(\w+)", listed))
    speeds = re.findall(r"MEMORY_DEVICE_(\d+)_CONFIGURED_SPEED_MTS=(\d+)", listed)
    return [(types.get(slot, ""), int(mts)) for slot, mts in speeds]


def nvidia_gpus() -> list[dict[str, Any]]:
    import pynvml

    found = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpu = {"name": pynvml.nvmlDeviceGetName(handle)}
            with contextlib.suppress(pynvml.NVMLError):
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
                gpu["vram_gib"] = round(memory.total / GIB)
                gpu["desktop_mib"] = round(memory.used / MIB)
            with contextlib.suppress(pynvml.NVMLError):
                # An idle card lowers its generation, but keeps its width.
                generation = pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)
                gpu["pcie"] = f"{generation}.0x{pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle)}"
            found.append(gpu)
    return found


def other_gpus(drm: Path = Path("/sys/class/drm")) -> list[dict[str, Any]]:
    """List AMD's and Intel's GPUs."""
    if system() == "windows":
        return _windows_gpus()
    found = []
    for device in sorted(drm.glob("card*/device")):
        if "-" in device.parent.name or _text(device / "vendor") not in ("0x1002", "0x8086"):
            continue
        listed = _output("lspci", "-s", device.resolve().name).strip().partition(": ")[2]
        gpu: dict[str, Any] = {"name": _text(device / "product_name") or listed}
        total, used = _text(device / "mem_info_vram_total"), _text(device / "mem_info_vram_used")
        if total.isdecimal() and used.isdecimal():
            gpu |= {"vram_gib": round(int(total) / GIB, 1), "desktop_mib": round(int(used) / MIB)}
        if link := _slot_link(device.resolve()):
            gpu["pcie"] = link
        if gpu["name"] or "vram_gib" in gpu:
            found.append(gpu)
    return found


def _windows_gpus() -> list[dict[str, Any]]:
    """The registry has each card's memory; the usual class stops counting at 4 GB."""
    listed = _windows_objects("Get-CimInstance Win32_VideoController", "Name")
    size = "HardwareInformation.qwMemorySize"
    adapters = _windows_objects(f"Get-ItemProperty '{_DISPLAY_KEYS}' -EA 0", f"DriverDesc,'{size}'")
    sizes = {one["DriverDesc"]: one[size] for one in adapters if isinstance(one[size], int)}
    names = [card["Name"] for card in listed if re.search(r"Radeon|Intel", card["Name"] or "")]
    return [
        {"name": name} | ({"vram_gib": sizes[name] / GIB} if name in sizes else {})
        for name in names
    ]


def _slot_link(device: Path) -> str | None:
    """Take the narrowest link on the way to the CPU. A card's own is often inside it, and full."""
    links = []
    for port in (device, *device.parents):
        speed = re.match(r"\d+", _text(port / "max_link_speed"))
        width = _text(port / "current_link_width")
        if speed and int(speed[0]) in _PCIE_GENERATION and width in ("1", "2", "4", "8", "16"):
            links.append((_PCIE_GENERATION[int(speed[0])], int(width)))
    if _text(device / "vendor") == "0x8086" and len(links) > 2:
        del links[:2]  # Arc's inner links claim to be 1.0 x1
    return f"{min(gen for gen, _ in links)}.0x{min(n for _, n in links)}" if links else None


def apple_gpu_cores() -> int | None:
    listed = _output("system_profiler", "SPDisplaysDataType")
    match = re.search(r"Total Number of Cores: (\d+)", listed)
    return int(match[1]) if match else None


def read_bandwidth_gbs(threads: int) -> float:
    """Every core scans a buffer of its own, together far larger than any cache."""
    wanted = max(_LEAST_SCANNED_BYTES, 64 * MIB * threads)
    size = min(wanted, psutil.virtual_memory().available // 4) // threads
    together = Barrier(threads)

    def scan(_: int) -> list[float]:
        buffer = np.ones(size, dtype=np.uint8)  # touched here, so that it is local to this thread
        rates = []
        for _ in range(_TRIALS):
            together.wait(timeout=60)
            start, passes = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < _TRIAL_SECONDS:
                buffer.max()  # NumPy releases the GIL
                passes += 1
            rates.append(passes * size / elapsed)
        return rates

    with ThreadPoolExecutor(threads) as pool:
        return float(np.sum(list(pool.map(scan, range(threads))), axis=0).max() / GB)
