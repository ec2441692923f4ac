"""Write reports as HTML: a fragment for notebooks, or one page that works offline."""

from collections.abc import Iterable
from html import escape

from simulator.presentation.blocks import Block, Code, Line, Notes, Table, with_content
from simulator.presentation.reports import report_of, warnings_of
from simulator.presentation.tables import html_table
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


def _block(block: Block) -> str:
    if isinstance(block, Line):
        text = escape(block.text)
        return f"<p><b>{text}</b></p>" if block.strong else f"<p>{text}</p>"
    if isinstance(block, Code):
        return f'<pre style="white-space:pre-wrap">{escape(block.text)}</pre>'
    title = f"<h4>{escape(block.title)}</h4>" if block.title else ""
    if isinstance(block, Table):
        return f'{title}<div style="overflow-x:auto">{html_table(block)}</div>'
    items = "".join(f"<li>{escape(line)}</li>" for line in block.lines)
    return f"{title}<ul>{items}</ul>"


def _html(blocks: Iterable[Block]) -> str:
    return "\n".join(_block(block) for block in with_content(blocks))


def as_html(result: object) -> str:
    return _html([*report_of(result), Notes("Warnings", warnings_of(result))])


def save_page(result: object, path: PathLike) -> None:
    from simulator.presentation.plots import figures_of  # plotly is slow to import

    headline, *rest = report_of(result)
    pictures = [
        figure.to_html(full_html=False, include_plotlyjs=index == 0, config={"displaylogo": False})
        for index, figure in enumerate(figures_of(result))
    ]
    body = [_html([headline, Notes("Warnings", warnings_of(result))]), *pictures, _html(rest)]
    write_output(path, PAGE, _PAGE.format(body="\n".join(body)))
