"""Fit measurements/routing_fits.csv, and check routing against other people's traces.

python benchmarks/routing_evidence.py FOLDER [--write]

FOLDER holds traces/ and counts/, each with an index.csv that credits its files, and the tables
hit-rates.csv and distinct.csv, which were computed from the traces by other code.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from simulator.domain.model_notes import StatedSkew
from simulator.domain.routing import Analytical, Choice, Locality, Policy, Routing
from simulator.domain.routing.base import hottest_first
from simulator.domain.routing.counts import routing_of_counts, without_noise
from simulator.domain.routing.replay import counted
from simulator.domain.routing.trace import Trace, replayed
from simulator.readers.files import data_folder
from simulator.readers.model.routing import FIGURES, Fits, Kind, routing_from

SHARES = (0.1, 0.25, 0.5, 0.75)
BATCHES = (2, 8, 32, 128, 512)
LONG_TOKENS = 1000  # a shorter trace is one prompt, which overstates the skew
FEWEST_TOKENS = 50
KINDS = {
    "deepseek-v2-lite": Kind("deepseek2", 27, 64, True),
    "gemma-4-26b-a4b": Kind("gemma4", 30, 128, False),
    "glm-5.2": Kind("glm-dsa", 78, 256, True),
    "gpt-oss-120b": Kind("gpt-oss", 36, 128, False),
    "gpt-oss-20b": Kind("gpt-oss", 24, 32, False),
    "kimi-linear-48b-a3b": Kind("kimi-linear", 27, 256, True),
    "mixtral-8x7b": Kind("llama", 32, 8, False),
    "olmoe-1b-7b": Kind("olmoe", 16, 64, False),
    "phi-3.5-moe": Kind("phimoe", 32, 16, False),
    "qwen1.5-moe-a2.7b": Kind("qwen2moe", 24, 60, True),
    "qwen2-57b-a14b": Kind("qwen2moe", 28, 64, True),
    "qwen3-30b-a3b": Kind("qwen3moe", 48, 128, False),
    "qwen3-next-80b-a3b": Kind("qwen3next", 48, 512, True),
    "qwen3.8-flash-next": Kind("qwen4exp", 48, 512, True),
}


class Text(NamedTuple):
    """What one text showed of one model."""

    model: str
    choice: Choice
    credit: str
    static: dict[int, float]  # hit rates by slots
    lru: dict[int, float]
    trace: Trace | None = None


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_traces(folder: Path) -> dict[str, Trace]:
    traces = {}
    for row in rows_of(folder / "traces" / "index.csv"):
        arrays = np.load(folder / "traces" / row["file"])
        experts = arrays["experts"]
        starts = np.unique(arrays.get("sequence", np.zeros(1)), return_index=True)[1]
        trace = Trace(experts, int(row["n_experts"]), starts, StatedSkew(0), Analytical())
        traces[row["file"].removesuffix(".npz")] = trace
    return traces


def read_counts(folder: Path, row: dict[str, str]) -> np.ndarray:
    counts = np.zeros((1024, int(row["n_experts"])))
    for cell in rows_of(folder / "counts" / row["file"]):
        counts[int(cell["layer"]), int(cell["expert"])] = float(cell["count"])
    return counts[counts.any(axis=1)]


def choice_of(trace: Trace) -> Choice:
    return Choice(trace.n_experts, trace.used)


def at_slots(curves: np.ndarray) -> dict[int, float]:
    n_experts = curves.shape[1] - 1
    return {slots: curves[:, slots].mean() for slots in (round(s * n_experts) for s in SHARES)}


def read_texts(folder: Path, traces: dict[str, Trace]) -> list[Text]:
    texts = []
    for row in rows_of(folder / "traces" / "index.csv"):
        trace = traces[row["file"].removesuffix(".npz")]
        if len(trace.experts) < FEWEST_TOKENS:
            continue
        static, lru = (at_slots(replayed(trace, p)) for p in (Policy.STATIC, Policy.LRU))
        if len(trace.experts) < LONG_TOKENS:  # It never fills the larger caches.
            filled = trace.touched(choice_of(trace), len(trace.experts) // 2, 1).mean()
            static, lru = {}, {n: rate for n, rate in lru.items() if n <= filled * trace.n_experts}
        texts.append(Text(model_of(row), choice_of(trace), credit(row), static, lru, trace))
    for row in rows_of(folder / "counts" / "index.csv"):
        choice = Choice(int(row["n_experts"]), int(row["top_k"]))
        static = at_slots(hottest_first(without_noise(read_counts(folder, row))))
        texts.append(Text(model_of(row), choice, credit(row), static, {}))
    published = defaultdict(list)
    for row in rows_of(data_folder("measurements") / "routing.csv"):
        published[row["model"].lower()].append(row)
    for model, rows in published.items():
        choice = Choice(int(rows[0]["experts"]), int(rows[0]["used"]))
        lru = {int(row["slots"]): 1 - float(row["lru_miss_rate"]) for row in rows}
        texts.append(Text(model, choice, "the LRU miss rates in routing.csv", {}, lru))
    return texts


def model_of(row: dict[str, str]) -> str:
    return row["file"].partition("--")[0]


def credit(row: dict[str, str]) -> str:
    return f"{row['tokens']} tokens by {row['author']} (licence: {row['licence']}), {row['url']}"


def misses(routing: Routing, text: Text, policy: Policy) -> list[float]:
    """Give predicted minus measured hit rates. With the hot set known, static is as LFU."""
    curve = routing.hit_curves(text.choice, policy).mean(axis=0)
    measured = text.lru if policy is Policy.LRU else text.static
    return [curve[slots] - rate for slots, rate in measured.items()]


def batch_misses(routing: Routing, text: Text, batches: tuple[int, ...] = BATCHES) -> list[float]:
    """Give predicted minus replayed shares of the experts that a batch touches."""
    if not text.trace:
        return []
    gaps = [
        routing.touched(text.choice, tokens, 1) - text.trace.touched(text.choice, tokens, 1)
        for tokens in batches
        if tokens <= len(text.trace.experts) // 2
    ]
    return [gap.mean() for gap in gaps]


def fitted(texts: list[Text]) -> Fits:
    """Fit each model's skew to its static hit rates, and then its locality to LRU and batches."""
    fits: dict[Kind, dict[str, float]] = defaultdict(dict)
    for model, kind in KINDS.items():
        if own := [text for text in texts if text.model == model and text.static]:
            fits[kind]["skew"] = best_skew(own)
    skews = {kind: {"repeat": 0.0, "drift": 0.0, **figures} for kind, figures in fits.items()}
    for model, kind in KINDS.items():
        if own := [text for text in texts if text.model == model and text.lru]:
            fits[kind] |= best_locality(own, routing_from(skews, kind).skew)._asdict()
    return dict(fits)


