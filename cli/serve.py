"""afra serve"""

import os
from typing import Annotated

from typer import Argument, Option

_STORE = "redis://HOST:PORT/DATABASE for several replicas, or an SQLite file. By default DIR/live/store.sqlite."
_BACKEND = "Score through TF Serving at this address, such as http://localhost:8501, and not in this process."
_TOKEN = "Calls must then send `Authorization: Bearer TOKEN`. Prefer the variable: others can read a command line."


def serve(
    folder: Annotated[str, Argument(metavar="DIR", help="A run's output, its serving folder, or one model.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8501,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    store: Annotated[str | None, Option(metavar="URL", envvar="AFRA_STORE", help=_STORE)] = None,
    backend: Annotated[str | None, Option(metavar="URL", help=_BACKEND)] = None,
    token: Annotated[str | None, Option(envvar="AFRA_TOKEN", help=_TOKEN)] = None,
) -> None:
    """Take events and stock, and give lists by user id or as TF Serving does. Prints each model's URL."""
    # Each call has its own thread already. Splitting its small operations among more costs a fifth of its time.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    from afra.serving.service import server

    def print_urls(urls: list[str]) -> None:
        print(*urls, sep="\n", flush=True)

    server.serve(folder, host or "127.0.0.1", port, print_urls, store=store, backend=backend, token=token)
