"""Reports as HTML: a fragment for notebooks, or one page that works offline."""

from collections.abc import Iterable
from html import escape

from simulator.presentation.blocks import Block, Code, Line, Notes, Table
from simulator.presentation.reports import report_of, warnings_of
from simulator.readers.files import PathLike
from simulator.readers.outputs import PAGE, write_output

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>moesim</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #222 }}
body {{ max-width: 62rem; margin: 2rem auto; padding: 0 1rem }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .15rem .7rem; border-bottom: 1px solid #ddd }}
h4 {{ margin: 1.3rem 0 .3rem }} p {{ margin: .4rem 0 }}
pre {{ background: #f4f4f4; padding: .5rem }}
</style></head><body>
{body}
</body></html>
"""


def _html(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Line):
            parts.append(
                f"<p><b>{escape(block.text)}</b></p>"
                if block.strong
                else f"<p>{escape(block.text)}</p>"
            )
        elif isinstance(block, Code):
            parts.append(f'<pre style="white-space:pre-wrap">{escape(block.text)}</pre>')
        elif isinstance(block, Table):
            parts.append(_table(block))
        elif block.lines:
            items = "".join(f"<li>{escape(line)}</li>" for line in block.lines)
            parts.append(f"<h4>{escape(block.title)}</h4><ul>{items}</ul>")
    return "\n".join(parts)


def _table(table: Table) -> str:
    sides = ["right" if table.is_numeric(index) else "left" for index in range(len(table.columns))]

    def row(tag: str, cells: Iterable[str]) -> str:
        drawn = (
            f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(drawn)}</tr>"

    body = "".join(row("td", cells) for cells in table.rows)
    title = f"<h4>{escape(table.title)}</h4>" if table.title else ""
    drawn = f"<table><thead>{row('th', table.columns)}</thead><tbody>{body}</tbody></table>"
    return f'{title}<div style="overflow-x:auto">{drawn}</div>'


def as_html(result: object) -> str:
    return _html([*report_of(result), Notes("Warnings", warnings_of(result))])


def save_page(result: object, path: PathLike) -> None:
    from simulator.presentation.plots import figures_of

    headline, *rest = report_of(result)
    pictures = [
        figure.to_html(full_html=False, include_plotlyjs=index == 0, config={"displaylogo": False})
        for index, figure in enumerate(figures_of(result))
    ]
    body = [_html([headline, Notes("Warnings", warnings_of(result))]), *pictures, _html(rest)]
    write_output(path, PAGE, _PAGE.format(body="\n".join(body)))
