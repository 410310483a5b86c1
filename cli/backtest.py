"""`afra backtest`"""

from typing import Annotated

import typer

from afra.cli.options import ConfigFile, Models, OutputFolder, Overrides, read_config


def backtest(
    config: ConfigFile,
    days: Annotated[int, typer.Option(min=1, metavar="N", help="How many last days to test on.", show_default=False)],
    output: OutputFolder,
    models: Models = "",
    overrides: Overrides = None,
    json: Annotated[bool, typer.Option("--json", help="Print every metric, mode and segment.")] = False,
) -> None:
    """Train and test once for each of the last N days with events, and average the metrics."""
    from afra.cli.average import print_average
    from afra.pipeline.backtest import run_backtest
    from afra.storage.memory import share_one_heap

    loaded = read_config(config, models, overrides)
    share_one_heap()
    print_average(run_backtest(loaded, days, output), json)
