"""A table on standard output whose cells stay text: no markup, no terminal codes, and never cut short."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(cell if cell.isprintable() else repr(cell)) for cell in row))
    Console(width=100_000).print(table)
