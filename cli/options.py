"""The arguments of the commands that take a config."""

from typing import Annotated

import typer

from afra.schemas.config.root import Config
from afra.schemas.config_file import load_config

ConfigFile = Annotated[str, typer.Argument(metavar="CONFIG", help="The config, such as afra.yaml.", show_default=False)]
RunFolder = Annotated[str, typer.Argument(metavar="DIR", help="The output folder of a run.", show_default=False)]
OutputFolder = Annotated[str, typer.Option("--output", metavar="DIR", help="The output folder.", show_default=False)]
Models = Annotated[str, typer.Option("--models", metavar="A,B", help="Only these of the config's models, or kinds.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Overrides a key of the config.", show_default=False),
]


def read_config(file: str, models: str, overrides: list[str] | None) -> Config:
    return load_config(file, overrides or (), [name.strip() for name in models.split(",") if name.strip()])
