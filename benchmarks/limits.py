"""Each stated limit must hold within 2 GB and about a minute. Exits with 1 if one does not.

Reading must also be linear: ten times the rows may take twelve times the CPU's time.

python benchmarks/limits.py [--reading]
"""

import gc
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import simulator
from run import MACHINE_FLAGS, MOESIM, peak_mb
from simulator.readers.runs.reading import read_measured

MOST_SECONDS, MOST_MB = 75, 2000
SWEEP = ["sweep", "gpt-oss-120b", "--vary", "n_cpu_moe=12:36"]
MOST_GROWTH, FEW_ROWS, ROUNDS = 12, 400, 3

_TABLE = "| ngl | test | t/s |\n|--|--|--|\n"
_REQUEST = "slot print_timing: id 0 | task {0} | eval time = 4000.00 ms / {0} tokens\n"
# The start of a made-up file, and its row of each number.
FORMATS: dict[str, tuple[str, Callable[[int], str]]] = {
    "llama-bench table": (_TABLE, lambda n: f"| 99 | tg128 @ d{n} | 30.10 |\n"),
    "a table for each row": (
        "llama-bench -ncmoe 30\n",
        lambda n: f"With -t {1 + n % 16}:\n{_TABLE}| 99 | tg128 @ d{n} | 30.10 |\n\n",
    ),
    "a command for each row": (
        "",
        lambda n: f"llama-bench -ncmoe 30 -d {n}\n{_TABLE}| 99 | tg128 @ d{n} | 30.10 |\n\n",
    ),
    "llama-bench JSON": ("", lambda n: f'{{"n_gen": 128, "n_depth": {n}, "avg_ts": 30}}\n'),
    "sweep table": ("| N_KV | S_TG t/s |\n|--|--|\n", lambda n: f"| {n} | 30.10 |\n"),
    "typed table": ("depth,tg\n", lambda n: f"{n},30\n"),
    "server log": ("", lambda n: _REQUEST.format(100 + n)),
    "router log": ("", lambda n: f"[{41000 + n // 10}] {_REQUEST.format(100 + n)}"),
    "llama-benchy": (
        "| test | t/s | peak t/s |\n|--|--|--|\n",
        lambda n: f"| tg32 @ d{n} | 30.10 | 31.00 |\n",
    ),
    "vllm bench serve": (
        "",
        lambda n: f"Successful requests: 1\nTotal input tokens: {n}\nMean TPOT (ms): 30.00\n",
    ),
    "KoboldCpp": (
        "",
        lambda n: (
            f"CtxLimit:{400 + n}/8192, Amt:90/90, Init:0.01s, Process:1.00s (300.00T/s), "
            "Generate:3.00s (30.00T/s), Total:4.00s\n"
        ),
    ),
    "LM Studio": ("", lambda n: f"30.10 tok/sec - {100 + n} tokens - 0.20s to first token\n"),
}


def reading_seconds(start: str, row: Callable[[int], str], rows: int) -> float:
    text = start + "".join(map(row, range(rows)))
    machine = simulator.machine(gpu="RTX 3090", cpu="7950X", ram="96GB")
    gc.collect()
    began = time.process_time()
    runs, _ = read_measured(text, "gpt-oss-120b", machine)
    seconds = time.process_time() - began
    if len(runs) != rows:
        raise RuntimeError(f"{len(runs)} of {rows} rows were read")
    return seconds


def missed_in_reading() -> int:
    """The two sizes take turns, so that a busy moment slows both."""
    missed = 0
    for name, (start, row) in FORMATS.items():
        few = many = 0.0
        reading_seconds(start, row, FEW_ROWS)  # The first reading loads the catalogues.
        for _ in range(ROUNDS):
            few += reading_seconds(start, row, FEW_ROWS)
            many += reading_seconds(start, row, 10 * FEW_ROWS)
        is_missed = many > MOST_GROWTH * few
        missed += is_missed
        print(f"{name:26} {many / few:6.1f} times as long {'MISSED' * is_missed}", flush=True)
    return missed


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
    missed = missed_in_reading()
    if "--reading" in sys.argv:
        return int(missed > 0)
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
