"""The output of llama-sweep-bench and llama-batched-bench, as tables or as JSON lines."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from simulator.domain.quantities import whole_digits
from simulator.readers.runs.found import Found

SPEEDS = {"pp": ("s_pp_t/s", "speed_pp"), "tg": ("s_tg_t/s", "speed_tg")}
_SETTINGS = {
    "n_kv_max": "-c", "n_batch": "-b", "n_ubatch": "-ub", "flash_attn": "-fa",
    "n_gpu_layers": "-ngl", "n_threads": "-t", "n_threads_batch": "-tb",
}  # fmt: skip


def is_sweep_row(columns: Collection[str]) -> bool:
    return "n_kv" in columns and any(name in columns for name in SPEEDS["tg"])


def stated_settings(text: str) -> dict[str, str]:
    """From the line that either program prints last before its table."""
    line = text[text.rfind("n_kv_max = ") :].partition("\n")[0] if "n_kv_max = " in text else ""
    return dict(re.findall(r"(\w+) = (-?\d+)", line))


def sweep_run(row: Mapping[str, Any], where: str, load: Found) -> Found:
    """`row` has its speeds as numbers, and the settings. `load` is what the log before it says."""
    cells = {name: whole_digits(str(value)) for name, value in row.items()}
    sequences = cells.get("b") or cells.get("pl")
    words = [
        f"{flag} {cells[name]}"
        for name, flag in _SETTINGS.items()
        if name in cells
        and (flag, cells[name]) != ("-ngl", "-1")
        and f" {flag} {cells[name]} " not in f" {load.record['flags']} "
    ]
    record = load.record | {
        "tool": "batched-bench" if sequences else "sweep-bench",
        "flags": " ".join(
            [load.record["flags"], *words, *[f"-np {sequences}"] * bool(sequences)]
        ).strip(),
        "depth": cells.get("pp") if sequences else cells["n_kv"],
        "prompt_tokens": cells.get("pp"),
        "parallel": sequences,
    }
    for phase, names in SPEEDS.items():
        record[phase] = next((row[name] for name in names if row.get(name)), None)
    return load._replace(where=where, record=record, hides_placement=False)