def best_skew(texts: list[Text]) -> float:
    def errors(figures: np.ndarray) -> np.ndarray:
        return np.concatenate([misses(Analytical(figures[0]), t, Policy.LFU) for t in texts])

    return round(float(least_squares(errors, [0.5], bounds=(0, 3)).x[0]), 3)


def best_locality(texts: list[Text], skew: float) -> Locality:
    def errors(figures: np.ndarray) -> np.ndarray:
        routing = Analytical(skew, Locality(*figures))
        return np.concatenate(
            [misses(routing, t, Policy.LRU) + batch_misses(routing, t) for t in texts]
        )

    best = least_squares(errors, [0.3, 0.5], bounds=([0, 0], [0.95, 20]), diff_step=1e-3)
    return Locality(*best.x.round(3).tolist())


def write(texts: list[Text]) -> None:
    path = data_folder("measurements") / "routing_fits.csv"
    fits = fitted(texts)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["model", *Kind._fields, *FIGURES, "sources"])
        for model, kind in KINDS.items():
            figures = [fits[kind].get(name, "") for name in FIGURES]
            sources = " | ".join(dict.fromkeys(t.credit for t in texts if t.model == model))
            has_shared = "yes" if kind.has_shared_expert else "no"
            writer.writerow([model, *kind[:3], has_shared, *figures, sources])


def show(what: str, errors: list[float]) -> None:
    points = [100 * abs(error) for error in errors]
    print(
        f"{what}: median {median(points):.2f} points, worst {max(points):.2f}, "
        f"bias {100 * fmean(errors):+.2f}, of {len(points)}"
    )


