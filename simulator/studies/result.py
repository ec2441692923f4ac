"""What every result can do: print, show itself in a notebook, and become JSON or a page.

This is the one way from a study up to presentation, which is imported on first use.
"""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from simulator.readers.files import PathLike

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Result:
    """A result prints as a table, and shows itself in a notebook."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        data: dict[str, Any] = plain_fields(self)
        return data

    def to_text(self, details: bool = False) -> str:
        """What the command prints, and with `details` what `--details` does."""
        from simulator.presentation.terminal import as_text

        return as_text(self, details)

    def to_markdown(self, details: bool = False) -> str:
        """What `--markdown` prints."""
        from simulator.presentation.markdown import as_markdown

        return as_markdown(self, details)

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
        from simulator.presentation.plots.chosen import chosen_figure

        return chosen_figure(self, x, y, color, facet)

    def plots(self) -> list["Figure"]:
        """Every picture, the main one first."""
        from simulator.presentation.plots import figures_of

        return figures_of(self)

    def save_html(self, path: PathLike) -> None:
        """Write one page with the tables and pictures, which works offline."""
        from simulator.presentation.pages import save_page

        save_page(self, path)

    @staticmethod
    def _save_csv(columns: Mapping[str, Any], path: PathLike) -> None:
        from simulator.presentation.csv_files import save_columns

        save_columns(columns, path)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from simulator.presentation.pages import as_html

        return as_html(self)


@cache
def _public_fields(kind: type) -> list[str]:
    return [field.name for field in fields(kind) if not field.name.startswith("_")]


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
