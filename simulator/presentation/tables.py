"""Draw a table as terminal text, as Markdown or as HTML."""

from collections.abc import Callable

from prettytable import PrettyTable, TableStyle, VRuleStyle

from simulator.presentation.blocks import Table, printable

_GAP = 3
_NARROWEST_COLUMN = 12  # below this a table overflows the terminal instead of wrapping


def text_table(table: Table, width: int) -> list[str]:
    """The widest columns wrap until the table fits. The headings are a row, so they wrap too."""
    rows = [list(map(printable, row)) for row in (table.columns, *table.rows)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    room, most = width - _GAP * (len(widths) - 1), max(widths)
    while most > _NARROWEST_COLUMN and sum(min(own, most) for own in widths) > room:
        most -= 1
    drawn = _empty(table, [str(column) for column in range(len(widths))])
    drawn.add_row(rows[0], divider=True)
    drawn.add_rows(rows[1:])
    if most < max(widths):
        drawn.max_width = most
    drawn.header, drawn.vrules = False, VRuleStyle.NONE
    framed = drawn.get_string().splitlines()
    return [line[2:-2].rstrip() for line in framed[1:-1]]


def _empty(table: Table, names: list[str]) -> PrettyTable:
    empty = PrettyTable(names)
    for column, name in enumerate(names):
        empty.align[name] = "r" if table.is_numeric(column) else "l"
    return empty


def _filled(table: Table, escape: Callable[[str], str]) -> PrettyTable:
    names: list[str] = []
    for name in map(escape, table.columns):
        while name in names:  # The library wants them unique, and a trailing space does not show.
            name += " "
        names.append(name)
    filled = _empty(table, names)
    filled.add_rows([list(map(escape, row)) for row in table.rows])
    return filled


def markdown_table(table: Table, escape: Callable[[str], str]) -> str:
    filled = _filled(table, escape)
    filled.set_style(TableStyle.MARKDOWN)
    return filled.get_string()


def html_table(table: Table) -> str:
    """The library escapes the text."""
    return _filled(table, printable).get_html_string(format=True, border=False)
