"""afra kpi"""

import logging
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from afra.evaluation.kpi.measure import KpiEstimate, KpiReport

log = logging.getLogger(__name__)


def kpi(
    events: Annotated[str, Argument(help="The test's event log: a file, folder or glob.")],
    group: Annotated[str, Option(metavar="COLUMN", help="The column that holds each user's group.")],
    control: Annotated[str | None, Option(help="By default the group called control, or else the first.")] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Which rows are interactions; by default all. Repeatable."),
    ] = None,
    start: Annotated[datetime | None, Option(help="When the test began, in UTC. Earlier rows are history.")] = None,
    days: Annotated[int, Option(min=1, max=3650, help="Retained: two interactions within this many days.")] = 7,
    separate_days: Annotated[bool, Option("--separate-days", help="The two must fall on different days.")] = False,
    config: Annotated[str | None, Option(help="Read the log as this config's `events` section says.")] = None,
    user: Annotated[str | None, Option(metavar="COLUMN", help="By default user_id.")] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="By default timestamp.")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Retention and engagement of an A/B test, by group and segment, with 95% intervals."""
    import msgspec

    from afra.cli.pairs import parse_pairs
    from afra.evaluation.kpi.measure import measure
    from afra.evaluation.kpi.outcomes import Experiment
    from afra.schemas.config.tables import Events
    from afra.schemas.config_file import load_config
    from afra.schemas.files import locate

    table = load_config(config).events if config else Events(path=events)
    table = msgspec.structs.replace(table, path=str(locate(events)), user=user or table.user, time=time or table.time)
    first = int(start.replace(tzinfo=timezone.utc).timestamp()) if start else None
    result = measure(Experiment(table, group, parse_pairs("--where", where), first, days, separate_days), control)
    for reason, count in result.left_out.items():
        log.warning(f"Left out {count:,} {reason}")
    if json:
        print(msgspec.json.format(msgspec.json.encode(result)).decode())
    else:
        _print_tables(result)


def _print_tables(result: "KpiReport") -> None:
    from afra.cli.plain_table import print_table

    for name, style in (("retention", ".1%"), ("engagement", ".2f")):
        rows = [
            (
                row.segment,
                row.group,
                f"{row.users:,}",
                _interval(getattr(row, name), style),
                "control" if row.group == result.control else _interval(getattr(row, f"{name}_change"), "+.1%"),
            )
            for row in result.rows
        ]
        print_table(("segment", "group", "users", f"{name} (95%)", "change (95%)"), rows)


def _interval(estimate: "KpiEstimate | None", style: str) -> str:
    if estimate is None:
        return "-"
    bounds = "" if estimate.low is None else f" ({estimate.low:{style}} to {estimate.high:{style}})"
    return f"{estimate.value:{style}}{bounds}"
