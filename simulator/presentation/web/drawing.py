"""Give reports and figures as JSON, for the page to draw."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from simulator.presentation.blocks import Block, Table, with_content

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def blocks_json(blocks: Iterable[Block]) -> list[dict[str, Any]]:
    def own(block: Block) -> dict[str, Any]:
        data = {"kind": type(block).__name__.lower(), **block._asdict()}
        if isinstance(block, Table):
            data["numeric"] = list(map(block.is_numeric, range(len(block.columns))))
        return data

    return [own(block) for block in with_content(blocks)]


def figure_json(figure: "Figure") -> Any:
    """It goes without its template, since the page has a light and a dark one."""
    return json.loads(figure.update_layout(template=None).to_json())
