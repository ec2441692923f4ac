"""Tell the formats of measured runs apart, and read each into run records.

To read another tool's results, add a function to one of the two lists. One for text gives the runs
that it finds. One for JSON gives None for an object that is not in its format.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from simulator.domain.notes import Note
from simulator.errors import InputError
from simulator.readers.runs.formats import (
    benchy,
    koboldcpp,
    llama_bench,
    lm_studio,
    mlx_lm,
    replies,
    server_log,
    sweep_bench,
    typed_table,
    vllm_bench,
)
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found
from simulator.readers.runs.json_records import numbered_records
from simulator.readers.runs.notes import ResultLeftOut, RowCutOff, TableLeftOut
from simulator.readers.tables import MAX_ROWS, tables_of_numbers

_HAS_JSON = re.compile(r"^[ \t]*(\[\s*)?\{\s*\"", re.MULTILINE)
_OF_A_BENCHMARK = re.compile('"(avg_ts|speed_tg|prefix_caching_enabled)"')
_SHOWN_COLUMNS = 12
_LACKING = {
    "no TPOT": "the summary needs its line 'Mean TPOT (ms)'",
    "no sizes": "the averages need their line 'Timing with prompt_tokens=...'",
    "no batch size": "batch_generate does not print the size of its batch; use mlx_lm.benchmark -b",
}


def records_in(text: str, origin: str, warnings: list[Note]) -> list[Found]:
    """One text may hold the results of several tools."""
    output = Output(text, origin, [])
    found = _from_json(output)
    if not any(run.program is None for run in found):  # Run records come alone.
        found += [run for read in TEXT_FORMATS for run in read(output)]
        is_alone = not (found or output.table_lines)
        logged = server_log.from_log(output, is_alone)
        found += _typed_or(logged, output) if is_alone and not output.is_log else logged
    if not found:
        raise InputError(_why_nothing(output))
    warnings += output.warnings
    if "--" in text:
        unread = [line for line in tables_of_numbers(text) if "|" in output.lines[line - 1]]
        warnings += [
            TableLeftOut(origin, line) for line in unread if line not in output.table_lines
        ]
    return sorted(found, key=lambda run: run.line)


def _typed_or(logged: list[Found], output: Output) -> list[Found]:
    """Beside an engine's timings, a title such as 'Decode speed' only looks like a header."""
    timed = [run for run in logged if run.record.get("tg")]
    try:
        typed = typed_table.from_tables(output)
    except InputError:
        if not timed:
            raise
        return timed
    return typed + timed if typed else logged


def _why_nothing(output: Output) -> str:
    for note in output.warnings:
        if isinstance(note, ResultLeftOut) and note.why in _LACKING:
            return f"{output.where(note.line)}: {_LACKING[note.why]}"
    if output.table_lines:
        where = output.where(min(output.table_lines))
        return f"{where}: the table has no whole row with a speed of decode or prefill alone"
    for line, headings in tables_of_numbers(output.text).items():
        listed = ", ".join(heading[:30] for heading in headings[:_SHOWN_COLUMNS])
        return (
            f"{output.where(line)}: no measured speed can be read from a table with the columns "
            f"{listed}. {typed_table.NEEDED_COLUMNS}"
        )
    return (
        f"{output.origin} holds no measured speed. It can be the output of llama-bench, "
        "llama-sweep-bench, llama-batched-bench, llama-benchy, vllm bench serve, mlx_lm.generate "
        "or mlx_lm.benchmark; the log or the timings of llama-server, Ollama, KoboldCpp or LM "
        "Studio; run records; or a table with a tg or pp column"
    )


def _from_json(output: Output) -> list[Found]:
    """A tool's JSON may come with chatter or a command. Run records must be JSON throughout."""
    text, origin = output.text, output.origin
    if not _HAS_JSON.search(text) or (output.is_log and not _OF_A_BENCHMARK.search(text)):
        return []
    found, errors = list[Found](), list[tuple[int, InputError]]()
    has_tools = False
    for line, record in numbered_records(text):
        if isinstance(record, InputError):
            errors.append((line, record))
        elif (runs := _from_object(record, line, output)) is not None:
            found += runs
            has_tools = True
        else:
            found.append(Found(output.where(line), record, line=line))  # It is a run record.
        if len(found) > MAX_ROWS:
            raise InputError(f"{origin} has more runs than the limit of {MAX_ROWS:,}")
    if errors and not has_tools:
        if re.search(r"t/s|tok/sec|Successful requests", text) and not text.lstrip().startswith(
            "{"
        ):
            return []  # The JSON is only quoted beside other results.
        raise InputError(f"{origin}: {errors[0][1]}")
    cut_off = [line for line, _ in errors if output.lines[line - 1].lstrip().startswith("{")]
    output.warnings += [RowCutOff(origin, line) for line in cut_off]
    return [run for run in found if run.program] if errors else found


def _from_object(record: Any, line: int, output: Output) -> list[Found] | None:
    if isinstance(record, dict):
        for read in JSON_FORMATS:
            if (found := read(record, line, output)) is not None:
                return found
    return None


TEXT_FORMATS: list[Callable[[Output], list[Found]]] = [
    llama_bench.from_tables,
    sweep_bench.from_tables,
    benchy.from_tables,
    vllm_bench.from_text,
    koboldcpp.from_benchmarks,
    mlx_lm.from_text,
]
JSON_FORMATS: list[Callable[[Mapping[str, Any], int, Output], list[Found] | None]] = [
    llama_bench.from_json,
    sweep_bench.from_json,
    benchy.from_json,
    vllm_bench.from_json,
    replies.from_llama_server,
    replies.from_ollama,
    lm_studio.from_json,
]
