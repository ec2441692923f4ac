"""A table as terminal text, as Markdown and as HTML."""

from collections.abc import Callable

from prettytable import HRuleStyle, PrettyTable, TableStyle, VRuleStyle

from simulator.presentation.blocks import Table, printable

_GAP = 3
_NARROWEST_COLUMN = 12  # below this a table overflows the terminal instead of wrapping


def _filled(table: Table, escape: Callable[[str], str] = printable) -> PrettyTable:
    names = [escape(name) for name in table.columns]
    filled = PrettyTable(names)
    filled.add_rows([[escape(cell) for cell in row] for row in table.rows])
    for column, name in enumerate(names):
        filled.align[name] = "r" if table.is_numeric(column) else "l"
    return filled


def text_table(table: Table, width: int) -> list[str]:
    """The widest columns wrap until the table fits."""
    filled = _filled(table)
    widths = [max(map(len, cells)) for cells in zip(table.columns, *table.rows, strict=True)]
    room, most = width - _GAP * (len(widths) - 1), max(widths)
    while most > _NARROWEST_COLUMN and sum(min(own, most) for own in widths) > room:
        most -= 1
    filled.max_width = most
    filled.hrules, filled.vrules = HRuleStyle.HEADER, VRuleStyle.NONE
    # With padding on both sides, a line has two blank columns at each end, which are cut off.
    return [line[2:-2].rstrip() for line in filled.get_string().splitlines()]


def markdown_table(table: Table, escape: Callable[[str], str]) -> str:
    filled = _filled(table, escape)
    filled.set_style(TableStyle.MARKDOWN)
    return filled.get_string()


def html_table(table: Table) -> str:
    """The library escapes the text."""
    return _filled(table).get_html_string(format=True, border=False)
