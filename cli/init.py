"""afra init"""

import shlex
from typing import Annotated

import msgspec
import typer

from afra.cli.check import printable
from afra.schemas.config.tables import Table
from afra.schemas.config_file import UNSURE
from afra.schemas.errors import InputError
from afra.schemas.files import locate

Named = Annotated[str | None, typer.Option(metavar="COLUMN", help="Where the guess is wrong.", show_default=False)]
Columns = Annotated[str | None, typer.Option(metavar="A,B,...", help="All the columns of a file without a header.")]


def init(
    events: Annotated[str, typer.Argument(help="The event log: a file, folder or glob.", show_default=False)],
    items: Annotated[str | None, typer.Argument(help="A table of items; it may be the log itself.")] = None,
    output: Annotated[str, typer.Option(metavar="FILE", help="Where to write the config.")] = "afra.yaml",
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
    user: Named = None,
    item: Named = None,
    time: Named = None,
    order: Named = None,
    basket: Named = None,
    columns: Columns = None,
    item_columns: Columns = None,
    encoding: Annotated[str | None, typer.Option(help="Of text that is not UTF-8, such as cp1252.")] = None,
    format: Annotated[str | None, typer.Option(help="Where a file's name does not say, such as csv.")] = None,
    separator: Annotated[str | None, typer.Option(help="Of the log, where it is an unusual one.")] = None,
    sheet: Annotated[str | None, typer.Option(help="Of the log, in a workbook that has several.")] = None,
    item_sheet: Annotated[str | None, typer.Option(help="Likewise of the items.")] = None,
    query: Annotated[str | None, typer.Option(metavar="SQL", help="Over the log, which it calls `source`.")] = None,
) -> None:
    """Draft a commented config from the tables' columns."""
    from afra.data.drafting.draft import draft_config

    file = locate(output)
    if file.is_dir() or (file.exists() and not (force and file.suffix in (".yaml", ".yml"))):
        raise InputError(f"{output} exists: choose another --output, or replace a .yaml file with --force")

    def table(path: str, names: str | None, **keys: str | None) -> Table:
        header = [name.strip() for name in names.split(",")] if names else []
        shared = {"path": str(locate(path)), "folder": str(file.parent), "encoding": encoding, "format": format}
        try:
            return msgspec.convert({**shared, "columns": header, **keys}, Table)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None

    log = table(events, columns, separator=separator, sheet=sheet, query=query)
    roles = {"user": user, "item": item, "time": time, "order": order, "basket": basket}
    given = {role: name for role, name in roles.items() if name}
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_config(log, table(items, item_columns, sheet=item_sheet) if items else None, file.parent, given)
    file.write_text(draft.text(), encoding="utf-8")
    print(f"{draft.text()}\n# Written to {output}.")
    if draft.unsure:
        print(f"# Not sure of {', '.join(draft.unsure)}: mend or confirm each, and delete its `{UNSURE}` comment.")
    for line in (line for fault in draft.faults for line in f"Look at this first: {fault}".splitlines()):
        print(f"# {printable(line)}")
    print(f"# Next: afra check {shlex.quote(output)}")
