"""The shipped measurements: the runs as lines of JSON."""

from collections.abc import Iterator

from simulator.readers.files import data_folder


def shipped_lines() -> Iterator[str]:
    for path in sorted(data_folder("measurements").glob("*.jsonl")):
        yield from filter(str.strip, path.read_text("utf-8").splitlines())
