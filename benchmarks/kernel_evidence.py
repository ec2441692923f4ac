"""Cross-validate with the measured costs of the CPU's kernels, and with judged ones in their place.

python benchmarks/kernel_evidence.py [--without]
"""

import sys
from unittest.mock import patch

from simulator.domain.ggml_types import family
from simulator.fitting.cross_validation import cross_validate
from simulator.fitting.scores import WITH_GRADE_C, scores
from simulator.physics.traffic import cpu_kernels
from simulator.readers.runs.record import shipped_runs
from simulator.studies.validate import load_runs

ROWS = ("decode", "prefill", f"decode, {WITH_GRADE_C}", f"prefill, {WITH_GRADE_C}")


def judged_cost(type_name: str, *_: object) -> float:
    return cpu_kernels.UNMEASURED.get(family(type_name), 1.0)


def main() -> None:
    for score in scores(cross_validate(load_runs(shipped_runs())).trials):
        if score.quantity in ROWS and score.placement in ("offloaded", "cpu"):
            figures = f"{score.median:7.1%} {score.mean_log:7.3f} {score.p90:6.0%}"
            print(f"{score.quantity:22} {score.placement:10} {score.rigs:4} {figures}")


if __name__ == "__main__":
    if "--without" in sys.argv:
        patch.object(cpu_kernels, "_cost", judged_cost).start()
    main()
