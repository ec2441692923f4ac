"""Speed and memory targets, as ratios within one run. Exits with 1 if one is missed.

python benchmarks/run.py
"""

import compileall
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import psutil

import simulator as sim

MACHINE = {"gpu": "RTX 3090", "cpu": "7950X", "ram": "64GB DDR5-6000"}
MACHINE_FLAGS = [word for name, value in MACHINE.items() for word in (f"--{name}", value)]
MOESIM = [sys.executable, "-m", "simulator"]
FLAGS = "-ngl 99 -ncmoe 24 -c 4096"


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def command_seconds(command: list[str], repeats: int = 5) -> float:
    return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats)


def peak_mb(command: list[str]) -> float:
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        try:
            peak = max(peak, process.memory_info().rss)
        except psutil.Error:
            break
        time.sleep(0.005)
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1e6


def sweep_command(csv: Path, depths: int) -> list[str]:
    """37 values of N by 52 RAM speeds by `depths`: 52 of those make 100,048 points."""
    axes = ["n_cpu_moe=0:36", "ram_mts=3000:8100:100", f"depth=0:{(depths - 1) * 60}:60"]
    varied = [word for axis in axes for word in ("--vary", axis)]
    model = ["sweep", "gpt-oss-120b", *MACHINE_FLAGS]
    return [*MOESIM, *model, *varied, "--csv", str(csv), "--", "-ngl", "99", "-c", "32768"]


def write_large_header(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_embedding_length(32)
    writer.add_token_list([f"token{number}" for number in range(150_000)])
    writer.add_token_merges([f"to ken{number}" for number in range(150_000)])
    writer.add_token_types([1] * 150_000)
    writer.add_tensor("blk.0.attn_q.weight", np.zeros((32, 32), dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(folder: Path) -> list[tuple[str, float, str, float]]:
    """Each result with its target: 'at most' or 'at least' a figure."""
    imports = command_seconds([sys.executable, "-c", "import numpy, pydantic"], 20)
    sweep = command_seconds(sweep_command(folder / "sweep.csv", 52), 3)
    tenfold = command_seconds(sweep_command(folder / "sweep.csv", 520), 1)

    model, machine = sim.load_model("gpt-oss-120b"), sim.machine(**MACHINE)
    single = best_seconds(lambda: sim.predict(model, machine, FLAGS), 50)
    axes = {"n_cpu_moe": range(37), "ram_mts": range(3000, 8200, 100), "depth": range(0, 3120, 60)}
    grid = best_seconds(lambda: sim.sweep(model, machine, FLAGS, **axes)) / (37 * 52 * 52)
    server = sim.machine(gpu="4x RTX 3090", cpu="EPYC 7532", ram="512GB DDR4-3200")
    plan = best_seconds(lambda: sim.plan("deepseek-v3", server, "-c 32768"), 3)
    upgrade = command_seconds([*MOESIM, "upgrade", "gpt-oss-120b", *MACHINE_FLAGS, "--builds"], 2)
    models = ["gpt-oss-120b", "qwen3.5-122b-a10b", "--workload", "agent"]
    building = command_seconds([*MOESIM, "upgrade", *models, "--budget", "6000"], 2)

    write_large_header(header := folder / "vocabulary.gguf")
    ours = best_seconds(lambda: sim.load_model(header))
    theirs = best_seconds(lambda: gguf.GGUFReader(header), 1)
    return [
        ("100,000-point sweep to CSV / imports", sweep / imports, "at most", 10),
        ("its peak memory, MB", peak_mb(sweep_command(folder / "sweep.csv", 52)), "at most", 500),
        ("ten times the points / that sweep", tenfold / sweep, "at most", 10),
        ("one predict call / one grid point", single / grid, "at least", 100),
        ("plan, DeepSeek V3 on four GPUs, s", plan, "at most", 1),
        ("upgrade, every part and whole build, s", upgrade, "at most", 5),
        ("upgrade, $6,000 for two models and an agent, s", building, "at most", 5),
        ("gguf.GGUFReader / our reader, 150k tokens", theirs / ours, "at least", 40),
    ]


def main() -> int:
    compileall.compile_dir(Path(sim.__file__).parent, quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as folder:
        results = measure(Path(folder))
    missed = 0
    for name, value, side, target in results:
        holds = value <= target if side == "at most" else value >= target
        missed += not holds
        print(f"{name:46} {value:8.2f}   {side} {target:<4g} {'' if holds else 'MISSED'}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
