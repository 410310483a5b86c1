"""Brings the buckets together into the catalogue and the summary, and says whether a run can go on."""

import tempfile
from collections import defaultdict
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from afra.data.sequences.catalogue import build_catalogue, of_entity, read_tables
from afra.data.sequences.counts import merge_tallies
from afra.data.sequences.order import Bucket, order_bucket
from afra.data.sequences.plan import Plan, chunks, make_plan
from afra.data.sequences.reader import Intake, prepare
from afra.data.sequences.shard import scatter
from afra.data.sources.cells import refuse_coded_dates
from afra.data.sources.problems import LEFT_OUT
from afra.data.sources.tables import PLACE
from afra.data.validation.faults import stops, table_stops, warnings
from afra.data.validation.thinness import measure_thinness
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.root import Config
from afra.schemas.sequences import DAY
from afra.schemas.summary import Summary


def check_tables(config: Config) -> Summary:
    """The steps of a run up to its summary, in this process and without Beam."""
    with tempfile.TemporaryDirectory(prefix="afra-") as scratch:
        return survey_here(prepare(config, UPath(scratch)))[-1]


def survey_here(intake: Intake) -> tuple[Plan, list[Bucket], Catalogue, Summary]:
    scans = [scatter(task, intake) for task in intake.tasks()]
    plan, grouped = make_plan(scans, intake), defaultdict(list)
    for scan in scans:
        for bucket, chunk in chunks(scan, plan):
            grouped[bucket].append(chunk)
    buckets = [order_bucket(keyed, intake, plan) for keyed in grouped.items()]
    return plan, buckets, *survey(buckets, intake, plan)


def survey(buckets: list[Bucket], intake: Intake, plan: Plan) -> tuple[Catalogue, Summary]:
    config, problems = intake.config, intake.problems()
    for part in (plan, *buckets):
        problems.add(part.problems)  # type: ignore[attr-defined]
    times = [time for bucket in buckets for time in bucket.times] if intake.timed else []
    if times:
        refuse_coded_dates(
            min(times), max(times), config.events, f"{config.events.path}, column `{config.events.time}`"
        )
    keys = [
        "item",
        *intake.contexts,
        *["action"] * ("action" in intake.columns),
        *["store"] * bool(config.events.store),
    ]
    tallies = {key: merge_tallies(intake, key, [bucket.number for bucket in buckets if bucket.users]) for key in keys}
    tables = read_tables(intake)
    catalogue = build_catalogue(intake, tables, tallies)
    named = {name: of_entity(tallies["item"], number) for number, name in enumerate(intake.entities)}
    unlisted = {name: tables.unlisted(name, tally, "value") for name, tally in named.items()}
    for rows in unlisted.values():
        problems.note("unlisted_item", rows[PLACE].to_numpy(), rows["value"].__getitem__, _events(rows))
    events, of_events = sum(plan.days.values()), problems.listed()
    of_tables = [one for read in (*tables.items.values(), *tables.members.values()) for one in read.problems.listed()]
    days = len(plan.days) if intake.timed else None
    actions = tallies["action"].sort_by("value").to_pylist() if "action" in tallies else []
    summary = Summary(
        events=events,
        users=sum(bucket.users for bucket in buckets),
        items={name: len(tally) for name, tally in named.items()},
        skipped={problem.reason: problem.count for problem in of_events if problem.rule.startswith(LEFT_OUT)},
        first_time=min(times, default=None),
        last_time=max(times, default=None),
        cases=sum(bucket.cases for bucket in buckets),
        trained_targets=sum(bucket.trained_targets for bucket in buckets),
        test_from=None if plan.test_day is None else plan.test_day * DAY,
        catalogue={entity.name: len(entity) for entity in catalogue.entities},
        actions={row["value"]: row["events"] for row in actions},
        days={str(date(1970, 1, 1) + timedelta(day)): count for day, count in plan.days.items() if intake.timed},
        unknown_item_share=sum(map(_events, unlisted.values())) / events,
        thinness=measure_thinness(
            named[intake.entities[0]], tallies.get("store"), catalogue.target, config.recommend.category, days
        ),
        problems=of_events + of_tables,
    )
    shares = {name: _events(unlisted[name]) / max(_events(named[name]), 1) for name in named}
    summary.stops = table_stops(summary, config, tables, shares) or stops(summary, config, catalogue)
    summary.warnings = warnings(summary, config)
    return catalogue, summary


def _events(tally: pa.Table) -> int:
    return pc.sum(tally["events"]).as_py() or 0
