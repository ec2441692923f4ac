"""Which backends can run a GPU, on which system."""

from collections.abc import Sequence

from simulator.domain.machine import Gpu

BACKEND_VENDOR = {"cuda": "NVIDIA", "rocm": "AMD", "metal": "Apple", "sycl": "Intel"}
_BY_VENDOR = {"AMD": ("rocm", "vulkan"), "Apple": ("metal",), "Intel": ("vulkan", "sycl")}
_BEFORE_ROCM = ("GCN 4", "GCN 5", "RDNA 1")
_ROCM_ON_WINDOWS = ("RDNA 2", "RDNA 3", "RDNA 3.5", "RDNA 4")


def backends_of(gpu: Gpu, os: str) -> tuple[str, ...]:
    """List the backends that its maker supports, with the usual one first."""
    if (os == "macos") != (gpu.vendor == "Apple"):  # an Intel Mac, or Linux on Apple's chips
        return ("vulkan",)
    is_old = gpu.architecture in _BEFORE_ROCM or (gpu.integrated and gpu.architecture == "GCN 5.1")
    lacks_driver = os in ("windows", "wsl") and gpu.architecture not in _ROCM_ON_WINDOWS
    if gpu.vendor == "AMD" and (is_old or lacks_driver):
        return ("vulkan",)
    if gpu.architecture.startswith("CDNA"):  # it has no graphics, and so no Vulkan
        return ("rocm",)
    return _BY_VENDOR.get(gpu.vendor, ("cuda", "vulkan"))


def can_run(backend: str, gpu: Gpu, os: str) -> bool:
    """Tell whether it is possible at all, with or without its maker's support."""
    if backend == "vulkan":
        return not gpu.architecture.startswith("CDNA")
    if os == "macos":
        return backend == "metal" and gpu.vendor != "NVIDIA"
    return backend != "metal" and BACKEND_VENDOR[backend] == gpu.vendor


def usual_backend(gpus: Sequence[Gpu], os: str) -> str:
    """Choose the one that the cards agree on, and otherwise Vulkan, which runs them all."""
    if not gpus:
        return "cpu"
    cards = [gpu for gpu in gpus if not gpu.integrated]
    backends = {backends_of(gpu, os)[0] for gpu in cards or gpus}
    return backends.pop() if len(backends) == 1 else "vulkan"
