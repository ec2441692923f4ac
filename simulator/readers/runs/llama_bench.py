"""llama-bench's output, in any of its four formats, as run records."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from simulator.domain.quantities import whole_digits
from simulator.engines.secrets import without_secrets
from simulator.engines.values import TRUTHS
from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named, quant_of_type
from simulator.readers.runs.found import Found
from simulator.readers.runs.named_hardware import (
    backend_named,
    card_of,
    hardware_named,
    system_named,
)
from simulator.units import GIB

# Its field names, and the shorter ones of its Markdown, with the server's flag for each.
_VALUE_FLAGS = {
    "n_gpu_layers": "-ngl", "ngl": "-ngl", "tensor_buft_overrides": "-ot", "ot": "-ot",
    "n_cpu_moe": "-ncmoe", "ncmoe": "-ncmoe", "n_batch": "-b", "n_ubatch": "-ub",
    "n_threads": "-t", "threads": "-t", "type_k": "-ctk", "type_v": "-ctv", "split_mode": "-sm",
    "sm": "-sm", "main_gpu": "-mg", "tensor_split": "-ts", "ts": "-ts", "devices": "-dev",
    "dev": "-dev", "flash_attn": "-fa", "fa": "-fa", "load_mode": "-lm", "lm": "-lm",
    "lazy_mode": "-lzm", "fit_target": "-fitt", "fitt": "-fitt", "fit_min_ctx": "-fitc",
    "fitc": "-fitc", "mla_attn": "-mla", "mla": "-mla", "amb": "-amb", "attn_max_batch": "-amb",
    "rpc_servers": "--rpc", "numa": "--numa",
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
    "-amb": "0",
    "--numa": "disabled",
}
_FORK_COLUMNS = frozenset({"fmoe", "fused_moe", "rtr", "mla", "mla_attn", "amb"})
_SHOWS_EXPERTS = ("n_cpu_moe", "ncmoe", "ot", "fitt", "fitc")
_TEST = re.compile(r"(pp|tg) ?(\d+)(?: ?@ ?d(\d+))?")
_FIRST_REAL_BUILD = 1000  # a shallow clone calls itself build 1


def is_bench_row(columns: Any) -> bool:
    return "avg_ts" in columns or {"test", "t/s"} <= set(columns)


class Surroundings(NamedTuple):
    """What the text around the rows says of them all."""

    machine: Seen
    build: str
    path: str

    @classmethod
    def of(cls, text: str) -> "Surroundings":
        around = re.sub(r'(?m)^[ \t]*["{|].*', "", text)
        printed = re.search(r"^build: \w+ \((\d+)\)", around, re.MULTILINE)
        paths = set(re.findall(r"(?:-m|--model)[ =]+[\"']?([^\s\"',]{1,500}\.gguf)(?!,)", around))
        path = paths.pop() if len(paths) == 1 else ""
        return cls(hardware_named(around), printed[1] if printed else "", path)


def bench_run(row: Mapping[str, Any], tok_s: Any, where: str, around: Surroundings) -> Found | None:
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
    backends = cells.get("backends") or cells.get("backend") or ""
    backend, build = backend_named(backends), cells.get("build_number") or around.build
    # `backends` lists what the program was built with, whether or not it found a device.
    if "backends" in cells and cells.get("gpu_info") == "":
        backend = "cpu"
    is_fork = not _FORK_COLUMNS.isdisjoint(cells)
    has_build = build.isdecimal() and int(build) >= _FIRST_REAL_BUILD
    record = {
        phases[0]: tok_s,
        "tool": "llama-bench",
        "flags": shlex.join(_flags(cells) + ["-dev", "none"] * (backend == "cpu")),
        "depth": sizes.get("d") or 0,
        "prompt_tokens": sizes.get("pp") if phases == ["pp"] else None,
        "source": {"date": cells.get("test_time")},
        "engine": {"name": "ik" * is_fork, "build": f"b{build}" if has_build else None},
    }
    model, names = _model(cells, around.path), cells.get("gpu_info", "").split(", ")
    cards = tuple(card_of(name) for name in names if name and "llvmpipe" not in name)
    machine = around.machine._replace(
        cards=around.machine.cards or cards,
        cpu=cells.get("cpu_info", "").split(", ")[-1] or around.machine.cpu,
        os=around.machine.os or system_named(f"{model.path} {cells.get('gpu_info')}"),
        backend=backend or around.machine.backend,
    )
    may_hide = "test" in cells and cells.keys().isdisjoint(_SHOWS_EXPERTS)
    return Found(where, record, model, machine, has_rpc="RPC" in backends, may_hide_n=may_hide)


def _model(cells: Mapping[str, str], path: str) -> Named:
    def amount(text: str, units: Mapping[str, float]) -> float:
        match = re.fullmatch(r"(\d{1,15}(?:[.,]\d+)?) ?(\w*)", text)
        return float(match[1].replace(",", ".")) * units.get(match[2], 0) if match else 0

    kind = cells.get("model_type") or cells.get("model", "")
    size = cells.get("size") or cells.get("model_size", "")
    params = cells.get("params") or cells.get("model_n_params", "")
    return Named(
        path=without_secrets(cells.get("model_filename", path)),
        architecture=kind.partition(" ")[0],
        params=amount(params, {"": 1, "M": 1e6, "B": 1e9, "T": 1e12}),
        quant=quant_of_type(kind),
        file_gib=amount(size, {"": 1 / GIB, "MiB": 1 / 1024, "GiB": 1}) or None,
    )


def _flags(cells: Mapping[str, str]) -> list[str]:
    words = []
    for name, flag in _VALUE_FLAGS.items():
        if cells.get(name, "").lower() not in ("", _UNSET.get(flag)):
            words += [flag, "999" if (flag, cells[name]) == ("-ngl", "-1") else cells[name]]
    words += [flag for name, flag in _SWITCHES.items() if TRUTHS.get(cells.get(name, "").lower())]
    if TRUTHS.get((cells.get("use_mmap") or cells.get("mmap") or "").lower()) is False:
        words.append("--no-mmap")
    if TRUTHS.get((cells.get("rpk") or cells.get("repack") or "").lower()) is False:
        words += ["--no-repack"] * _FORK_COLUMNS.isdisjoint(cells)
    return words
