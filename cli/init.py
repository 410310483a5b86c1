"""afra init"""

import shlex
from typing import Annotated

import typer

from afra.schemas.config.tables import Table
from afra.schemas.errors import InputError
from afra.schemas.files import locate

Named = Annotated[str | None, typer.Option(metavar="COLUMN", help="Where the guess is wrong.", show_default=False)]


def init(
    events: Annotated[str, typer.Argument(help="The event log: a file, folder or glob.", show_default=False)],
    items: Annotated[str | None, typer.Argument(help="A table of items; it may be the log itself.")] = None,
    output: Annotated[str, typer.Option(metavar="FILE", help="Where to write the config.")] = "afra.yaml",
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
    user: Named = None,
    item: Named = None,
    time: Named = None,
    order: Named = None,
    encoding: Annotated[str | None, typer.Option(help="Of text that is not UTF-8, such as cp1252.")] = None,
) -> None:
    """Draft a commented config from the tables' columns."""
    from afra.data.drafting.draft import draft_config

    file = locate(output)
    if file.is_dir() or (file.exists() and not (force and file.suffix in (".yaml", ".yml"))):
        raise InputError(f"{output} exists: choose another --output, or replace a .yaml file with --force")
    try:
        tables = [Table(path=str(locate(path)), encoding=encoding) for path in (events, items) if path]
    except ValueError as error:
        raise InputError(str(error)) from None
    given = {role: name for role, name in {"user": user, "item": item, "time": time, "order": order}.items() if name}
    file.parent.mkdir(parents=True, exist_ok=True)
    text = draft_config(tables[0], tables[1] if items else None, file.parent, given)
    file.write_text(text, encoding="utf-8")
    print(f"{text}\n# Written to {output}. Next: afra check {shlex.quote(output)}")
