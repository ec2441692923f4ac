"""Report the best purchase of each family."""

from collections.abc import Iterator

from simulator.presentation.blocks import BRACKETS, Block, Line, Table, figure, whole
from simulator.presentation.wording.buying import money
from simulator.studies.buying.contest import Contender
from simulator.studies.buying.notes import Family
from simulator.studies.buying.upgrades import Upgrades
from simulator.units import duration

FAMILIES: dict[str, str] = {
    Family.KEEP: "Keep yours",
    Family.ADD: "Add to it",
    Family.DESKTOP: "Desktop",
    Family.SERVER: "Server",
    Family.NO_GPU: "No GPU",
    Family.MAC: "Mac",
    Family.STRIX_HALO: "Strix Halo",
    Family.SPARK: "Spark",
    Family.OTHER_UNIFIED: "Other unified",
    Family.CANDIDATE: "Your offer",
}


def contest(result: Upgrades) -> Iterator[Block]:
    if not (rows := result.contenders):
        return

    unit = "" if result.currency == "USD" else f" {result.currency}"

    def amount(value: float | None) -> str:
        return "" if value is None else money(value, result.currency).removesuffix(unit)

    def bracketed(row: Contender, text: str) -> str:
        return text if row.fits else f"({text})"

    columns = {
        "Kind": [FAMILIES[row.kind] for row in rows],
        "Best of its kind": [_name(row) for row in rows],
        f"Price{unit}": [amount(row.price) for row in rows],
        "To own": [amount(row.owning_cost) for row in rows],
    }
    if result.objective in ("workload", "request"):
        columns["Time"] = [bracketed(row, duration(1 / row._speed)) for row in rows]
    decode = "Each user" if rows[0].wait_s else "Decode"
    columns[decode] = [bracketed(row, figure(row.tok_s)) for row in rows]
    if rows[0].wait_s:
        columns["Wait s"] = [bracketed(row, figure(row.wait_s)) for row in rows]
    elif result.objective not in ("workload", "request"):
        prefills = (row.tuned_prefill_tok_s or row.prefill_tok_s for row in rows)
        columns["Prefill"] = [
            bracketed(*pair) for pair in zip(rows, map(figure, prefills), strict=True)
        ]
    columns["Watts"] = [whole(row.watts) for row in rows]
    columns["Why not"] = [row.why_not or "(pick)" for row in rows]
    used = {heading: cells for heading, cells in columns.items() if any(cells)}
    yield Table("", list(used), list(zip(*used.values(), strict=True)))
    mean = ", each the mean over the models" if len(rows[0].tok_s_by_model) > 1 else ""
    time = f" Time is for the whole {result.objective}." if "Time" in used else ""
    yield Line(f"Speeds are in tok/s{mean}.{time}")
    if not all(row.fits for row in rows):
        yield BRACKETS


def _name(row: Contender) -> str:
    others = {
        f"{row.engine_by_model[model].upper()} {row.quant_by_model[model]}"
        for model in row._commands
    }
    name = "as it is" if row.kind == Family.KEEP else row.name.removesuffix(", no GPU")
    return f"{name} ({', '.join(sorted(others))})" if others else name
