"""A cold start must not grow with the catalogue. Exits with 1 if it does.

python benchmarks/catalogue.py
"""

import compileall
import csv
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from run import MACHINE_FLAGS, MOESIM, best_seconds

ROOT = Path(__file__).parents[1]
MODELS = ("gpt-oss-120b", "gemma-3-27b-it", "Qwen3-Coder-30B-A3B-Instruct-Q4_K_M.gguf")
MOST = 1.15


def copy_project(folder: Path, times: int) -> None:
    """The further releases are the listed ones under other names."""
    for part in ("simulator", "hardware_specs", "measurements", "model_specs"):
        shutil.copytree(ROOT / part, folder / part)
    compileall.compile_dir(folder / "simulator", quiet=1)
    for table in ("releases.csv", "hub_files.csv"):
        with (folder / "model_specs" / table).open("r+", encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
            writer = csv.DictWriter(file, list(rows[0]), extrasaction="ignore")
            for copy in range(1, times):
                for number, row in enumerate(rows):
                    name = f"copy{copy}-model{number}-7b-instruct"
                    writer.writerow(row | {"name": name, "other_names": "", "repository": name})


def cold_seconds(folder: Path, model: str) -> float:
    command = [*MOESIM, "predict", model, *MACHINE_FLAGS]
    start = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    return best_seconds(start, repeats=1)


def growth(listed: Path, tenfold: Path, model: str) -> float:
    """The two take turns, so that a busy moment slows both."""
    pairs = [(cold_seconds(tenfold, model), cold_seconds(listed, model)) for _ in range(9)]
    return min(pair[0] for pair in pairs) / min(pair[1] for pair in pairs)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        listed, tenfold = Path(folder, "listed"), Path(folder, "tenfold")
        copy_project(listed, 1)
        copy_project(tenfold, 10)
        ratios = {model: growth(listed, tenfold, model) for model in MODELS}
    for model, ratio in ratios.items():
        print(f"{model:42} {ratio:5.2f}   at most {MOST} {'MISSED' if ratio > MOST else ''}")
    return int(max(ratios.values()) > MOST)


if __name__ == "__main__":
    sys.exit(main())
