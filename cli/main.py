"""The entry point. Each command imports TensorFlow, Beam or TFX inside its function, so that --help answers at once."""

import sys

import typer

from afra.schemas.errors import AfraError

app = typer.Typer(
    help="A sequential recommender for shops, from event log to TF Serving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app()
    except AfraError as error:
        print(f"afra: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
