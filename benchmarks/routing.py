"""Time the replay of a long trace, in CPU seconds. Exits with 1 if a target is missed.

python benchmarks/routing.py
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import simulator
from simulator.domain.routing import Policy
from simulator.readers.routing import with_routing

MODEL, BLOCKS, EXPERTS, USED = "qwen3-30b-a3b", 48, 128, 8
TOKENS, MOST_SECONDS, MOST_MB, MOST_GROWTH = 100_000, 10, 1000, 12


def write_trace(path: Path, tokens: int) -> Path:
    """Each choice comes from its own eighth of the experts, so that a token's all differ."""
    each = EXPERTS // USED
    random = np.random.default_rng(0)
    draws = random.integers(each, size=(2, tokens, BLOCKS, USED), dtype=np.int16)
    np.savez(path, experts=draws.min(axis=0) + each * np.arange(USED, dtype=np.int16))
    return path


def seconds_of(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def curves(path: Path, *policies: Policy) -> None:
    model = with_routing(simulator.load_model(MODEL), path)
    for policy in policies:
        model.routing.hit_curves(model.choice, policy)


def sweep(path: Path) -> None:
    machine = simulator.machine(gpu="RTX 4090", cpu="Ryzen 9 7950X", ram="64GB DDR5-6000")
    shares = np.linspace(0, 1, 50).tolist()
    simulator.sweep(MODEL, machine, "-cmoe", hot_experts=shares, routing=path, expert_policy="lru")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        short = write_trace(Path(folder, "short.npz"), TOKENS // 10)
        long = write_trace(Path(folder, "long.npz"), TOKENS)
        of_short = seconds_of(lambda: curves(short, Policy.STATIC, Policy.LRU))
        of_long = seconds_of(lambda: curves(long, Policy.STATIC, Policy.LRU))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_mb = peak / (1e6 if sys.platform == "darwin" else 1e3)
        print(f"Reading, static and LRU: {of_long:.1f} s, {peak_mb:.0f} MB")
        print(f"Over a tenth of the tokens: {of_long / of_short:.1f}")
        for policy in (Policy.LFU, Policy.ORACLE):
            print(f"{policy}: {seconds_of(partial(curves, long, policy)):.1f} s more")
        unread = write_trace(Path(folder, "unread.npz"), TOKENS)
        of_sweep = seconds_of(lambda: sweep(unread))
        print(f"A sweep over 50 hot shares, with its prefill: {of_sweep:.1f} s")
    is_met = of_long <= MOST_SECONDS and peak_mb <= MOST_MB and of_long <= MOST_GROWTH * of_short
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
