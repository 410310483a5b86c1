"""`afra rollback`"""

from typing import Annotated

import typer

from afra.cli.options import RunFolder


def rollback(
    folder: RunFolder,
    model: Annotated[str, typer.Option(metavar="NAME", help="By default the last run's first model.")] = "",
) -> None:
    """Serve the training before the current one, with today's stock. The withdrawn one is not pushed again."""
    from afra.pipeline.rollback import roll_back

    print(roll_back(folder, model or None))
