"""Add a release to the catalogue from its config.json, or renew one that is there.

python -m model_specs.add config.json OWNER/REPOSITORY --date 2026-04-15
"""

import csv
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from simulator.errors import InputError
from simulator.readers.files import read_text
from simulator.readers.model import releases, shapes
from simulator.readers.model.catalogue import shapes_like
from simulator.readers.model.configs.checkpoint import CONFIG_FILE, parse_config
from simulator.readers.model.configs.config import Config, parse_json
from simulator.readers.model.configs.derive import derive
from simulator.readers.model.configs.families import family_of
from simulator.readers.model.configs.keys import judged
from simulator.readers.model.from_spec import build_model
from simulator.readers.model.spec import MTP_VARIANT, ModelSpec

_PACKING = re.compile(r"^nvidia-|-(bf16|fp8|nvfp4|hf)$")
_OFTEN_LEFT_OUT = re.compile(r"-(instruct|it|pt)\b|(-2\d[01]\d|-v0\.\d)$")
_SAME_PARAMS = 1e-4  # Converters differ in a few small vectors.


def add(config: Path, repository: str, date: str = "", source: str = "") -> dict[str, str]:
    """Write the release's row, and its config's figures if no release has its shapes yet."""
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise InputError(f"{repository!r} is not a repository's name, such as Qwen/Qwen3-8B")
    file = config / CONFIG_FILE if config.is_dir() else config
    text, name = read_text(file), _PACKING.sub("", repository.partition("/")[2].lower())
    checkpoint = parse_config(text, name, str(file))
    model = checkpoint.model()
    source = source or f"https://huggingface.co/{repository}/blob/main/{CONFIG_FILE}"

    rows = _read_rows()
    row = _row_of(repository, name, rows)
    if row["shapes"] != row["name"]:
        row["shapes"] = _shared_shapes(checkpoint.spec, row["shapes"]) or row["name"]
    if row["shapes"] == row["name"] and row["name"] not in shapes.spec_names():
        _write_figures(row["name"], _figures(parse_json(text, str(file))))
        row["architecture"], row["params_b"] = model.architecture, f"{model.params / 1e9:.4g}"
    else:
        base = releases.releases()[row["shapes"]]
        row["architecture"], row["params_b"] = base.architecture, f"{base.params_b:.4g}"
    row["repository"], row["date"], row["source"] = repository, date or row["date"], source
    row["context_length"] = str(model.training_context or "")
    row["checkpoint_format"] = row["checkpoint_format"] or checkpoint.format
    row["has_projector"] = "yes" if checkpoint.has_projector else row["has_projector"]
    _write_rows(rows)
    return row


def _row_of(repository: str, name: str, rows: list[dict[str, str]]) -> dict[str, str]:
    """Find the release's row, or else append one."""
    by_name = {one: row for row in rows for one in (row["name"], *row["other_names"].split())}
    by_repository = {row["repository"].lower(): row for row in rows}
    if row := by_repository.get(repository.lower()) or by_name.get(name):
        if row["repository"].lower() not in ("", repository.lower()):
            raise InputError(f"the name {name} is taken, by {row['repository']}")
        return row
    short = _OFTEN_LEFT_OUT.sub("", name)
    rivals = [row for row in rows if _OFTEN_LEFT_OUT.sub("", row["name"]) == short]
    for rival in rivals:  # The short name could now mean either.
        rival["other_names"] = " ".join(n for n in rival["other_names"].split() if n != short)
    is_free = short != name and short not in by_name and not rivals
    other_names = short if is_free else ""
    rows.append(dict.fromkeys(rows[0], "") | {"name": name, "other_names": other_names})
    return rows[-1]


def _shared_shapes(spec: ModelSpec, so_far: str) -> str | None:
    """A release keeps the shapes that it has, if they fit. New ones need the same MTP head too."""
    if so_far and _run_alike(spec, shapes.shapes_named(so_far)):
        return so_far
    for name in shapes_like(build_model(spec).params, spec.architecture):
        other = shapes.shapes_named(name)
        if _run_alike(spec, other) and _has_head(spec) == _has_head(other):
            return name
    return None


def _run_alike(*specs: ModelSpec) -> bool:
    one, other = (build_model(spec, variant="") for spec in specs)
    has_size = abs(one.table.params.sum() / other.table.params.sum() - 1) < _SAME_PARAMS
    has_experts = (one.n_experts, one.experts_used) == (other.n_experts, other.experts_used)
    return bool(has_size and has_experts and one.caches == other.caches)


def _has_head(spec: ModelSpec) -> bool:
    return MTP_VARIANT in spec.variants or build_model(spec).has_mtp_head


def _figures(document: dict[str, Any]) -> dict[str, Any]:
    """Keep the keys that the reader uses or doubts."""
    config = Config(document)
    derive(config, "any")
    telling, doubtful = judged(config.unread())
    kept = {*config.read, *telling, *doubtful} - {"dtype", "torch_dtype", "quantization_config"}
    stated = {k: v for k, v in config.stated.items() if k in kept and not isinstance(v, dict)}
    known = [name for name in config.model_types if family_of([name])]
    return stated | {"model_type": (known or config.model_types[::-1] or [""])[0]}


def _write_figures(name: str, figures: dict[str, Any]) -> None:
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in figures.items()]
    path = releases.FOLDER / shapes.FROM_CONFIGS / f"{name}.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8", newline="\n")


def _read_rows() -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(releases.FOLDER / "releases.csv").splitlines()))


def _write_rows(rows: list[dict[str, str]]) -> None:
    with (releases.FOLDER / "releases.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: row["name"]))


@click.command()
@click.argument("config", type=click.Path(exists=True, path_type=Path))
@click.argument("repository")
@click.option("--date", type=click.DateTime(["%Y-%m-%d"]), help="The day that it came out.")
@click.option("--source", default="", help="Where the config is from, if not from REPOSITORY.")
def main(config: Path, repository: str, date: datetime | None, source: str) -> None:
    """Add the model with this CONFIG, whose maker's weights are in REPOSITORY on the Hub."""
    try:
        row = add(config, repository, f"{date:%Y-%m-%d}" if date else "", source)
    except InputError as error:
        raise click.ClickException(str(error)) from None
    whose = "its own shapes" if row["shapes"] == row["name"] else f"the shapes of {row['shapes']}"
    print(f"{row['name']} is in the catalogue: {row['params_b']}B parameters, with {whose}.")


if __name__ == "__main__":
    main()
