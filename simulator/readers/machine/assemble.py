"""Turn a description into a Machine."""

from dataclasses import replace

from simulator.domain.machine import MAX_GPUS, Cpu, Drive, Gpu, Machine, Pcie, Ram
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import GpuDescription, MachineDescription
from simulator.readers.machine.host import (
    platform_warnings,
    settle_cpu,
    settle_ram,
    with_cpu_figures,
)

_USUAL_BACKEND = {"NVIDIA": "cuda", "AMD": "rocm", "Apple": "metal", "Intel": "vulkan"}
_BACKEND_VENDOR = {"cuda": "NVIDIA", "rocm": "AMD", "metal": "Apple", "sycl": "Intel"}
_BEFORE_ROCM = ("GCN 4", "GCN 5", "RDNA 1")
_GPU_FIGURES = {
    "vram_gib", "bandwidth_gbs", "fp32_tflops", "matrix_tflops",
    "pcie_gbs", "shared_gbs", "free_mib", "desktop_mib",
}  # fmt: skip
_TYPICAL_DRIVE = "NVMe PCIe 4.0"
# How far AMD's and Intel's drivers let the GPU's share be raised: 124 of 128 GiB, 96 on Windows.
_RAISED_SHARE = {"linux": 124 / 128, "windows": 0.75, "wsl": 0.75}


def assemble(stated: MachineDescription, strict: bool = True) -> Machine:
    """Without `strict`, an unlisted CPU gets a typical stand-in instead of an error."""
    assumed: dict[str, str] = {}
    integrated, cards = stated.unified, []
    for one in stated.gpu:
        if integrated is None and _names_unified(one.like or one.name):
            integrated = one
        else:
            cards += [_card(one, assumed)] * one.count
    if len(cards) > MAX_GPUS:
        raise InputError(f"{len(cards)} GPUs is over the limit of {MAX_GPUS}")
    if integrated:
        gpu, cpu, ram = _unified(integrated, stated, assumed)
        gpus, warnings = [*cards, gpu], []
    else:
        cpu = settle_cpu(stated.cpu, stated.ram, cards, assumed, strict)
        ram = settle_ram(stated.ram, cpu, assumed)
        gpus, warnings = cards, platform_warnings(cpu, ram)
    os = stated.os or ("macos" if cpu.vendor == "Apple" else "linux")
    backend = stated.backend or usual_backend(gpus)
    if not stated.os:
        assumed["os"] = f"The system is {'macOS' if os == 'macos' else 'Linux'}."
    if not stated.backend and gpus:
        assumed["backend"] = f"The backend is {backend}."
    vendor = _BACKEND_VENDOR.get(backend)
    if vendor and gpus and "gpu" not in assumed and all(gpu.vendor != vendor for gpu in gpus):
        warnings.append(f"The {backend} backend runs only on {vendor}'s GPUs.")
    if not gpus or backend == "cpu":
        gpus, backend = [], "cpu"
    remotes: tuple[Machine, ...] = ()
    network = None
    if stated.remote or stated.network is not None:
        from simulator.readers.machine.cluster import read_network, read_remotes

        remotes = read_remotes(stated.remote, lambda remote: assemble(remote, strict))
        network = None if stated.network is None else read_network(stated.network)
    return Machine(
        stated.name,
        tuple(gpus),
        cpu,
        ram,
        _drive(stated, assumed, strict),
        os,
        backend,
        assumed,
        tuple(warnings),
        remotes,
        network,
    )


def usual_backend(gpus: list[Gpu] | tuple[Gpu, ...]) -> str:
    backends = {
        "vulkan" if gpu.architecture in _BEFORE_ROCM else _USUAL_BACKEND.get(gpu.vendor, "cuda")
        for gpu in [gpu for gpu in gpus if not gpu.integrated] or gpus
    }
    return "cpu" if not gpus else backends.pop() if len(backends) == 1 else "vulkan"


def _names_unified(name: str) -> bool:
    if len(catalogue.index("gpus").candidates(name)) == 1:
        return False
    return bool(catalogue.index("unified").candidates(name))


def _card(stated: GpuDescription, assumed: dict[str, str]) -> Gpu:
    index, name = catalogue.index("gpus"), stated.like or stated.name
    if stated.vram_gib and stated.bandwidth_gbs and not stated.like and not index.get(name):
        return _with_figures(_unlisted_card(stated, stated.bandwidth_gbs, assumed), stated)
    sized = index.get(f"{name} {stated.vram_gib:g}GB") if stated.vram_gib else None
    row = (
        sized
        or _sized_by_name(name)
        or index.find(
            name, "For an unlisted GPU, state vram_gib and bandwidth_gbs in a machine file"
        )
    )
    sizes = {sibling["vram_gib"] for sibling in catalogue.gpu_family(row["family"])}
    if len(sizes) > 1 and not stated.vram_gib and "gb" not in name.lower():
        assumed["gpu_size"] = f"{name} comes in several sizes: this is the {row['name']}."
    gpu = catalogue.gpu_of(catalogue.same_family(row, stated.vram_gib or 0))
    return _with_figures(
        replace(gpu, name=stated.name) if stated.like and stated.name else gpu, stated
    )


