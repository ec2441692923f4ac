"""The command lines that were pasted along with their output."""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import islice

from simulator.domain.notes import AnyNote
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.readers.jobs import read_flags
from simulator.readers.model.named import Named
from simulator.readers.pasted.command import Pasted, read_command
from simulator.readers.runs.found import Found

BENCH, SWEEPS, SERVERS = "bench", "sweep-bench|batched-bench", "server|cli"
_LINES = r"(?:.{0,3000}[\\^`][ \t]*\n){0,60}.{0,3000}"  # with any that continue it
# llama-bench tries each value of a list, and then has a column for it.
_SEVERAL_VALUES = re.compile(r"(?<!\S)--?[\w-]+[ =]+[^\s,]{1,500},\S+")
_MOST_COMMANDS = 200


class TypedCommands:
    """Each belongs to the first output after it. The only one belongs to the only output."""

    def __init__(self, text: str, programs: str, output_lines: list[int], warnings: list[AnyNote]):
        start = rf"llama-(?:{programs})(?:\.exe)?[\"']?(?=[ \t]+(?:-[-\w]|[\\^`][ \t]*\n))"
        start += r"|ollama run(?= \w)" * (programs == SERVERS)
        self._by_output: dict[int, Pasted] = {}
        line = read = 0
        matches = re.finditer(rf"\b({start})({_LINES})", text)
        for match in islice(matches, _MOST_COMMANDS):
            line, read = line + text.count("\n", read, match.start()), match.start()
            output = bisect_right(output_lines, line) * (len(output_lines) > 1)
            is_late = output_lines[output : output + 1] <= [line] and output in self._by_output
            is_logged = "source=" in text[max(read - 500, 0) : read].rpartition("\n")[2]
            if output == len(output_lines) or is_late or is_logged:
                continue
            words = _SEVERAL_VALUES.sub("", match[2]) if programs == BENCH else match[2]
            try:
                self._by_output[output] = read_command(match[1].rstrip("\"'") + words)
            except InputError as error:
                warnings.append(f"The command in line {line + 1} is left out: {error}.")
        self._added = lru_cache(maxsize=1024)(self._added_flags)

    def completing(self, found: Found, output: int) -> Found:
        """What the output itself shows stands."""
        if (pasted := self._by_output.get(output)) is None:
            return found
        model, record = found.model or Named(), dict(found.record)
        if pasted.engine.name != "ollama":
            record["flags"] = f"{self._added(output, record['flags'])} {record['flags']}".strip()
        if not pasted.engine.is_reference and not record.get("engine", {}).get("name"):
            record["engine"] = record.get("engine", {}) | {"name": pasted.engine.name}
        hides = found.hides_placement and pasted.engine.name == "ollama"
        model = model if model.path else model._replace(path=pasted.model_path)
        return found._replace(record=record, model=model, hides_placement=hides, may_hide_n=False)

    def _added_flags(self, output: int, shown: str) -> str:
        engine, typed = self._by_output[output].engine, self._by_output[output].flags.settings
        hidden = typed.model_fields_set - read_flags(shown, engine).settings.model_fields_set
        return quote(engine.arguments(typed.only_stating(hidden)))
