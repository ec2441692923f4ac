"""Each stated limit must hold within 2 GB and about a minute. Exits with 1 if one does not.

python benchmarks/limits.py
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from run import MACHINE_FLAGS, MOESIM, peak_mb

MOST_SECONDS, MOST_MB = 75, 2000
SWEEP = ["sweep", "gpt-oss-120b", "--vary", "n_cpu_moe=12:36"]


def bench_rows(path: Path, rows: int) -> str:
    """Made-up llama-bench output, no two rows alike."""
    row = {"model_filename": "gpt-oss-120b-mxfp4.gguf", "n_gpu_layers": 99, "n_gen": 128}
    lines = (
        json.dumps(row | {"n_cpu_moe": 24 + n % 13, "n_depth": n // 13 * 8, "avg_ts": 30 + n % 3})
        for n in range(rows)
    )
    path.write_text("\n".join(lines))
    return str(path)


def commands(folder: Path) -> dict[str, list[str]]:
    rates = ["--vary", "ram_mts=4000:8990:10"]
    with_machine = {
        "1,000 runs, calibrate": ["calibrate", bench_rows(folder / "few.jsonl", 1000)],
        "10,000 runs, calibrate": ["calibrate", bench_rows(folder / "many.jsonl", 10_000)],
        "10,000 runs, diagnose": ["diagnose", str(folder / "many.jsonl")],
        "5 million points, --csv": [
            *SWEEP, *rates, "--vary", "depth=0:3990:10", "--csv", str(folder / "out.csv"),
        ],
        "500,000 points, --json": [*SWEEP, *rates, "--vary", "depth=0:390:10", "--json"],
        "25,000 placements": [*SWEEP, "--vary", "ctx=256:256000:256"],
        "1,000 entries, compare": [
            "compare", *["gpt-oss-120b", "glm-4.5-air", "qwen3-235b-a22b", "qwen3-30b-a3b"] * 50,
            *(f"--quant={name}" for name in ("Q2_K", "Q3_K_M", "Q4_K_M", "Q6_K", "Q8_0")),
        ],
    }  # fmt: skip
    record = {"hardware": {"gpus": ["RTX 3090"], "cpu": "7950X"}, "model": "gpt-oss-120b"}
    records = (json.dumps(record | {"flags": f"-c {4096 + n}"}) for n in range(25_000))
    (folder / "batch.jsonl").write_text("\n".join(records))
    return {name: [*words, *MACHINE_FLAGS] for name, words in with_machine.items()} | {
        "25,000 records, batch": ["batch", str(folder / "batch.jsonl")]
    }


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, words in commands(Path(folder)).items():
            start = time.perf_counter()
            megabytes = peak_mb([*MOESIM, *words])
            seconds = time.perf_counter() - start
            is_missed = seconds > MOST_SECONDS or megabytes > MOST_MB
            missed += is_missed
            print(
                f"{name:26} {seconds:6.1f} s {megabytes:6.0f} MB {'MISSED' * is_missed}", flush=True
            )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