def check_replay(folder: Path, traces: dict[str, Trace]) -> None:
    errors = []
    for row in rows_of(folder / "hit-rates.csv"):
        trace, slots = traces[row["trace"]], int(row["slots"])
        policy = Policy(row["policy"].replace("belady", "oracle"))
        errors.append(replayed(trace, policy)[:, slots].mean() - float(row["hit_rate"]))
        reported = trace.hit_curves(choice_of(trace), policy)[:, slots].mean()
        if abs(reported - float(row["hit_rate"])) > 0.01:
            print(f"  {row['trace']}, {policy}, {slots} slots: {reported:.4f}, {row['hit_rate']}")
    show("Replay against hit-rates.csv (answers over 1 point off are above)", errors)
    errors = []
    for row in rows_of(folder / "distinct.csv"):
        trace = traces[row["trace"]]
        touched = trace.touched(choice_of(trace), int(row["window_tokens"]), 1).mean()
        errors.append(touched - float(row["share_of_experts"]))
    show("Replay against distinct.csv", errors)


def check_formula(texts: list[Text]) -> None:
    """No figure is scored on a text that it was fitted to."""
    errors = defaultdict(list)
    with_lru = [text for text in texts if text.lru]
    for model, kind in KINDS.items():
        others = [text for text in texts if text.model != model]
        own = [text for text in with_lru if text.model == model]
        default = routing_from(fitted(others), kind)
        for text in own:
            errors["The default's LRU, each model left out"] += misses(default, text, Policy.LRU)
            if text.trace:
                check_on_trace(default, text, text.trace, errors)
            skew = best_skew([text]) if text.static else default.skew
            routing = Analytical(skew, best_locality([text], skew))
            for other in own:
                if other is not text:
                    found = misses(routing, other, Policy.LRU)
                    errors["LRU, fitted on one text and scored on another"] += found
                    if text.static and other.static:
                        errors["  of those, both being long traces"] += found
    for what, found in sorted(errors.items()):
        show(what, found)


def check_on_trace(
    default: Analytical, text: Text, trace: Trace, errors: dict[str, list[float]]
) -> None:
    choice, half = text.choice, len(trace.experts) // 2
    errors["The default's touched share"] += batch_misses(default, text)
    for policy in (Policy.LFU, Policy.ORACLE):
        gaps = default.hit_curves(choice, policy) - trace.hit_curves(choice, policy)
        errors[f"The default's {policy}"] += [gaps[:, slots].mean() for slots in text.lru]
    first_half = np.array([counted(block[:half], trace.n_experts) for block in trace.blocks])
    counts = routing_of_counts(first_half.astype(float), choice, default, trace.note)
    length = "long" if len(trace.experts) >= LONG_TOKENS else "short"
    for policy in (Policy.STATIC, Policy.LRU):
        gaps = counts.hit_curves(choice, policy) - trace.hit_curves(choice, policy)
        errors[f"Counts of a {length} trace, {policy}"] += [gaps[:, n].mean() for n in text.lru]


def check_long_batches(folder: Path, texts: list[Text]) -> None:
    """The length of a subject was chosen on these, so they are no test of it."""
    fits = fitted(texts)
    shipped = {model: routing_from(fits, kind) for model, kind in KINDS.items()}
    errors = [e for t in texts for e in batch_misses(shipped[t.model], t, (512, 1024, 2000))]
    show("The shipped share that 512 to 2,000 tokens touch", errors)
    errors = []
    for row in rows_of(folder / "counts" / "index.csv"):
        choice = Choice(int(row["n_experts"]), int(row["top_k"]))
        touched = shipped[model_of(row)].touched(choice, int(row["tokens"]), 1).mean()
        errors.append(touched - (read_counts(folder, row) > 0).mean())
    show("The shipped share that a whole counted text touches", errors)


def main() -> None:
    folder = Path(sys.argv[1])
    traces = read_traces(folder)
    texts = read_texts(folder, traces)
    if "--write" in sys.argv:
        write(texts)
    check_replay(folder, traces)
    check_formula(texts)
    check_long_batches(folder, texts)


if __name__ == "__main__":
    main()
