"""Time this checkout beside the released commit, in turns. Exits with 1 if a target is missed.

python benchmarks/against_release.py      (in a clone, since it takes the release from git)
"""

import compileall
import io
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

RELEASE = "99ad1f8"
ROOT = Path(__file__).resolve().parents[1]
PC = ["--gpu", "RTX 3090", "--cpu", "7950X", "--ram", "64GB DDR5-6000"]
PREDICT = ["predict", "gpt-oss-120b", *PC, "--", "-ngl", "99", "-ncmoe", "24", "-c", "4096"]
# The first sweep of a process, so that nothing is remembered from an earlier one.
SWEEP = """
import sys, time, simulator as sim
model, sweep = sim.load_model(sys.argv[1]), sim.sweep
machine = sim.machine(gpu=sys.argv[2], cpu="7950X", ram="128GB DDR5-6000", os=sys.argv[3])
axes = {"ctx": [4096, 8192, 16384, 32768, 65536], "ubatch": [256, 512, 1024, 2048]}
start = time.perf_counter()
sweep(model, machine, "-ngl 99", n_cpu_moe=range(model.n_blocks + 1), **axes)
print(time.perf_counter() - start)
"""

Timer = Callable[[Path], float]


def python(folder: Path, *arguments: str) -> str:
    """Run in that folder, whose `simulator` then comes before the installed one."""
    call = [sys.executable, *arguments]
    return subprocess.run(call, cwd=folder, check=True, capture_output=True, text=True).stdout


def command(*arguments: str) -> Timer:
    def seconds(folder: Path) -> float:
        start = time.perf_counter()
        python(folder, "-m", "simulator", *arguments)
        return time.perf_counter() - start

    return seconds


def sweep(model: str, gpu: str, system: str) -> Timer:
    return lambda folder: float(python(folder, "-c", SWEEP, model, gpu, system))


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        release = Path(name)
        archive = subprocess.check_output(["git", "archive", "--format=zip", RELEASE], cwd=ROOT)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(release)
        for folder in (release, ROOT):
            compileall.compile_dir(folder / "simulator", quiet=1)  # as an installation does
        runs = str(release / "measurements" / "runs.jsonl")
        cases = {
            "sweep over N, ctx and ubatch": (sweep("gpt-oss-120b", "RTX 3090", "linux"), 7, 4),
            "the same, two cards that spill": (
                sweep("qwen3.5-122b-a10b", "2x 3090", "windows"),
                7,
                4,
            ),
            "batch over the release's runs": (command("batch", runs), 5, 2),
            "cold predict": (command(*PREDICT), 30, 1),
        }
        missed = 0
        print(f"{'':32} {RELEASE:>9} {'now':>9} {'speed-up':>9}")
        for case, (timer, repeats, target) in cases.items():
            pairs = [(timer(release), timer(ROOT)) for _ in range(repeats)]
            then, now = map(min, zip(*pairs, strict=True))
            missed += then / now < target
            verdict = f"at least {target}" + " MISSED" * (then / now < target)
            print(f"{case:32} {then:8.3f}s {now:8.3f}s {then / now:9.2f}   {verdict}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
