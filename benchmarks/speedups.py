"""Score the published speed-ups of measurements/speedups.toml. Exits with 1 beyond 25%.

python benchmarks/speedups.py
"""

import sys
import tomllib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import simulator
from simulator.domain.derived import routed
from simulator.domain.model_notes import StatedSkew

PUBLISHED = Path(__file__).parent.parent / "measurements" / "speedups.toml"
MOST_MEDIAN = 0.25


def decode_tok_s(source: dict[str, Any], case: dict[str, Any], side: str) -> float:
    options = dict(case.get(side, {}))
    model = simulator.load_model(**(case.get("model") or source["model"]))
    if options.pop("profiled", False):
        own = replace(model.routing, note=StatedSkew(model.routing.skew))
        model = routed(model, own, "a profile")
    flags = f"{source['flags']} {options.pop('flags', '')}"
    machine = simulator.machine(**source["machine"])
    result = simulator.predict(model, machine, flags, engine=source.get("engine"), **options)
    return result.decode.tok_s


def main() -> int:
    errors, of_no_change = defaultdict(list), []
    print("published  predicted  error")
    for source in tomllib.loads(PUBLISHED.read_text(encoding="utf-8"))["source"]:
        print(f"{source['name']}. {source.get('overlap', '')}")
        for case in source["case"]:
            if "not_posed" in case:
                print(f"{'not posed':>27}  {case['what']}: {case['not_posed']}")
                continue
            published = case["tok_s"][1] / case["tok_s"][0]
            predicted = decode_tok_s(source, case, "after") / decode_tok_s(source, case, "before")
            error = predicted / published - 1
            errors[source["name"]].append(abs(error))
            of_no_change.append(abs(1 / published - 1))
            print(f"{published:8.2f}x {predicted:9.2f}x {error:+6.0%}  {case['what']}")
    every = [error for own in errors.values() for error in own]
    print(f"\nMedian error of {len(every)} speed-ups: {median(every):.0%}")
    print(f"With one median for each source: {median(map(median, errors.values())):.0%}")
    print(f"If no change were predicted: {median(of_no_change):.0%}")
    return int(median(every) > MOST_MEDIAN)


if __name__ == "__main__":
    sys.exit(main())
