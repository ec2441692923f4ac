"""What every result can do: print, show itself in a notebook, and become JSON or a page."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from simulator.domain.notes import Note
from simulator.readers.files import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure


class Presenter(Protocol):
    """What a result needs of `presentation`."""

    def sentence(self, note: Note) -> str: ...
    def text(self, result: "Result", details: bool) -> str: ...
    def markdown(self, result: "Result", details: bool) -> str: ...
    def html(self, result: "Result") -> str: ...
    def figures(self, result: "Result") -> list["Figure"]: ...
    def figure(self, result: "Result", *columns: str | None) -> "Figure": ...
    def save_page(self, result: "Result", path: PathLike) -> None: ...
    def columns(self, result: "Result") -> Mapping[str, Any]: ...
    def save_columns(self, columns: Mapping[str, Any], path: PathLike) -> None: ...


class Result:
    """A result prints as a table, and shows itself in a notebook."""

    presenter: ClassVar[Presenter]  # set by the package's front door

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        data: dict[str, Any] = plain_fields(self)
        return data

    def to_pandas(self) -> "DataFrame":
        """Its main table as a pandas DataFrame, with numbers as numbers."""
        try:
            import pandas
        except ImportError:
            raise ImportError("to_pandas() needs pandas; run `pip install pandas`") from None
        return pandas.DataFrame(self.presenter.columns(self))

    def to_text(self, details: bool = False) -> str:
        """What the command prints, and with `details` what `--details` does."""
        return self.presenter.text(self, details)

    def to_markdown(self, details: bool = False) -> str:
        """What `--markdown` prints."""
        return self.presenter.markdown(self, details)

    def plot(
        self,
        x: str | None = None,
        y: str | None = None,
        color: str | None = None,
        facet: str | None = None,
    ) -> "Figure":
        """The main picture, as a plotly figure.

        A sweep, a comparison and a ranking of purchases take the names of columns for the two
        axes, the colours and the panels. Whatever else varies gets its own line or marker too.
        """
        if not any((x, y, color, facet)):
            return self.plots()[0]
        return self.presenter.figure(self, x, y, color, facet)

    def plots(self) -> list["Figure"]:
        """Every picture, the main one first."""
        return self.presenter.figures(self)

    def save_html(self, path: PathLike) -> None:
        """Write one page with the tables and pictures, which works offline."""
        self.presenter.save_page(self, path)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.presenter.html(self)


def worded(note: Note) -> str:
    """For a property that shows a note to the user's program. No study reads the sentence."""
    return Result.presenter.sentence(note)


def all_worded(notes: Iterable[Note]) -> list[str]:
    return [worded(note) for note in notes]


class Warned(Result):
    _warnings: list[Note]

    @property
    def warnings(self) -> list[str]:
        return all_worded(self._warnings)


class Noted(Warned):
    _assumptions: list[Note]

    @property
    def assumptions(self) -> list[str]:
        return all_worded(self._assumptions)


@cache
def _public_fields(kind: type) -> list[str]:
    """A field `_x` is private, but a property `x` that words its notes stands in its place."""
    names = [field.name.removeprefix("_") for field in fields(kind)]
    own = {field.name for field in fields(kind)}
    return [name for name in names if name in own or hasattr(kind, name)]


def plain_fields(record: Any) -> Any:
    return {name: plain(getattr(record, name)) for name in _public_fields(record.__class__)}


def plain(value: Any) -> Any:
    """Only what JSON has: no NaN, no NumPy scalars, no tuples."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Result):
        return value.to_dict()
    if is_dataclass(value):
        return plain_fields(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    return plain(value.tolist()) if hasattr(value, "tolist") else value
