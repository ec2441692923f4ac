"""The fitted constants of the speed model: each has one meaning, a physical bound and a prior.

Their values are in measurements/constants.json. Current CUDA, AVX2 and Linux are the reference.
Numbers that the runs do not inform are not here: they stand beside their formula, with a reason.
"""

from collections.abc import Iterator
from typing import NamedTuple

from simulator.physics.timing.constants import Constants

_TIGHT, _USUAL, _LOOSE = 1.3, 1.75, 2.6  # priors' standard deviations, as factors
_TITLES = {
    "old_cuda": "CUDA before Ampere",
    "blackwell": "CUDA on Blackwell",
    "rocm": "ROCm",
    "vulkan": "Vulkan",
    "intel_vulkan": "Vulkan on Intel",
    "metal": "Metal",
    "sycl": "SYCL",
}


class Constant(NamedTuple):
    name: str
    prior: float
    spread: float
    low: float
    high: float
    meaning: str


def _cost(name: str, prior: float, meaning: str, spread: float = _USUAL) -> Constant:
    return Constant(name, prior, spread, prior / 10, prior * 10, meaning)


def _share(name: str, prior: float, meaning: str, spread: float = _TIGHT) -> Constant:
    return Constant(name, prior, spread, prior / 10, 1.0, meaning)


def _slowdown(name: str, prior: float, meaning: str, least: float = 1.0) -> Constant:
    return Constant(name, prior, _TIGHT, least, 4.0, meaning)


def _by_stack(prefix: str, meaning: str, **priors: float) -> Iterator[Constant]:
    for stack, prior in priors.items():
        yield _cost(f"{prefix}_{stack}", prior, f"{meaning} under {_TITLES[stack]}")


CONSTANTS = (
    # GPU memory and arithmetic
    _share("vram_share", 0.9, "Share of a card's peak bandwidth that is reached", 1.15),
    _share("hbm_share", 0.8, "The same for HBM"),
    _share("integrated_share", 0.85, "The same for unified memory", 1.15),
    _cost("unpack", 1, "Vector operations for each step of unpacking a weight"),
    *_by_stack("unpack", "Factor on unpacking", metal=1.5),
    _share("matrix_share", 0.5, "Share of the matrix units' peak that products reach", 1.6),
    _cost("vector_gain", 1.5, "Product rate over the vector rate, without matrix units"),
    _cost("tile_unpack", 0.02, "Share of the unpacking that each token of a batch repeats", _LOOSE),
    _cost("tile_tokens", 32, "Tokens of padding that a batch pays per touched expert", _LOOSE),
    _cost("state_operations", 50, "Vector operations to update a value of recurrent state", _LOOSE),
    *_by_stack(
        "product", "Factor on products", old_cuda=1.3, rocm=1.3, vulkan=1.5, intel_vulkan=3, sycl=5
    ),
    # GPU attention
    _share(
        "attention_share", 0.4, "Share of the matrix units' peak that attention reaches", _USUAL
    ),
    _cost("narrow_attention", 2, "Factor on attention arithmetic for a few tokens", _LOOSE),
    _cost("attention_outside_cuda", 1.5, "Factor on attention arithmetic under other backends"),
    # GPU fixed costs
    _cost("kernel_us", 3, "Fixed cost of a GPU kernel"),
    _cost("batch_fixed", 3, "Factor on fixed costs in a large batch", _LOOSE),
    *_by_stack(
        "fixed",
        "Factor on fixed costs",
        old_cuda=1.3,
        blackwell=0.85,
        rocm=1.7,
        intel_vulkan=2,
        metal=2,
        sycl=2,
    ),
    # Host memory
    _share("ram_share", 0.8, "Share of the DIMM peak that a desktop reads at"),
    _share("server_ram_share", 0.7, "The same for a server or workstation"),
    _share("numa_share", 0.6, "Share that is left over several sockets"),
    _cost("core_gbs", 22, "GB/s that one core reads", 1.45),
    _cost("mesh_core_gbs", 10, "The same on Intel's server mesh", 1.45),
    _slowdown("host_windows", 1.1, "Factor on the CPU's work and hand-overs on Windows"),
    # CPU
    _cost("cpu_cycles", 0.15, "Cycles for a Q4_K weight in decode, with AVX2"),
    _cost("cpu_neon", 1.3, "Factor on CPU arithmetic with NEON"),
    _cost("cpu_attention", 0.1, "Cycles per operation of attention", _LOOSE),
    _cost("barrier_us", 8, "Fixed cost of a product on the CPU, at 4 GHz", _LOOSE),
    _cost("barrier_across_dies", 1.5, "Factor on that over several CCDs or a mesh"),
    _slowdown("weak_core_drag", 1.2, "Factor on the CPU's work with weak efficiency cores", 1.15),
    # Between devices
    _cost("visit_us", 80, "A round trip between GPU and CPU, at 4 GHz"),
    _cost("visit_vulkan_us", 240, "The same under Vulkan"),
    _cost("hop_us", 100, "A hand-over between two GPUs, at 4 GHz", _LOOSE),
    Constant("link_share", 0.8, 1.1, 0.1, 0.9, "Share of the link's peak that transfers reach"),
    _share("random_prompt_share", 0.8, "Experts that a benchmark's prompt uses, over text's", 1.45),
    _cost("staging_gbs", 25, "GB/s at which pageable memory is staged for upload"),
    _slowdown("link_vulkan", 1.5, "Factor on uploads under Vulkan"),
    _slowdown("link_windows", 1.2, "Factor on uploads on Windows"),
    _share("pipeline_share", 0.5, "Share of the ideal overlap between GPUs in prefill", _USUAL),
    _cost("sampling_ms", 1, "Sampling and serving a token"),
    # Overflow
    _cost("spill_knee_mib", 500, "Spilled MiB that are read whole on every step"),
    Constant("spill_reads", 4, _USUAL, 3, 30, "Times that the active share of the rest is read"),
    _share("cold_share", 0.2, "How far the page cache is from keeping the last experts", _LOOSE),
    _cost("fault_gbs", 1.5, "GB/s that page faults would reach on an instant drive"),
    _cost("fault_windows", 1.5, "Factor on faults on Windows, which reads less ahead"),
    # Builds and engines
    _cost("per_year", 0.3, "Growth of fixed costs and GPU products with a build's age", _LOOSE),
    _cost("unfused_recurrent", 3, "Factor on recurrent layers before they had one kernel", _LOOSE),
    _cost("unfused_experts", 8, "Factor on the experts' kernels before SYCL had one for all"),
    _slowdown("slowdown_wrapper", 1.2, "Factor on the CPU's work and fixed costs in a wrapper"),
    _cost("server_tuned", 1.1, "Factor on server_ram_share in ik_llama.cpp and KTransformers"),
    _cost("arithmetic_tuned", 0.5, "Factor on CPU arithmetic in those two"),
    _cost("slowdown_mlx", 0.7, "Factor on the GPU's fixed costs in MLX"),
    _cost("reading_mlx", 1, "Factor on the time to read weights in MLX", 1.15),
    _cost("products_mlx", 1, "Factor on the GPU's arithmetic in MLX"),
    _cost("attending_mlx", 1, "Factor on attention arithmetic in MLX", _LOOSE),
    _slowdown("bf16_mlx", 1.5, "Factor on MLX's arithmetic on an M1 or M2, which lacks BF16"),
    _slowdown("dies_mlx", 1.3, "Factor on MLX's fixed costs on an Ultra, which has two dies"),
)

PRIORS: Constants = {constant.name: constant.prior for constant in CONSTANTS}
