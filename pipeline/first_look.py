"""Finds the commonest faults in the tables in a moment, before TFX is loaded. SequenceGen finds the rest."""

from contextlib import closing
from tempfile import TemporaryDirectory

from afra.data.sequences.reader import prepare
from afra.data.sources.files import input_files, table_files
from afra.data.sources.item_tables import read_items, read_members
from afra.data.sources.tables import read_file
from afra.schemas.config.root import Config
from afra.schemas.files import locate

_SMALL = 2**24  # bytes that are read in less time than TFX takes to load


def look_first(config: Config) -> None:
    input_files(config)
    if _is_small(config.events.path, first_only=True):
        with TemporaryDirectory() as scratch:
            intake = prepare(config, locate(scratch))
        with closing(read_file(intake.files[0], 0, config.events, intake.columns, intake.problems())) as batches:  # type: ignore[type-var]
            next(batches, None)
    if config.evaluation.positions:
        from afra.evaluation.diagnostics.discount import fit_discount

        fit_discount(config.evaluation.positions)
    for name, entity in config.entities.items():
        if entity.path and _is_small(entity.path):
            read_items(name, entity)
        if entity.members and _is_small(entity.members.path):
            read_members(name, entity.members)


def _is_small(path: str, first_only: bool = False) -> bool:
    files = table_files(path)
    return sum(file.stat().st_size for file in (files[:1] if first_only else files)) <= _SMALL
