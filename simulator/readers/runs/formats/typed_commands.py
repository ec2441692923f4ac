"""The command lines that were pasted along with their output."""

import re
from bisect import bisect_right
from itertools import islice

from simulator.domain.notes import Note
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.readers.jobs import read_flags
from simulator.readers.model.named import Named
from simulator.readers.pasted.command import Pasted, read_command
from simulator.readers.runs.formats.found import Found
from simulator.readers.runs.notes import CommandLeftOut

_WITH_FLAGS = r"(?:\.exe)?[\"']?(?=[ \t]+(?:-[-\w]|[\\^`][ \t]*\n))"
BENCH = f"llama-bench{_WITH_FLAGS}"
SWEEPS = f"llama-(?:sweep|batched)-bench{_WITH_FLAGS}"
SERVERS = rf"llama-(?:server|cli){_WITH_FLAGS}|ollama run(?= \w)"
_LINES = r"(?:.{0,3000}[\\^`][ \t]*\n){0,60}.{0,3000}"  # with any that continue it
# llama-bench tries each value of a list, and then has a column for it.
_SEVERAL_VALUES = re.compile(r"(?<!\S)--?[\w-]+[ =]+[^\s,]{1,500},\S+")
_MOST_COMMANDS = 200


def typed_commands(
    text: str, programs: str, output_lines: list[int], warnings: list[Note]
) -> list[Pasted | None]:
    """Find the command above each output. That of the only output may also come below it."""
    commands: list[Pasted | None] = [None] * len(output_lines)
    lines_before = position = 0
    for match in islice(re.finditer(rf"\b({programs})({_LINES})", text), _MOST_COMMANDS):
        lines_before += text.count("\n", position, match.start())
        position = match.start()
        output = bisect_right(output_lines, lines_before)
        if output == len(output_lines) and commands == [None]:
            output = 0
        is_logged = "source=" in text[max(position - 500, 0) : position].rpartition("\n")[2]
        if output == len(output_lines) or is_logged:
            continue
        words = _SEVERAL_VALUES.sub("", match[2]) if programs == BENCH else match[2]
        try:
            commands[output] = read_command(match[1].rstrip("\"'") + words)
        except InputError as error:
            warnings.append(CommandLeftOut(lines_before + 1, str(error)))
    return commands


def with_command(found: Found, command: Pasted | None) -> Found:
    """Add what only the command shows. What the output itself shows stands."""
    if command is None:
        return found
    engine, typed = command.engine, command.flags.settings
    model, record = found.model or Named(), dict(found.record)
    if engine.about.name != "ollama":
        shown = read_flags(record["flags"], engine).settings
        hidden = typed.only_stating(typed.model_fields_set - shown.model_fields_set)
        record["flags"] = f"{quote(engine.arguments(hidden))} {record['flags']}".strip()
        found = found._replace(hides_placement=False)
    if not engine.about.is_reference and not record["engine"].get("name"):
        record["engine"] = record["engine"] | {"name": engine.about.name}
    model = model._replace(path=model.path or command.model_path)
    return found._replace(record=record, model=model, may_hide_n=False)
