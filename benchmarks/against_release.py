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

RELEASE = "15d931d"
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
# Plans as people ask for them, with nothing stated and with a workload, on one card and on several.
PLANS = """
import time, simulator as sim
pc = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000")
pair = sim.machine(gpu=["RTX 3090", "RTX 4090"], cpu="7950X", ram="128GB DDR5-5600")
server = sim.machine(gpu="4x RTX 3090", cpu="EPYC 7532", ram="512GB DDR4-3200")
cases = [("gpt-oss-120b", pc), ("glm-4.5-air", pc), ("qwen3-30b-a3b", pc), ("qwen3-32b", pc)]
cases += [("qwen3.5-122b-a10b", pair), ("deepseek-v3", server)]
cases, plan = [(sim.load_model(name), machine) for name, machine in cases], sim.plan
start = time.perf_counter()
for model, machine in cases:
    plan(model, machine)
    plan(model, machine, workload="document")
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


def program(text: str, *arguments: str) -> Timer:
    return lambda folder: float(python(folder, "-c", text, *arguments))


def checked_out(commit: str, folder: Path) -> Path:
    """Put that commit in the folder, and compile it and this checkout, as an installation does."""
    archive = subprocess.check_output(["git", "archive", "--format=zip", commit], cwd=ROOT)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    if "texttable" in (folder / "pyproject.toml").read_text("utf-8"):  # which only it needs
        python(folder, "-m", "pip", "install", "--target", ".", "texttable")
    for root in (folder, ROOT):
        compileall.compile_dir(root / "simulator", quiet=1)
    return folder


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        release = checked_out(RELEASE, Path(name))
        runs = str(release / "measurements" / "runs.jsonl")
        one_card = program(SWEEP, "gpt-oss-120b", "RTX 3090", "linux")
        two_cards = program(SWEEP, "qwen3.5-122b-a10b", "2x 3090", "windows")
        # Each with its repeats, and the most time that it may take over the release's.
        cases = {
            "sweep over N, ctx and ubatch": (one_card, 7, 1.1),
            "the same, two cards that spill": (two_cards, 7, 1.1),
            "batch over the release's runs": (command("batch", runs), 5, 1.1),
            "twelve plans": (program(PLANS), 5, 1.1),
            "cold plan": (command("plan", "gpt-oss-120b", *PC), 15, 1.25),
            "cold predict": (command(*PREDICT), 30, 1.5),
        }
        missed = 0
        print(f"{'':32} {RELEASE:>9} {'now':>9} {'ratio':>9}")
        for case, (timer, repeats, limit) in cases.items():
            pairs = [(timer(release), timer(ROOT)) for _ in range(repeats)]
            then, now = map(min, zip(*pairs, strict=True))
            is_missed = now / then > limit
            missed += is_missed
            verdict = f"at most {limit}: MISSED" if is_missed else f"at most {limit}"
            print(f"{case:32} {then:8.3f}s {now:8.3f}s {now / then:9.2f}   {verdict}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
