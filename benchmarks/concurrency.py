"""Score how decode scales with sequences, on measurements/concurrency. Exits with 1 beyond 20%.

python benchmarks/concurrency.py
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from simulator import InputError
from simulator.readers.runs.record import Run, job_of
from simulator.studies.stages import load, step_of

PUBLISHED = Path(__file__).parent.parent / "measurements" / "concurrency" / "runs.jsonl"
MOST_MEDIAN = 0.2


class Gain(NamedTuple):
    """A run's total speed over that of the fewest sequences in its series, nearly always one."""

    run: Run
    offloads: bool
    published: float
    predicted: float

    @property
    def error(self) -> float:
        return self.predicted / self.published - 1


def gains_of(series: list[Run]) -> list[Gain]:
    runs = sorted(series, key=lambda run: run.parallel)
    loads = [load(job_of(run)) for run in runs]
    speeds = [float(step_of(loaded, "decode").tok_s) for loaded in loads]
    gains = [
        Gain(run, loaded.uses_host, run.tg / runs[0].tg, speed / speeds[0])
        for run, loaded, speed in zip(runs, loads, speeds, strict=True)
    ]
    return gains[1:]


def summary(name: str, gains: list[Gain]) -> str:
    errors = [gain.error for gain in gains]
    rigs = {gain.run.rig for gain in gains}
    return (
        f"{name}: {len(gains)} points on {len(rigs)} rigs, median error "
        f"{median(map(abs, errors)):.0%}, bias {median(errors):+.0%}, "
        f"worst {max(errors, key=abs):+.0%}"
    )


def main() -> int:
    by_series, gains = defaultdict(list), []
    for line in PUBLISHED.read_text(encoding="utf-8").splitlines():
        run = Run.parse(json.loads(line))
        by_series[f"{run.rig} {run.series}"].append(run)
    for name, series in by_series.items():
        try:
            own = gains_of(series)
        except InputError as error:
            print(f"{name}: not posed: {error}")
            continue
        print(f"{name}:", *(f"{gain.run.parallel}: {gain.error:+.0%}" for gain in own), sep="  ")
        gains += own
    print()
    print(summary("All", gains))
    print(summary("Grades A and B", [gain for gain in gains if gain.run.is_healthy]))
    print(summary("With weights in RAM", [gain for gain in gains if gain.offloads]))
    print(summary("Both", [gain for gain in gains if gain.offloads and gain.run.is_healthy]))
    print(summary("Up to 8 sequences", [gain for gain in gains if gain.run.parallel <= 8]))
    print(summary("More", [gain for gain in gains if gain.run.parallel > 8]))
    print(summary("If no gain were predicted", [gain._replace(predicted=1) for gain in gains]))
    return int(median(abs(gain.error) for gain in gains) > MOST_MEDIAN)


if __name__ == "__main__":
    sys.exit(main())
