"""The shipped evidence on quality. The README beside the tables explains their columns."""

import csv
import hashlib
import re
from typing import NamedTuple, TypeVar, get_type_hints

from simulator.domain.store import cached
from simulator.engines.settings import CACHE_BITS
from simulator.readers.model.labels import without_labels
from simulator.shipped import data_folder

FOLDER = data_folder("measurements") / "quality"
# People leave these out of a release's name, or add them.
_TUNED = {"it", "instruct"}
_OPTIONAL_WORDS = {
    *_TUNED,
    "meta",
    "nvidia",
    "hf",
    "gguf",
    "i1",
    "imatrix",
    "mlx",
    "mtp",
    "128k",
    "256k",
    "1m",
}
_OPTIONAL_PARTS = re.compile(r"-\d{5}-of-\d{5}|-v0\.1|-\d+b-\d+e\b")
_OWNER = re.compile(r"^[a-z][a-z-]+_(?=[a-z])")  # as in Qwen_Qwen3-8B


class Score(NamedTuple):
    model: str
    benchmark: str
    task: str
    score: float
    unit: str
    reasoning_mode: str
    measured_by: str

    @property
    def is_independent(self) -> bool:
        return self.measured_by == "independent"


class Quantisation(NamedTuple):
    model: str
    quant: str
    bits_per_weight: float
    kld: float
    flag: str

    @property
    def is_against_release(self) -> bool:
        """Otherwise it was measured against another quantisation, and only informs a curve."""
        return self.flag not in ("quantised_reference", "native_4bit")


class QuantisedCache(NamedTuple):
    model: str
    architecture: str
    keys: str
    values: str
    kld: float

    @property
    def bits(self) -> tuple[float, float]:
        return CACHE_BITS[self.keys], CACHE_BITS[self.values]


class QuantisedScore(NamedTuple):
    model: str
    bits_per_weight: float
    benchmark: str
    score: float
    full_score: float


Row = TypeVar("Row", Score, Quantisation, QuantisedCache, QuantisedScore)
_TABLES = {
    Score: "scores.csv",
    Quantisation: "quantisations.csv",
    QuantisedCache: "caches.csv",
    QuantisedScore: "quantised_scores.csv",
}


def evidence(kind: type[Row]) -> list[Row]:
    lines = (FOLDER / _TABLES[kind]).read_text("utf-8").splitlines()
    types = get_type_hints(kind)
    return [
        kind(*(read(row[name]) for name, read in types.items())) for row in csv.DictReader(lines)
    ]


def evidence_checksum() -> str:
    texts = [(FOLDER / name).read_text("utf-8") for name in _TABLES.values()]
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


@cached
def release_key(name: str) -> str:
    """Give one spelling to a release's repository, its catalogue name and its files' names."""
    return "-".join(word for word in _words(name) if word not in _OPTIONAL_WORDS)


def is_marked_tuned(name: str) -> bool:
    return not _TUNED.isdisjoint(_words(name))


def _words(name: str) -> list[str]:
    bare = _OWNER.sub("", without_labels(name.rpartition("/")[2]).lower())
    return list(filter(None, re.split(r"[-_ ]+|\.(?!\d)", _OPTIONAL_PARTS.sub("", bare))))
