"""The steps of ingestion and their order, for `afra check` in one process and for SequenceGen on Beam alike."""

import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from upath import UPath

from afra.data.sequences.encode import encode_bucket, save_codes
from afra.data.sequences.identity import join_sessions
from afra.data.sequences.order import OrderedBucket, order_bucket
from afra.data.sequences.plan import IngestionPlan, make_plan
from afra.data.sequences.profile import profile_log
from afra.data.sequences.reader import EventReader, prepare
from afra.data.sequences.shard import Scan, shard_events
from afra.data.sequences.spills import Bucket, Spill, buckets_of
from afra.data.sequences.split import HeldOut
from afra.data.sequences.text_vectors import encode_chunk, new_texts, with_text_vectors
from afra.data.sources.files import input_files
from afra.data.sources.item_tables import read_items, read_members
from afra.data.sources.sources import Source, sources_of
from afra.data.sources.tables import read_source
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.summary import Summary, write_summary

_SMALL = 2**24  # bytes that are read in less time than TFX takes to load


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


def try_tables(config: Config) -> None:
    """Finds the commonest faults in a moment, by reading the start of a small log and any small item table."""

    def is_small(sources: list[Source]) -> bool:
        sizes = [source.size() for source in sources]
        return None not in sizes and sum(filter(None, sizes)) <= _SMALL

    input_files(config)
    if is_small(sources_of(config.events)[:1]):
        with tempfile.TemporaryDirectory(prefix="afra-") as scratch:
            reader = prepare(config, UPath(scratch))
        next(read_source(reader.sources[0], 0, config.events, reader.columns, reader.problems()), None)
    for name, entity in config.entities.items():
        if entity.table and is_small(sources_of(entity.table)):
            read_items(name, entity)
        if entity.members and is_small(sources_of(entity.members)):
            read_members(name, entity.members)


def write_dataset(engine: Engine, reader: EventReader, dataset: Dataset, cache: UPath | None = None) -> None:
    """Writes the catalogue, the summary and the records. Data that cannot be trained on is an InputError."""
    buckets, plan = _order_events(engine, reader)
    encoded = []
    if reader.config.encodes_text:
        texts = engine.once("Texts", partial(new_texts, reader.config, cache))
        encoded.append(engine.each("EncodeTexts", partial(encode_chunk, reader=reader), texts))
    write_catalogue = partial(_write_catalogue, reader=reader, dataset=dataset, cache=cache)
    tasks = engine.once("Catalogue", write_catalogue, buckets, plan, *encoded)
    engine.each("Encode", partial(encode_bucket, reader=reader, dataset=dataset), tasks, plan)


def _order_events(engine: Engine, reader: EventReader) -> tuple[Any, Any]:
    """The ordered buckets, and the plan."""
    scans = engine.each("Shard", partial(shard_events, reader=reader), engine.once("Sources", reader.tasks))
    plan = engine.once("Plan", partial(make_plan, reader=reader), scans)
    owned = []
    if "session" in reader.columns or reader.handover:
        sessions = engine.once("SessionBuckets", _session_buckets, scans, plan)
        owned.append(engine.each("Sessions", partial(_join_sessions, reader=reader), sessions, plan))
    buckets = engine.once("UserBuckets", _user_buckets, scans, plan, *owned)
    return engine.each("Order", partial(order_bucket, reader=reader), buckets, plan), plan


def _session_buckets(scans: list[Scan], plan: IngestionPlan) -> list[Bucket]:
    spills = [spill for scan in scans if scan.by_session for spill in scan.spills]
    return buckets_of(spills, plan.bucket_bits)


def _user_buckets(scans: list[Scan], plan: IngestionPlan, owned: Iterable[Spill] = ()) -> list[Bucket]:
    spills = [spill for scan in scans if not scan.by_session for spill in scan.spills]
    return buckets_of([*spills, *owned], plan.bucket_bits)


def _join_sessions(bucket: Bucket, plan: IngestionPlan, reader: EventReader) -> Spill:
    return join_sessions(bucket, plan.placeholder_users, reader)


def _write_catalogue(
    buckets: list[OrderedBucket],
    plan: IngestionPlan,
    encoded_texts: Iterable[str] = (),
    *,
    reader: EventReader,
    dataset: Dataset,
    cache: UPath | None,
) -> list[tuple[int, HeldOut]]:
    catalogue, summary, held_out = profile_log(buckets, plan, reader)
    if summary.stops:
        raise InputError("\n".join(summary.stops))
    dataset.write_catalogue(with_text_vectors(catalogue, reader.config, cache, map(reader.load, encoded_texts)))
    write_summary(dataset, summary)
    save_codes(catalogue, reader)
    return [(bucket.number, held_out) for bucket in buckets if bucket.users]
