"""The constants of the speed model: each has one meaning, a physical bound and a prior.

Their fitted values are in measurements/constants.json. A name that ends in a backend, an
instruction set or a quantisation family applies to that one; CUDA and AVX2 are the reference.
"""

from collections.abc import Iterator
from typing import NamedTuple

from simulator.physics.timing.constants import Constants

_TIGHT, _USUAL, _LOOSE = 1.3, 1.75, 2.6  # priors' standard deviations, as factors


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


def _each(prefix: str, meaning: str, **priors: float) -> Iterator[Constant]:
    return (
        _cost(f"{prefix}_{name}", prior, meaning.format(name)) for name, prior in priors.items()
    )


CONSTANTS = (
    # GPU memory and arithmetic
    _share("vram_share", 0.9, "Share of a card's peak bandwidth that weights stream at", 1.15),
    _share("hbm_share", 0.8, "The same for HBM"),
    _share("integrated_share", 0.85, "The same for unified memory", 1.15),
    *_each(
        "unpack",
        "Vector operations to unpack a {} weight",
        linear=1,
        k_quant=2,
        table=2,
        codebook=3,
    ),
    *_each("unpack", "Factor on unpacking under {}", rocm=1, vulkan=1.3, metal=1.5, sycl=2),
    _share("matrix_share", 0.5, "Share of the matrix units' peak that products reach", 1.6),
    _cost("vector_gain", 1.5, "Product rate over the vector rate, without matrix units"),
    _cost("tile_unpack", 0.02, "Share of the unpacking that each token of a batch repeats", _LOOSE),
    _cost("tile_tokens", 32, "Tokens of padding that a batch pays per touched expert", _LOOSE),
    _cost("activation_passes", 2, "Times that a product's input and output cross VRAM"),
    _cost("state_operations", 50, "Vector operations to update a value of recurrent state", 4.5),
    *_each("product", "Factor on products under {}", rocm=1.3, vulkan=1.5, metal=1.5, sycl=2.5),
    _cost("product_intel", 2, "Factor on products on Intel's matrix units"),
    # GPU attention
    _share("cache_share", 0.8, "Share of peak bandwidth that the KV cache streams at"),
    _cost("cache_unpack", 3, "Vector operations to unpack a quantised cache value", _LOOSE),
    _share(
        "attention_share", 0.4, "Share of the matrix units' peak that attention reaches", _USUAL
    ),
    _cost("narrow_attention", 1, "Factor on attention arithmetic for a few tokens", _LOOSE),
    _cost("score_passes", 4, "Times that scores cross VRAM without flash attention"),
    *_each(
        "attention",
        "Factor on attention arithmetic under {}",
        rocm=1.5,
        vulkan=1.5,
        metal=1,
        sycl=2,
    ),
    # GPU fixed costs
    _cost("matrix_us", 3, "Fixed cost of a dense product"),
    _cost("expert_matrix_us", 5, "Fixed cost of a routed product"),
    _cost("vector_us", 1, "Fixed cost of a norm or a bias"),
    _cost("router_us", 10, "Fixed cost of choosing and summing experts"),
    _cost("attention_us", 15, "Fixed cost of an attention layer"),
    _cost("recurrent_us", 25, "Fixed cost of a recurrent layer"),
    _cost("mixing_us", 40, "Fixed cost of a hyper-connection, compressor or indexer", _LOOSE),
    _cost("batch_fixed", 3, "Factor on fixed costs in a large batch", _LOOSE),
    *_each("fixed", "Factor on fixed costs under {}", rocm=1.7, vulkan=1.5, metal=2, sycl=3),
    _cost("fixed_before_ampere", 1.3, "Factor on CUDA's fixed costs before Ampere"),
    _cost("fixed_blackwell", 0.85, "Factor on CUDA's fixed costs on Blackwell", 1.45),
    _cost("fixed_intel", 1.3, "Factor on fixed costs on Intel GPUs"),
    _cost("fixed_windows", 1.1, "Factor on fixed costs on Windows", _TIGHT),
    _cost("fixed_without_graphs", 1.5, "Factor on fixed costs with graph replay off"),
    # Host memory
    _share("ram_share", 0.8, "Share of the DIMM peak that a desktop reads at"),
    _share("server_ram_share", 0.7, "The same for a server or workstation"),
    _share("cap_share", 0.9, "Share of the CCD or fabric limit that is reached"),
    _share("measured_share", 0.85, "Share of a measured bandwidth that is reached"),
    _share("numa_share", 0.55, "Share that is left over several sockets", 1.45),
    _share("numa_distributed_share", 0.65, "The same with --numa distribute"),
    _cost("core_gbs", 22, "GB/s that one core reads", 1.45),
    _cost("mesh_core_gbs", 10, "The same on Intel's server mesh", 1.45),
    # CPU
    *_each(
        "cpu",
        "Cycles per token for a {} weight",
        float=0.1,
        linear=0.12,
        k_quant=0.12,
        table=0.15,
        codebook=0.3,
    ),
    _cost("cpu_avx512", 0.8, "Factor on CPU arithmetic with AVX-512", 1.45),
    *_each("cpu", "Factor on CPU arithmetic with {}", neon=1.3, sse4=5),
    _cost("cpu_batch", 0.6, "Factor on those cycles in a large batch"),
    _cost("cpu_attention", 0.1, "Cycles per operation of attention", _LOOSE),
    _cost("cpu_matrix_us", 8, "Fixed cost of a product on the CPU, at 4 GHz", _LOOSE),
    _cost("cpu_thread_us", 0.3, "What each thread adds to that", _LOOSE),
    _cost("cpu_recurrent_us", 200, "Fixed cost of a recurrent layer on the CPU", _LOOSE),
    _cost("cpu_across_dies", 1.5, "Factor on those over several CCDs or a mesh"),
    _cost("cpu_smt", 0.2, "Slowdown from two threads on every core", _LOOSE),
    _share("efficiency_core_share", 0.3, "Worth of an efficiency core, in fast cores", 2.1),
    # Between devices
    _cost("visit_us", 80, "A round trip between GPU and CPU, at 4 GHz"),
    _cost("hop_us", 100, "A hand-over between two GPUs, at 4 GHz", _LOOSE),
    _cost("reduce_us", 15, "A round of an all-reduce between running kernels"),
    _cost("remote_us", 500, "An RPC server's handling of one transfer", _LOOSE),
    *_each("visit", "Factor on hand-overs under {}", rocm=1.5, vulkan=3),
    _share("link_share", 0.8, "Share of the link's peak that transfers reach", 1.15),
    _cost("staging_gbs", 25, "GB/s at which pageable memory is staged for upload"),
    _cost("copy_us", 10, "Fixed cost of an upload", _LOOSE),
    *_each("link", "Factor on uploads under {}", vulkan=1.3, sycl=1.3),
    _share("pipeline_share", 0.5, "Share of the ideal overlap between GPUs in prefill", _USUAL),
    _cost("sampling_ms", 1, "Sampling and serving a token"),
    # Overflow
    _cost("spill_knee_mib", 500, "Spilled MiB that are read whole on every step"),
    Constant("spill_reads", 4, _USUAL, 3, 30, "Times that the active share of the rest is read"),
    _share("fault_share", 0.3, "Share of a drive's sequential rate that page faults reach", _LOOSE),
    # Builds
    _cost("fixed_per_year", 0.4, "Growth of the GPU's fixed costs with a build's age", _LOOSE),
    _cost("cpu_per_year", 0.15, "The same for the CPU's", _LOOSE),
    _cost("product_per_year", 0.4, "The same for GPU products", _LOOSE),
    _cost("unfused_recurrent", 3, "Factor on recurrent layers before they had one kernel", _LOOSE),
    # Engines
    *_each("fixed", "Factor on GPU fixed costs in {}", wrapper=1.2, ik=1, tensorsharp=1.3),
    *_each("host", "Factor on reading RAM in {}", ik=0.9, tensorsharp=1, ktransformers=1),
    *_each("arithmetic", "Factor on CPU arithmetic in {}", ik=0.5, ktransformers=0.5),
    _cost("arithmetic_repacked", 0.8, "A further factor with ik_llama.cpp's -rtr", _TIGHT),
    _cost("product_ik", 1, "Factor on GPU products in ik", 1.45),
    _cost("product_fused_moe", 0.9, "A further factor with ik_llama.cpp's -fmoe", _TIGHT),
    _cost("link_tensorsharp", 0.7, "Factor on uploads in tensorsharp"),
)
PRIORS: Constants = {constant.name: constant.prior for constant in CONSTANTS}
