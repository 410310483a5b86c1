"""The steps of ingestion and their order, for `afra check` in one process and for SequenceGen on Beam alike."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from upath import UPath

from afra.data.sequences.encode import encode_bucket, save_codes
from afra.data.sequences.identity import join_sessions
from afra.data.sequences.order import OrderedBucket, order_bucket
from afra.data.sequences.plan import IngestionPlan, make_plan
from afra.data.sequences.profile import profile_log
from afra.data.sequences.reader import EventReader, prepare
from afra.data.sequences.shard import Scan, shard_files
from afra.data.sequences.spills import Bucket, Spill, buckets_of
from afra.data.sequences.split import HeldOut
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.summary import Summary, write_summary


class Engine:
    """Runs steps at once, in this process. Another engine may return a promise of each result in its place."""

    def once(self, name: str, step: Callable[..., Any], *results: Any) -> Any:
        """`step(*results)`, where `results` are what this engine returned for earlier steps."""
        return step(*results)

    def each(self, name: str, step: Callable[..., Any], tasks: Any, *results: Any) -> Any:
        """The list of `step(task, *results)`, in any order. `tasks` is a list that `once` returned."""
        return [step(task, *results) for task in tasks]


def check_tables(config: Config) -> Summary:
    """What a run would find in the tables."""
    with tempfile.TemporaryDirectory(prefix="afra-") as scratch:
        reader = prepare(config, UPath(scratch))
        buckets, plan = _order_events(Engine(), reader)
        return profile_log(buckets, plan, reader).summary


def write_dataset(engine: Engine, reader: EventReader, dataset: Dataset) -> None:
    """Writes the catalogue, the summary and the records. Data that cannot be trained on is an InputError."""
    buckets, plan = _order_events(engine, reader)
    tasks = engine.once("Catalogue", partial(_write_catalogue, reader=reader, dataset=dataset), buckets, plan)
    engine.each("Encode", partial(encode_bucket, reader=reader, dataset=dataset), tasks, plan)


def _order_events(engine: Engine, reader: EventReader) -> tuple[Any, Any]:
    """The ordered buckets, and the plan."""
    scans = engine.each("Shard", partial(shard_files, reader=reader), engine.once("Files", reader.tasks))
    plan = engine.once("Plan", partial(make_plan, reader=reader), scans)
    buckets = engine.once("Buckets", _scanned_buckets, scans, plan)
    if "session" in reader.columns:
        spills = engine.each("Sessions", partial(_join_sessions, reader=reader), buckets, plan)
        buckets = engine.once("Owners", _buckets, spills, plan)
    return engine.each("Order", partial(order_bucket, reader=reader), buckets, plan), plan


def _scanned_buckets(scans: list[Scan], plan: IngestionPlan) -> list[Bucket]:
    return _buckets([spill for scan in scans for spill in scan.spills], plan)


def _buckets(spills: list[Spill], plan: IngestionPlan) -> list[Bucket]:
    return buckets_of(spills, plan.bucket_bits)


def _join_sessions(bucket: Bucket, plan: IngestionPlan, reader: EventReader) -> Spill:
    return join_sessions(bucket, plan.placeholder_users, reader)


def _write_catalogue(
    buckets: list[OrderedBucket], plan: IngestionPlan, reader: EventReader, dataset: Dataset
) -> list[tuple[int, HeldOut]]:
    catalogue, summary, held_out = profile_log(buckets, plan, reader)
    if summary.stops:
        raise InputError("\n".join(summary.stops))
    dataset.write_catalogue(catalogue)
    write_summary(dataset, summary)
    save_codes(catalogue, reader)
    return [(bucket.number, held_out) for bucket in buckets if bucket.users]
