"""`afra runners`"""

from importlib.resources import files
from typing import Annotated

import typer

from afra.schemas.errors import InputError
from afra.schemas.files import locate

RUNNERS = ("local_runner.py", "vertex_runner.py", "kubeflow_runner.py")


def runners(folder: Annotated[str, typer.Argument(help="Where to write them.")] = ".") -> None:
    """Write the three runner files that TFX's own `tfx` command takes."""
    copies = {locate(folder) / name: files("afra.pipeline").joinpath(name).read_bytes() for name in RUNNERS}
    for path, source in copies.items():
        if path.exists() and path.read_bytes() != source:
            raise InputError(f"{path} exists and differs: move it, or name another folder")
    locate(folder).mkdir(parents=True, exist_ok=True)
    for path, source in copies.items():
        path.write_bytes(source)
        print(path)
