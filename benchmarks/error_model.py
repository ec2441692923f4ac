"""What the model of errors costs. Exits with 1 if a target is missed.

python benchmarks/error_model.py      (in a clone, since it takes the earlier commit from git)
"""

import sys
import tempfile
from pathlib import Path

from against_release import ROOT, checked_out, command, program
from limits import bench_rows

from run import MACHINE_FLAGS

BEFORE = "19dc6eb"  # the last commit with ranges from tables
MOST_RATIO, MOST_SECONDS, ROUNDS = 1.2, 5, 5
# Each prediction has other flags, so that none is remembered.
PREDICTIONS = """
import sys, time, simulator as sim
model = sim.load_model("gpt-oss-120b")
pc = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000")
runs = [{"flags": f"-ncmoe {n} -c 4096", "tg": 50 - n, "pp": 200} for n in (24, 30, 36)]
calibration = sim.calibrate(runs, model, pc) if sys.argv[1:] else None
sim.predict(model, pc, "-cmoe", calibration=calibration)
start = time.process_time()
for number in range(200):
    flags = f"-ncmoe {24 + number % 13} -c {4096 + 256 * number}"
    sim.predict(model, pc, flags, calibration=calibration).decode.low
print(time.process_time() - start)
"""


def main() -> int:
    results = []
    with tempfile.TemporaryDirectory() as name:
        before = checked_out(BEFORE, Path(name) / "before")
        for case, timer in {
            "a prediction with its range": program(PREDICTIONS),
            "the same, calibrated": program(PREDICTIONS, "calibrated"),
        }.items():
            pairs = [(timer(before), timer(ROOT)) for _ in range(ROUNDS)]
            then, now = map(min, zip(*pairs, strict=True))
            results.append((f"{case}, over {BEFORE}", now / then, MOST_RATIO))
        rows = bench_rows(Path(name) / "runs.jsonl", 1000)
        calibrating = command("calibrate", rows, *MACHINE_FLAGS)
        seconds = min(calibrating(ROOT) for _ in range(ROUNDS))
        results.append(("calibrate on 1,000 runs, s", seconds, MOST_SECONDS))
    for case, value, limit in results:
        print(f"{case:44} {value:6.2f}   at most {limit} {'MISSED' * (value > limit)}")
    return int(any(value > limit for _, value, limit in results))


if __name__ == "__main__":
    sys.exit(main())
