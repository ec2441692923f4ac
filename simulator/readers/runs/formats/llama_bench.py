"""llama-bench's output, in any of its four formats, as run records."""

import re
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from simulator.domain.quantities import whole_digits
from simulator.engines.secrets import without_secrets
from simulator.engines.values import TRUTHS
from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named, quant_of_type
from simulator.readers.runs.formats.found import Found
from simulator.readers.runs.formats.named_hardware import (
    backend_named,
    card_of,
    system_named,
)
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.formats.typed_commands import BENCH, typed_commands, with_command
from simulator.readers.runs.notes import CombinedTestsLeftOut
from simulator.readers.tables import read_tables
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
_AFTER_THE_SPEED = r"\s*(\+/?-|[^\x00-\x7f]).*"  # its spread, in any encoding
_FIRST_REAL_BUILD = 1000  # a shallow clone calls itself build 1


def from_json(row: Mapping[str, Any], where: str, output: Output) -> list[Found] | None:
    return _runs(row, row.get("avg_ts"), where, output) if _is_row(row) else None


def from_tables(output: Output) -> list[Found] | None:
    tables = read_tables(output.text, output.origin, _is_row)
    if not tables:
        return None
    commands = typed_commands(output.text, BENCH, [table.line for table in tables], output.warnings)
    found = []
    for table, command in zip(tables, commands, strict=True):
        speed = "avg_ts" if "avg_ts" in table.columns else "t/s"
        blank = {"gpu_info": ""} if "gpu_info" in table.columns else {}  # It means: no GPU.
        for row in output.whole_rows(table):
            if speed in row.cells:
                tok_s = table.number(row, speed, _AFTER_THE_SPEED)
                runs = _runs(blank | row.cells, tok_s, output.where(row.line), output)
                found += [with_command(run, command) for run in runs]
    return found


def _is_row(columns: Collection[str]) -> bool:
    return "avg_ts" in columns or {"test", "t/s"} <= set(columns)


def _runs(row: Mapping[str, Any], tok_s: Any, where: str, output: Output) -> list[Found]:
    """A test of prompt and generation together gives no run, since its one speed says neither."""
    cells = {name: whole_digits(str(value).strip()) for name, value in row.items()}
    if "test" in cells:
        test = _TEST.fullmatch(cells["test"].lower())
        sizes = {test[1]: test[2], "d": test[3]} if test else {}
    else:
        sizes = {"pp": cells.get("n_prompt"), "tg": cells.get("n_gen"), "d": cells.get("n_depth")}
    phases = [phase for phase in ("pp", "tg") if sizes.get(phase) not in (None, "0")]
    if len(phases) != 1:
        output.warnings.append(CombinedTestsLeftOut())
        return []
    backends = cells.get("backends") or cells.get("backend") or ""
    backend, build = backend_named(backends), cells.get("build_number") or output.build
    # `backends` lists what the program was built with, whether or not it found a device.
    if "backends" in cells and cells.get("gpu_info") == "":
        backend = "cpu"
    is_fork = not _FORK_COLUMNS.isdisjoint(cells)
    has_build = build.isdecimal() and int(build) >= _FIRST_REAL_BUILD
    flags = _flags(cells, is_fork)
    if backend == "cpu":
        flags += ["-dev", "none"]
    record = {
        phases[0]: tok_s,
        "tool": "llama-bench",
        "flags": shlex.join(flags),
        "depth": sizes.get("d") or 0,
        "prompt_tokens": sizes.get("pp") if phases == ["pp"] else None,
        "source": {"date": cells.get("test_time")},
        "engine": {"name": "ik" if is_fork else "", "build": f"b{build}" if has_build else None},
    }
    model = _model(cells, output.model_path)
    machine = _machine(cells, output.machine, model.path, backend)
    may_hide = "test" in cells and cells.keys().isdisjoint(_SHOWS_EXPERTS)
    return [Found(where, record, model, machine, has_rpc="RPC" in backends, may_hide_n=may_hide)]


def _machine(cells: Mapping[str, str], around: Seen, path: str, backend: str | None) -> Seen:
    gpus = cells.get("gpu_info", "")
    cards = tuple(card_of(name) for name in gpus.split(", ") if name and "llvmpipe" not in name)
    return around._replace(
        cards=around.cards or cards,
        cpu=cells.get("cpu_info", "").split(", ")[-1] or around.cpu,
        os=around.os or system_named(f"{path} {gpus}"),
        backend=backend or around.backend,
    )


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


def _flags(cells: Mapping[str, str], is_fork: bool) -> list[str]:
    words = []
    for name, flag in _VALUE_FLAGS.items():
        if cells.get(name, "").lower() not in ("", _UNSET.get(flag)):
            words += [flag, "999" if (flag, cells[name]) == ("-ngl", "-1") else cells[name]]
    truths = {name: TRUTHS.get(cell.lower()) for name, cell in cells.items()}
    words += [flag for name, flag in _SWITCHES.items() if truths.get(name)]
    if False in (truths.get("use_mmap"), truths.get("mmap")):
        words.append("--no-mmap")
    if False in (truths.get("rpk"), truths.get("repack")) and not is_fork:
        words.append("--no-repack")
    return words
