"""afra audience"""

from typing import Annotated, Any

from typer import Argument, Option

from afra.schemas.request import MAX_K

Texts = list[str] | None


def _option(about: str, metavar: str | None = None) -> Any:
    return Option(help=about, metavar=metavar, show_default=False)


def audience(
    model_dir: Annotated[str, Argument(help="A model's folder, such as out/serving/afra, or one version of it.")],
    item_id: Annotated[list[str], _option(f"An item of the campaign. Repeatable, up to {MAX_K:,} times.", "ID")],
    output: Annotated[str, _option("Where to write the customers: a .parquet or .csv file.", "FILE")],
    k: Annotated[int, Option("--k", "-k", min=1, help="How many customers.")] = 1_000,
    config: Annotated[str | None, _option("The config that says where the events are.", "FILE")] = None,
    events: Annotated[str | None, _option("The events, in place of the config's.", "PATH")] = None,
    now: Annotated[int | None, _option("Unix seconds; by default the end of the log.")] = None,
    context: Annotated[Texts, _option("In place of each customer's last. Repeatable.", "COLUMN=VALUE")] = None,
    target_action: Annotated[Texts, _option("Rank by the chance of these actions. Repeatable.")] = None,
    seen: Annotated[str | None, _option("With drop, an item that a customer's history holds does not count.")] = None,
) -> None:
    """Write the customers who are most likely to want these items."""
    from afra.cli.pairs import parse_context
    from afra.serving.batch.from_tables import write_audience_from_tables

    given = {"now": now, "target_action": target_action, "seen": seen}
    fields = {name: value for name, value in given.items() if value is not None} | parse_context(context)
    print(write_audience_from_tables(model_dir, output, item_id, k, config, events, fields))
