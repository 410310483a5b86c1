"""afra serve"""

from typing import Annotated

from typer import Argument, Option


def serve(
    folder: Annotated[str, Argument(metavar="DIR", help="A run's output, its serving folder, or one model.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8501,
    host: Annotated[str, Option(help="The address to listen on. The server has no authentication.")] = "127.0.0.1",
) -> None:
    """Answer TF Serving's REST calls, following new versions and roll-backs. Prints each model's URL."""
    from afra.serving.service import server

    server.serve(folder, host or "127.0.0.1", port, lambda urls: print(*urls, sep="\n", flush=True))
