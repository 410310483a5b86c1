"""afra recommend"""

import logging
from typing import Annotated, Any

from typer import Argument, Option

from afra.schemas.request import DEFAULT_K, MAX_K

log = logging.getLogger(__name__)

Texts = list[str] | None
_HISTORY, _LIST, _ALL = "History: repeat each for every event, oldest first", "The list", "A list for every user"


def _option(panel: str, about: str, metavar: str | None = None) -> Any:
    return Option(help=about, metavar=metavar, rich_help_panel=panel, show_default=False)


def recommend(
    model_dir: Annotated[str, Argument(help="A model's folder, such as out/serving/afra, or one version of it.")],
    item_id: Annotated[Texts, _option(_HISTORY, "With none, the customer is new.", "ID")] = None,
    entity: Annotated[Texts, _option(_HISTORY, "Needed when the model has several entities.")] = None,
    action: Annotated[Texts, _option(_HISTORY, "Such as click.")] = None,
    timestamp: Annotated[list[int] | None, _option(_HISTORY, "Unix seconds.")] = None,
    k: Annotated[int, Option("--k", "-k", min=1, max=MAX_K, help="Its length.", rich_help_panel=_LIST)] = DEFAULT_K,
    now: Annotated[int | None, _option(_LIST, "Unix seconds; by default the clock's.")] = None,
    context: Annotated[Texts, _option(_LIST, "Such as country=DE. Repeatable.", "COLUMN=VALUE")] = None,
    candidates: Annotated[Texts, _option(_LIST, "Rank only these. Repeatable.", "ID")] = None,
    exclude: Annotated[Texts, _option(_LIST, "Never return these. Repeatable.", "ID")] = None,
    filter: Annotated[Texts, _option(_LIST, "Such as style=casual. Repeatable.", "COLUMN=VALUE")] = None,
    similar_to: Annotated[str | None, _option(_LIST, "Items related to this one.", "ID")] = None,
    similar_to_entity: Annotated[str | None, _option(_LIST, "Its entity; by default the recommended one.")] = None,
    half_life_days: Annotated[int | None, _option(_LIST, "Weight each score by the item's age.")] = None,
    shown: Annotated[Texts, _option(_LIST, "Shown before and not clicked; rank lower. Repeatable.", "ID")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    output: Annotated[str | None, _option(_ALL, "Where to write them: a .parquet or .csv file.", "FILE")] = None,
    config: Annotated[str | None, _option(_ALL, "The config that says where the events are.", "FILE")] = None,
    events: Annotated[str | None, _option(_ALL, "The events, in place of the config's.", "PATH")] = None,
) -> None:
    """Ask a model for one list, or write a list for every user of an events table."""
    from afra.cli.pairs import parse_pairs
    from afra.schemas.errors import InputError
    from afra.schemas.request import REQUEST_FIELDS

    flags = locals()
    fields = {name: flags[name] for name in REQUEST_FIELDS if flags[name] is not None}
    for column, values in parse_pairs("--context", context).items():
        if column in REQUEST_FIELDS:
            raise InputError(f"--context {column}: that is not a context column; use --{column.replace('_', '-')}")
        fields[column] = values
    if not (output or config or events):
        _print_list(model_dir, fields, json)
    elif output and (config or events):
        from afra.serving.batch.from_tables import write_lists_from_tables

        print(write_lists_from_tables(model_dir, output, config, events, fields))
    else:
        raise InputError("a list for every user needs --output, and --config or --events")


def _print_list(model_dir: str, request: dict[str, Any], as_json: bool) -> None:
    import msgspec

    from afra.cli.plain_table import print_table
    from afra.serving.client.recommender import Recommender

    for name in ("item_id", "candidates", "exclude", "shown"):
        if len(ids := request.get(name, ())) == 1 and "," in ids[0]:
            log.warning(f"{ids[0]!r} is taken as one id; for several, repeat --{name.replace('_', '-')}")
    (items,) = Recommender(model_dir).recommend([request])
    if as_json:
        print(msgspec.json.encode([{"item_id": item, "score": score} for item, score in items]).decode())
    elif items:
        print_table(("rank", "item", "score"), [(str(n), i, f"{s:.4g}") for n, (i, s) in enumerate(items, 1)])
    else:
        log.warning("No item is eligible for this request")
