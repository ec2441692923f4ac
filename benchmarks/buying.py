"""Time buying searches beside commit 19dc6eb, in CPU time. Exits with 1 if one is too slow.

python benchmarks/buying.py      (in a clone, since it takes the earlier commit from git)
"""

import sys
import tempfile
from pathlib import Path

from against_release import ROOT, checked_out, program

BEFORE = "19dc6eb"  # which had no contest, no MLX and no users
MOST_RATIO, ROUNDS = 1.5, 3
SEARCH = """
import time, simulator as sim
pc, upgrades = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000"), sim.upgrades
start = time.process_time()
upgrades({})
print(time.process_time() - start)
"""
OWNER = '"gpt-oss-120b", pc'
TWO_MODELS = '["gpt-oss-120b", "qwen3.5-122b-a10b"], budget=6000, workload="agent"'
EVERYTHING = ', users=4, kwh_price=0.3, sell={"gpu": 900}, currency="EUR", rate=0.9'
# Each has the arguments of both searches, and those that only this checkout takes.
CASES = {
    "an owner with $1,500": (f"{OWNER}, budget=1500", ""),
    "an owner with no budget": (OWNER, ""),
    "every part and build": (f"{OWNER}, builds=True", ""),
    "the same, with 4 users and all costs": (f"{OWNER}, builds=True", EVERYTHING),
    "builds for two models and an agent": (TWO_MODELS, ""),
}


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as name:
        before = checked_out(BEFORE, Path(name))
        print(f"{'':36} {BEFORE:>8} {'now':>8} {'ratio':>6}")
        for case, (shared, more) in CASES.items():
            old, new = (program(SEARCH.format(text)) for text in (shared, shared + more))
            pairs = [(old(before), new(ROOT)) for _ in range(ROUNDS)]
            then, now = map(min, zip(*pairs, strict=True))
            is_missed = now / then > MOST_RATIO
            missed += is_missed
            verdict = f"at most {MOST_RATIO}{': MISSED' * is_missed}"
            print(f"{case:36} {then:7.2f}s {now:7.2f}s {now / then:6.2f}   {verdict}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
