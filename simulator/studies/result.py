"""What every result can do: print, show itself in a notebook, and become JSON or a page."""

import math
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

from simulator.inputs.files import PathLike

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Result:
    """Presentation is imported on first use, so that studies never depend on it."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        data: dict[str, Any] = plain_fields(self)
        return data

    def plot(self) -> "Figure":
        """The main picture, as a plotly figure."""
        return self.plots()[0]

    def plots(self) -> list["Figure"]:
        from simulator.presentation.plots import figures_of

        return figures_of(self)

    def save_html(self, path: PathLike) -> None:
        """Write one page with the tables and pictures, which works offline."""
        from simulator.presentation.pages import save_page

        save_page(self, path)

    def __repr__(self) -> str:
        from simulator.presentation.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from simulator.presentation.pages import as_html

        return as_html(self)


def plain_fields(record: Any) -> Any:
    return {
        f.name: plain(getattr(record, f.name)) for f in fields(record) if not f.name.startswith("_")
    }


def plain(value: Any) -> Any:
    """Only what JSON has: no NaN, no NumPy scalars, no tuples."""
    if isinstance(value, Result):
        return value.to_dict()
    if is_dataclass(value):
        return plain_fields(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
