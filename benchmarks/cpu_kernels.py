"""Time each ggml type's products on one core, and write measurements/cpu_kernels.csv.

python benchmarks/cpu_kernels.py AVX2_FOLDER AVX512_FOLDER [--write]

Each folder holds libggml-cpu.so and libggml-base.so of one commit of llama.cpp, built on Linux for
that instruction set. Every round times every case, so a machine that drifts slows them all alike.
"""

import csv
import ctypes
import sys
import time
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from simulator.domain.ggml_types import TYPES
from simulator.shipped import data_folder

WEIGHT_TYPES = """
    F32 F16 BF16 Q8_0 Q5_1 Q5_0 Q4_1 Q4_0 Q2_0 Q1_0 Q6_K Q5_K Q4_K Q3_K Q2_K IQ4_NL IQ4_XS MXFP4
    NVFP4 IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S TQ2_0 TQ1_0
"""
ROW, WIDTH, EXPERTS = 2048, 768, 2  # experts of Qwen3-30B-A3B, few enough to stay in the cache
# The tokens that each matrix is multiplied by. A micro-batch of 512 gives 32 to 8 of 128 experts.
TOKENS = {"decode": 1, "prefill_experts": 32, "prefill_dense": 128}
REFERENCE = ("Q4_K", "avx2", "plain", "decode")
ROUNDS = 40
QUANTISED_ROWS = 32  # and then repeated, because codebooks are slow to search


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    """One build's CPU backend, on one thread."""

    def __init__(self, folder: str):
        self.library = ctypes.CDLL(str(Path(folder) / "libggml-cpu.so"))
        self.backend = self.call("backend_cpu_init")
        self.call("backend_cpu_set_n_threads", self.backend, 1)
        repacked = self.library["_Z35ggml_backend_cpu_repack_buffer_typev"]
        repacked.restype = c_void_p
        self.layouts = {
            "plain": self.call("backend_cpu_buffer_type"),
            "repacked": c_void_p(repacked()),
        }

    def call(self, name: str, *arguments: object, returns: type = c_void_p) -> c_void_p:
        function = self.library[f"ggml_{name}"]
        function.restype = returns
        words = [c_int64(one) if isinstance(one, int) else one for one in arguments]
        return c_void_p(function(*words))

    def context(self) -> c_void_p:
        return self.call("init", InitParams(2**20, None, True))

    def fill(self, tensor: c_void_p, values: np.ndarray) -> None:
        self.call("backend_tensor_set", tensor, values.ctypes, 0, values.nbytes)

    def quantised(self, type_name: str) -> np.ndarray:
        kind = TYPES[type_name]
        values = np.random.default_rng(0).normal(0, 0.02, (QUANTISED_ROWS, ROW)).astype(np.float32)
        importance = np.ones(ROW, np.float32)
        rows = np.empty(values.size // kind.block_values * kind.block_bytes, np.uint8)
        shape = (0, QUANTISED_ROWS, ROW)
        self.call("quantize_chunk", kind.id, values.ctypes, rows.ctypes, *shape, importance.ctypes)
        return np.tile(rows, EXPERTS * WIDTH // QUANTISED_ROWS)

    def product(self, type_name: str, layout: str, use: str) -> Callable[[], object] | None:
        """Prepare one product, unless this build has no kernel for that layout."""
        tokens, type_id = TOKENS[use], TYPES[type_name].id
        stored, working = self.context(), self.context()
        inputs = self.call("new_tensor_2d", working, TYPES["F32"].id, ROW, tokens)
        choices = self.call("new_tensor_2d", working, TYPES["I32"].id, EXPERTS, tokens)
        if use == "prefill_dense":
            weights = self.call("new_tensor_2d", stored, type_id, ROW, EXPERTS * WIDTH)
            result = self.call("mul_mat", working, weights, inputs)
        else:
            weights = self.call("new_tensor_3d", stored, type_id, ROW, WIDTH, EXPERTS)
            shared = self.call("reshape_3d", working, inputs, ROW, 1, tokens)
            result = self.call("mul_mat_id", working, weights, shared, choices)
        self.call("backend_alloc_ctx_tensors_from_buft", stored, self.layouts[layout])
        self.call("backend_alloc_ctx_tensors", working, self.backend)
        if not self.call("backend_supports_op", self.backend, result, returns=c_bool):
            return None
        self.fill(weights, self.quantised(type_name))
        self.fill(inputs, np.random.default_rng(1).normal(size=ROW * tokens).astype(np.float32))
        self.fill(choices, np.tile(np.arange(EXPERTS, dtype=np.int32), tokens))
        graph = self.call("new_graph", working)
        self.call("build_forward_expand", graph, result)
        return lambda: self.call("backend_graph_compute", self.backend, graph, returns=c_int)


def cases(builds: dict[str, Ggml]) -> Iterator[tuple[tuple[str, ...], Callable[[], object]]]:
    for type_name in WEIGHT_TYPES.split():
        for isa, build in builds.items():
            for layout in build.layouts:
                for use in TOKENS:
                    if product := build.product(type_name, layout, use):
                        yield (type_name, isa, layout, use), product


def nanoseconds(product: Callable[[], object], tokens: int) -> float:
    """Time one weight for one token. A single token is timed once the weights are in the cache."""
    repeats = 4 if tokens == 1 else 1
    for _ in range(repeats - 1):
        product()
    start = time.thread_time_ns()
    for _ in range(repeats):
        product()
    return (time.thread_time_ns() - start) / (repeats * tokens * ROW * WIDTH * EXPERTS)


def main() -> None:
    products = dict(cases({"avx2": Ggml(sys.argv[1]), "avx512": Ggml(sys.argv[2])}))
    rounds = [
        [nanoseconds(product, TOKENS[case[-1]]) for case, product in products.items()]
        for _ in range(ROUNDS)
    ]
    # Other programs only ever add time, so the fast rounds are the true ones.
    times = dict(zip(products, np.quantile(rounds, 0.1, axis=0), strict=True))
    halves = np.quantile(rounds[::2], 0.1, axis=0) / np.quantile(rounds[1::2], 0.1, axis=0)
    print(f"{REFERENCE}: {times[REFERENCE]:.4f} ns a weight")
    print(f"Odd and even rounds differ by {np.median(abs(halves - 1)):.1%} at the median")

    table = [("type", "isa", "layout", *TOKENS)]
    for kernel in dict.fromkeys(case[:-1] for case in products):
        ratios = [times[(*kernel, use)] / times[REFERENCE] for use in TOKENS]
        table.append((*kernel, *(f"{ratio:.2f}" for ratio in ratios)))
    csv.writer(sys.stdout).writerows(table)
    if "--write" in sys.argv:
        with (data_folder("measurements") / "cpu_kernels.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(table)


if __name__ == "__main__":
    main()
