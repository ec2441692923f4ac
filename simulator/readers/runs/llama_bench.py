"""llama-bench's output, in any of its four formats, as run records."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from simulator.domain.quantities import whole_digits
from simulator.engines.values import TRUTHS
from simulator.readers.runs.named_hardware import backend_named, cards_named

# Its field names, and the shorter ones of its Markdown, with the server's flag for each.
_VALUE_FLAGS = {
    "n_gpu_layers": "-ngl", "ngl": "-ngl", "tensor_buft_overrides": "-ot", "ot": "-ot",
    "n_cpu_moe": "-ncmoe", "ncmoe": "-ncmoe", "n_batch": "-b", "n_ubatch": "-ub",
    "n_threads": "-t", "threads": "-t", "type_k": "-ctk", "type_v": "-ctv", "split_mode": "-sm",
    "sm": "-sm", "main_gpu": "-mg", "tensor_split": "-ts", "ts": "-ts", "devices": "-dev",
    "dev": "-dev", "flash_attn": "-fa", "fa": "-fa", "load_mode": "-lm", "lm": "-lm",
    "lazy_mode": "-lzm", "fit_target": "-fitt", "fitt": "-fitt", "fit_min_ctx": "-fitc",
    "fitc": "-fitc", "mla_attn": "-mla", "mla": "-mla",
}  # fmt: skip
_SWITCHES = {
    "no_kv_offload": "-nkvo", "nkvo": "-nkvo", "no_op_offload": "--no-op-offload",
    "nopo": "--no-op-offload", "no_host": "--no-host", "noh": "--no-host", "use_direct_io": "-dio",
    "dio": "-dio", "fused_moe": "-fmoe", "fmoe": "-fmoe", "rtr": "-rtr",
}  # fmt: skip
_UNSET = {
    "-ot": "none",
    "-ts": "0",
    "-dev": "auto",
    "-fitt": "0",
    "-fitc": "0",
    "-ncmoe": "0",
    "-mg": "0",
    "-sm": "layer",
}
_TEST = re.compile(r"(pp|tg) ?(\d+)(?: ?@ ?d(\d+))?")
_FIRST_REAL_BUILD = 1000  # a shallow clone calls itself build 1


def is_bench_row(columns: Any) -> bool:
    return "avg_ts" in columns or {"test", "t/s"} <= set(columns)


def bench_record(row: Mapping[str, Any], tok_s: float, text: str) -> dict[str, Any] | None:
    """None for a test of prompt and generation together, whose one speed says neither."""
    cells = {name: whole_digits(str(value).strip()) for name, value in row.items()}
    if "test" in cells:
        test = _TEST.fullmatch(cells["test"].lower())
        sizes = {test[1]: test[2], "d": test[3]} if test else {}
    else:
        sizes = {"pp": cells.get("n_prompt"), "tg": cells.get("n_gen"), "d": cells.get("n_depth")}
    phases = [phase for phase in ("pp", "tg") if sizes.get(phase) not in (None, "0")]
    if len(phases) != 1:
        return None
    backend = backend_named(cells.get("backends") or cells.get("backend") or "")
    printed = re.search(r"^build: \w+ \((\d+)\)", text, re.MULTILINE)
    build = cells.get("build_number") or (printed[1] if printed else "")
    size = re.fullmatch(r"([\d.]+) GiB", cells.get("size", ""))
    cards = [name.strip() for name in cells.get("gpu_info", "").split(",") if name.strip()]
    return {
        phases[0]: tok_s,
        "tool": "llama-bench",
        "flags": shlex.join(_flags(cells) + ["-dev", "none"] * (backend == "cpu")),
        "depth": sizes.get("d"),
        "prompt_tokens": sizes.get("pp") if phases == ["pp"] else None,
        "source": {"date": cells.get("test_time")},
        "engine": {
            "build": f"b{build}" if build.isdecimal() and int(build) >= _FIRST_REAL_BUILD else None,
            "backend": backend,
        },
        "model": {
            "path": cells.get("model_filename"),
            "file_gib": size[1]
            if size
            else int(cells["model_size"]) / 2**30
            if cells.get("model_size", "").isdecimal()
            else None,
        },
        "hardware": {
            "gpus": cards or cards_named(text),
            "cpu": cells.get("cpu_info", "").split(", ")[-1],
        },
    }


def _flags(cells: Mapping[str, str]) -> list[str]:
    words = []
    for name, flag in _VALUE_FLAGS.items():
        if cells.get(name, "").lower() not in ("", _UNSET.get(flag)):
            words += [flag, "999" if (flag, cells[name]) == ("-ngl", "-1") else cells[name]]
    words += [flag for name, flag in _SWITCHES.items() if TRUTHS.get(cells.get(name, "").lower())]
    if TRUTHS.get((cells.get("use_mmap") or cells.get("mmap") or "").lower()) is False:
        words.append("--no-mmap")
    return words
