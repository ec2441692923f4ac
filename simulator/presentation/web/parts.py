"""An answer is cards of parts: the blocks of a report, and these, which only a page can show."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from simulator.domain.notes import Note
from simulator.presentation.blocks import Block, Detail, Line, Notes, Table
from simulator.presentation.reports.assumed import assumed
from simulator.presentation.wording.page import for_the_page

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Tone: TypeAlias = Literal["good", "warning", "bad", "muted", ""]


class Verdict(NamedTuple):
    text: str
    tone: Tone = ""


class Remark(NamedTuple):
    text: str
    tone: Tone = "warning"


class Figures(NamedTuple):
    items: Sequence[tuple[str, str, str, str]]  # each a name, a value, its unit and its range
    are_unreal: bool = False  # only enough memory would give them


class Actions(NamedTuple):
    """Each button changes the page's state."""

    buttons: Mapping[str, Mapping[str, Any]]
    is_main: bool = False


class Bars(NamedTuple):
    devices: Sequence[tuple[str, float, Mapping[str, float]]]  # a name, capacity and MiB by use


class Chart(NamedTuple):
    figure: "Figure"


class Fold(NamedTuple):
    title: str
    parts: Iterable["Part"]


class Share(NamedTuple):
    texts: Mapping[str, str]  # by the name of their button
    files: Mapping[str, str]  # that those name


Part: TypeAlias = Block | Verdict | Remark | Figures | Actions | Bars | Chart | Fold | Share


def made(report: Iterable[Block | Detail]) -> list[Block]:
    return [part.made() if isinstance(part, Detail) else part for part in report]


def assumptions(notes: Sequence[Note]) -> Fold:
    return Fold("What was assumed", [assumed(notes)._replace(title="")])


def short_blocks(report: Iterable[Block | Detail]) -> list[Block]:
    return [part for part in report if not isinstance(part, Detail) and not _is_assumed(part)]


def detail_blocks(report: Iterable[Block | Detail]) -> list[Block]:
    return made(part for part in report if isinstance(part, Detail) and not _is_assumed(part.block))


def _is_assumed(part: object) -> bool:
    """Tell the blocks of a report that `assumptions` stands in for."""
    return isinstance(part, Notes) and part.title.lower().endswith("assumed")


def cards(*listed: Iterable[Part]) -> list[list[dict[str, Any]]]:
    return [own for own in map(_as_json, listed) if own]


def _as_json(parts: Iterable[Part]) -> list[dict[str, Any]]:
    found = []
    for part in parts:
        data = {"kind": type(part).__name__.lower(), **part._asdict()}
        match part:
            case Line() | Verdict() | Remark():
                data["text"] = for_the_page(part.text)
            case Notes():
                data["lines"] = list(map(for_the_page, part.lines))
            case Table():
                data["title"] = for_the_page(part.title)
                data["rows"] = [list(map(for_the_page, row)) for row in part.rows]
                data["numeric"] = list(map(part.is_numeric, range(len(part.columns))))
            case Fold():
                data["parts"] = _as_json(part.parts)
            case Chart():  # It goes without its template, since the page has its own two.
                data["figure"] = json.loads(part.figure.update_layout(template=None).to_json())
        if all(data.get(content, True) for content in ("text", "lines", "parts", "buttons")):
            found.append(data)
    return found
