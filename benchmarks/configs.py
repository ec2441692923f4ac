"""Compare models read from configs with the catalogue and with published figures.

python benchmarks/configs.py FOLDER

FOLDER holds the configs, and two tables. index.csv has `file`, `moesim_name` and `total_params`,
the Hub's count. sizes.csv has `config_file`, `quant`, `size` and `unit`, for GGUF files.
"""

import csv
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import simulator
from simulator.domain.model import Model
from simulator.readers.model.configs.checkpoint import Checkpoint, parse_config
from simulator.readers.model.labels import parse_label
from simulator.readers.model.spec import MTP_VARIANT

TOKENS = 32768
UNITS = {"bytes": 1, "MiB": 2**20, "GiB": 2**30, "GB": 1e9}
Errors = dict[str, float]


def rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def report(title: str, errors: Errors, limit: float, named: int = 8) -> None:
    beyond = sorted((n for n in errors if abs(errors[n]) > limit), key=lambda n: -abs(errors[n]))
    sizes = sorted(map(abs, errors.values()))
    print(
        f"{title}: {len(errors) - len(beyond)} of {len(errors)} within {limit:.1%}; median "
        f"{median(sizes):.2%}, 90th percentile {sizes[int(0.9 * len(sizes))]:.2%}"
    )
    for name in beyond[:named]:
        print(f"    {name} {errors[name]:+.1%}")


def context_bytes(model: Model) -> float:
    total = 0.0
    for cache, blocks in model.caches.items():
        cells = (cache.window or TOKENS) / cache.ratio
        each = 2 * cells * (cache.key_values + cache.value_values) + 4 * cache.state_values
        total += 0 if cache.is_borrowed else each * len(blocks)
    return total


def compare(title: str, pairs: dict[str, tuple[Model, Model]]) -> None:
    measures: dict[str, tuple[Callable[[Model], float], float]] = {
        "parameters": (lambda model: model.params, 0.005),
        "weights that are loaded": (lambda model: model.table.n_bytes.sum(), 0.01),
        "context": (context_bytes, 0.01),
    }
    for measure, (of, limit) in measures.items():
        errors = {name: of(own) / of(other) - 1 for name, (own, other) in pairs.items()}
        report(f"{title}, {measure}", errors, limit)


def tower_params(tower: dict[str, Any] | None, width: int) -> float:
    """Count a vision or audio tower roughly: its blocks, and the matrices into the model."""

    def size(*keys: str) -> int:
        return next((int(tower[key]) for key in keys if tower and tower.get(key)), 0)

    hidden = size("hidden_size", "vt_hidden_size")
    inner = size("intermediate_size", "vt_intermediate_size") or 4 * hidden
    blocks = size("num_hidden_layers", "depth", "vt_num_hidden_layers")
    mergers = 1 + len((tower or {}).get("deepstack_visual_indexes") or [])
    merger = 4 * hidden * (4 * hidden + width)
    return blocks * (4 * hidden**2 + 2 * hidden * inner) + mergers * merger


def as_the_hub_counts(checkpoint: Checkpoint, document: dict[str, Any]) -> float:
    spec = checkpoint.spec
    tensors = spec.layout(MTP_VARIANT if spec.variants else "")[1]
    width = checkpoint.model().width
    towers = [tower_params(document.get(f"{kind}_config"), width) for kind in ("vision", "audio")]
    return sum(tensor.params for tensor in tensors) + sum(towers)


def against_counts(index: list[dict[str, str]], read: dict[str, Checkpoint], folder: Path) -> None:
    plain, whole = {}, {}
    for row in index:
        if row["file"] in read and row["total_params"]:
            checkpoint, published = read[row["file"]], int(row["total_params"])
            document = json.loads((folder / row["file"]).read_bytes())
            plain[row["file"]] = checkpoint.model().params / published - 1
            whole[row["file"]] = as_the_hub_counts(checkpoint, document) / published - 1
    report("Published counts, against the GGUF's parameters", plain, 0.01, named=0)
    report("Published counts, with MTP blocks and towers added", whole, 0.01, named=20)


def against_sizes(read: dict[str, Checkpoint], folder: Path) -> None:
    errors: dict[str, Errors] = defaultdict(dict)
    for number, row in enumerate(rows(folder / "sizes.csv")):
        if row["config_file"] in read:
            model = read[row["config_file"]].model(row["quant"])
            error = model.file_bytes / (float(row["size"]) * UNITS[row["unit"]]) - 1
            kind = "standard" if parse_label(row["quant"]).is_standard else "publishers' own"
            for group in ("all", kind):
                errors[group][f"{model.label} (row {number})"] = error
    for group, found in errors.items():
        report(f"File sizes, {group} labels", found, 0.03, named=4 if group == "standard" else 0)


def with_types_hidden(read: dict[str, Checkpoint], folder: Path) -> None:
    """Estimate one model of each known type as if the type were new."""
    pairs, refused = {}, 0
    known = {one.spec.architecture: file for file, one in read.items() if not one.spec.guessed}
    for file in known.values():
        text = re.sub(r'("model_type":\s*")', r"\1new_", (folder / file).read_text("utf-8"))
        try:
            pairs[file] = parse_config(text).model("Q8_0"), read[file].model("Q8_0")
        except simulator.InputError:
            refused += 1
    print(f"With the type hidden, one for each architecture: {refused} of {len(known)} refused")
    compare("Their estimates", pairs)


def main(folder: Path) -> None:
    index, read = rows(folder / "index.csv"), {}
    for row in index:
        name = row["file"].removesuffix(".json").rpartition("--")[2]
        try:
            read[row["file"]] = parse_config((folder / row["file"]).read_bytes(), name, name)
        except simulator.InputError as error:
            print(f"Refused {error!s:.150}")
    guessed = sum(bool(checkpoint.spec.guessed) for checkpoint in read.values())
    print(f"{len(read) - guessed} known, {guessed} estimated, {len(index) - len(read)} refused")
    listed = [row for row in index if row["moesim_name"] and row["file"] in read]
    pairs = {
        row["file"]: (
            read[row["file"]].model("Q8_0"),
            simulator.load_model(row["moesim_name"], "Q8_0"),
        )
        for row in listed
    }
    compare("The catalogue at Q8_0", pairs)
    against_counts(index, read, folder)
    against_sizes(read, folder)
    with_types_hidden(read, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
