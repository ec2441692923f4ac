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
from simulator.readers.runs.formats import benchy
from simulator.readers.runs.formats.named_hardware import (
    backend_named,
    backends_named,
    card_of,
    hardware_named,
    system_named,
)
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found
from simulator.readers.runs.notes import ColumnLeftOut, CombinedTestsLeftOut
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
_READ = {*_VALUE_FLAGS, *_SWITCHES, "mmap", "rpk", "repack", "model", "size", "params", "backend"}
_HARMLESS = {"test", "t/s", "cpu_mask", "cpu_strict", "poll", "note", "notes", "comment"}
_TEST = re.compile(r"(pp|tg) ?(\d+)(?: ?@ ?(?:d|pp)(\d+))?")  # ik_llama.cpp writes tg128@pp512
_BUILD = re.compile(r"^build: \w+ \((\d+)\)", re.MULTILINE)
_FIRST_REAL_BUILD = 1000  # a shallow clone calls itself build 1


def from_json(row: Mapping[str, Any], line: int, output: Output) -> list[Found] | None:
    return _runs(row, row.get("avg_ts"), line, output, output.machine) if _is_row(row) else None


def from_tables(output: Output) -> list[Found]:
    """The devices are printed above a table, and its build below it."""
    tables = output.printed_tables(_is_row)
    starts = [0, *(table.line for table in tables), len(output.lines)]
    found, machine = [], output.machine
    builds = set(_BUILD.findall(output.text))
    only_build = builds.pop() if len(builds) == 1 else ""
    for table, previous, following in zip(tables, starts, starts[2:], strict=False):
        above = hardware_named(output.around(previous, table.line))
        if above.cards:
            machine = above._replace(os=above.os or machine.os)
        build = _BUILD.search(output.around(table.line, following))
        shared = {"build_number": build[1] if build else only_build}
        if "gpu_info" in table.columns:
            shared["gpu_info"] = ""  # An empty cell means that there is no GPU.
        if "test" in table.columns:
            unread = [column for column in table.columns if column not in _READ | _HARMLESS]
            output.warnings += [ColumnLeftOut(output.origin, column) for column in unread]
        for row in output.whole_rows(table):
            if tok_s := output.speed(table, row, "t/s" if "t/s" in table.columns else "avg_ts"):
                runs = _runs(shared | row.cells, tok_s, row.line, output, machine)
                found += [run._replace(line=table.line) for run in runs]
            else:
                output.leave_out(row.line, "no speed")
    return found


def _is_row(columns: Collection[str]) -> bool:
    is_own = "avg_ts" in columns or {"test", "t/s"} <= set(columns)
    return is_own and not benchy.is_header(columns)


def _runs(
    row: Mapping[str, Any], tok_s: Any, line: int, output: Output, around: Seen
) -> list[Found]:
    """A test of prompt and generation together gives no run, since its one speed says neither."""
    cells = {name: whole_digits(str(value).strip()) for name, value in row.items()}
    sizes = {"pp": cells.get("n_prompt"), "tg": cells.get("n_gen"), "d": cells.get("n_depth")}
    if test := _TEST.fullmatch(cells.get("test", "").lower()):
        sizes = {test[1]: test[2], "d": test[3]}
    phases = [phase for phase in ("pp", "tg") if sizes.get(phase) not in (None, "0")]
    if len(phases) != 1:
        if phases or "+" in cells.get("test", ""):
            output.warnings.append(CombinedTestsLeftOut())
        else:
            output.leave_out(line, "unknown test")
        return []
    backends = cells.get("backends") or cells.get("backend") or ""
    backend, build = backend_named(backends), cells.get("build_number", "")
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
    model = _model(cells)
    found = Found(
        output.where(line),
        record,
        model,
        _machine(cells, around, model.path, backend),
        "bench",
        line,
        unset=_unset_flags(cells),
        backends=backends_named(backends),
        has_rpc="RPC" in backends,
        may_hide_n="test" in cells and cells.keys().isdisjoint(_SHOWS_EXPERTS),
    )
    return [found]


def _machine(cells: Mapping[str, str], around: Seen, path: str, backend: str | None) -> Seen:
    gpus = cells.get("gpu_info", "")
    cards = tuple(card_of(name) for name in gpus.split(", ") if name and "llvmpipe" not in name)
    return around._replace(
        cards=around.cards or cards,
        cpu=cells.get("cpu_info", "").split(", ")[-1] or around.cpu,
        os=around.os or system_named(f"{path} {gpus}"),
        backend=backend or around.backend,
    )


def _model(cells: Mapping[str, str]) -> Named:
    def amount(text: str, units: Mapping[str, float]) -> float:
        match = re.fullmatch(r"(\d{1,15}(?:[.,]\d+)?) ?(\w*)", text)
        return float(match[1].replace(",", ".")) * units.get(match[2], 0) if match else 0

    kind = cells.get("model_type") or cells.get("model", "")
    size = cells.get("size") or cells.get("model_size", "")
    params = cells.get("params") or cells.get("model_n_params", "")
    return Named(
        path=without_secrets(cells.get("model_filename", "")),
        architecture=kind.partition(" ")[0],
        params=amount(params, {"": 1, "M": 1e6, "B": 1e9, "T": 1e12}),
        quant=quant_of_type(kind),
        file_gib=amount(size, {"": 1 / GIB, "MiB": 1 / 1024, "GiB": 1}) or None,
    )


def _unset_flags(cells: Mapping[str, str]) -> str:
    unset = [
        f"{flag} {cells[name]}"
        for name, flag in _VALUE_FLAGS.items()
        if name in cells and cells[name].lower() == _UNSET.get(flag) and flag != "-dev"
    ]
    off = [f"{flag} 0" for name, flag in _SWITCHES.items() if cells.get(name) in ("0", "False")]
    return " ".join([*unset, *off])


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
