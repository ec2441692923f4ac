"""How results show themselves. The front door hands this to `Result`, so no study imports it.

Each form is imported when it is first asked for, since plotly alone outlasts a prediction.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from simulator.domain.notes import Note
from simulator.presentation import wording
from simulator.readers.files import PathLike
from simulator.studies.result import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def sentence(note: Note) -> str:
    return wording.sentence(note)


def text(result: Result, details: bool) -> str:
    from simulator.presentation.terminal import as_text

    return as_text(result, details)


def markdown(result: Result, details: bool) -> str:
    from simulator.presentation.markdown import as_markdown

    return as_markdown(result, details)


def html(result: Result) -> str:
    from simulator.presentation.pages import as_html

    return as_html(result)


def figures(result: Result) -> list["Figure"]:
    from simulator.presentation.plots import figures_of

    return figures_of(result)


def figure(result: Result, *columns: str | None) -> "Figure":
    from simulator.presentation.plots.chosen import chosen_figure

    return chosen_figure(result, *columns)


def save_page(result: Result, path: PathLike) -> None:
    from simulator.presentation import pages

    pages.save_page(result, path)


def columns(result: Result) -> Mapping[str, Any]:
    from simulator.presentation.columns import columns_of

    return columns_of(result)


def save_columns(columns: Mapping[str, Any], path: PathLike) -> None:
    from simulator.presentation import csv_files

    csv_files.save_columns(columns, path)