def _sized_by_name(name: str) -> catalogue.Row | None:
    """'RTX 3090 24GB' names a card that the catalogue lists without its size."""
    index = catalogue.index("gpus")
    bare, _, size = name.lower().replace(" gb", "gb").rpartition(" ")
    row = index.get(bare) if size.endswith("gb") and not index.get(name) else None
    return row if row and f"{row['vram_gib']}gb" == size else None


def _unlisted_card(stated: GpuDescription, bandwidth_gbs: float, assumed: dict[str, str]) -> Gpu:
    """Scaled by bandwidth from the median recent desktop card of the catalogue."""
    recent = [
        catalogue.gpu_of(row)
        for row in catalogue.rows("gpus")
        if (row["vendor"], row["kind"]) == ("NVIDIA", "desktop") and int(row["launch_year"]) >= 2022
    ]
    median = sorted(recent, key=lambda gpu: gpu.fp32_tflops / gpu.bandwidth_gbs)[len(recent) // 2]
    fp32 = stated.fp32_tflops or median.fp32_tflops * bandwidth_gbs / float(median.bandwidth_gbs)
    name = stated.name or "unnamed GPU"
    if not stated.fp32_tflops:
        assumed["gpu"] = f"{name} is not in the catalogue: {fp32:.0f} TFLOPS suits its bandwidth."
    scale = fp32 / median.fp32_tflops
    return replace(
        median,
        name=name,
        fp32_tflops=fp32,
        matrix_tflops=median.matrix_tflops * scale,
        compute_units=min(round(median.compute_units * scale), 200),
        connector=Pcie(6, 16),
        launch_usd=None,
    )


def _with_figures(gpu: Gpu, stated: GpuDescription) -> Gpu:
    figures = stated.model_dump(include=_GPU_FIGURES, exclude_none=True)
    return replace(gpu, slot=stated.pcie, **figures)


def _unified(
    chip: GpuDescription, stated: MachineDescription, assumed: dict[str, str]
) -> tuple[Gpu, Cpu, Ram]:
    row = catalogue.index("unified").find(chip.like or chip.name)
    gpu, cpu, ram, shares = catalogue.unified_of(row)
    listed_cpu = catalogue.index("cpus").get(stated.cpu.name)
    cpu = with_cpu_figures(catalogue.cpu_of(listed_cpu) if listed_cpu else cpu, stated.cpu, True)
    size = stated.ram.size_gib or max(shares)
    if not stated.ram.size_gib:
        assumed["ram_size"] = f"Memory size was not given: {size:g} GiB is the most that is sold."
    listed_peak = ram.peak_gbs
    ram = replace(replace(ram, size_gib=size), **stated.ram.model_dump(exclude_none=True))
    default = shares[min(shares, key=lambda option: abs(option - size))]
    raised = _RAISED_SHARE.get(stated.os or "linux", 0) if gpu.vendor in ("AMD", "Intel") else 0
    share = stated.gpu_share or max(default, raised)
    if not stated.gpu_share and not chip.vram_gib:
        how = "if its limit is raised" if share > default else "by default"
        assumed["gpu_share"] = f"The GPU may take {share:.0%} of the memory {how} (gpu_share)."
    gpu = replace(
        gpu,
        name=chip.name if chip.like and chip.name else gpu.name,
        vram_gib=size * share,
        bandwidth_gbs=gpu.bandwidth_gbs * ram.peak_gbs / listed_peak,
        default_limit_gib=size * default if "gpu_share" in assumed else None,
    )
    return _with_figures(gpu, chip), cpu, ram


def _drive(stated: MachineDescription, assumed: dict[str, str], strict: bool) -> Drive:
    index, drive = catalogue.index("drives"), stated.drive
    if drive.read_gbs:
        return Drive(drive.name or "drive", drive.read_gbs)
    if drive.name and (strict or index.get(drive.name)):
        return catalogue.drive_of(index.find(drive.name, "Or state the drive's read_gbs"))
    typical = catalogue.drive_of(index.find(_TYPICAL_DRIVE))
    assumed["drive"] = f"The drive is {typical.name}, reading {typical.read_gbs:g} GB/s."
    return typical
