"""The folder that SequenceGen writes and every later step reads: TFRecords of `Sequences`, and the catalogue."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow.parquet as pq
from msgspec import Struct
from upath import UPath

from afra.schemas.catalogue import Catalogue, Items, Vocabulary
from afra.schemas.files import read_json, write_json

SPLIT = "all"  # one TFX split: each event carries its own part, since a test case needs the history before it


class _EntityIndex(Struct):
    name: str
    trained: int
    member_entity: str | None
    has_table: bool = False


class _Index(Struct):
    entities: list[_EntityIndex]
    actions: Vocabulary
    context: dict[str, Vocabulary]
    timed: bool
    baskets: bool
    negative_actions: tuple[str, ...]


@dataclass(frozen=True)
class Dataset:
    folder: UPath

    @property
    def records_folder(self) -> UPath:
        return self.folder / f"Split-{SPLIT}"

    @property
    def record_files(self) -> list[str]:
        """Uncompressed TFRecord files."""
        return sorted(str(path) for path in self.records_folder.glob("*.tfrecord"))

    @cached_property
    def catalogue(self) -> Catalogue:
        index = read_json(self.folder / "catalogue" / "index.json", _Index)
        entities = []
        for number, entity in enumerate(index.entities):
            with self._table(number).open("rb") as file:
                table = pq.read_table(file)
            entities.append(Items(entity.name, table, entity.trained, entity.member_entity, entity.has_table))
        return Catalogue(
            tuple(entities), index.actions, index.context, index.timed, index.baskets, index.negative_actions
        )

    def write_catalogue(self, catalogue: Catalogue) -> None:
        entities = [_EntityIndex(one.name, one.trained, one.member_entity, one.has_table) for one in catalogue.entities]
        index = _Index(
            entities,
            catalogue.actions,
            catalogue.context,
            catalogue.timed,
            catalogue.baskets,
            catalogue.negative_actions,
        )
        write_json(self.folder / "catalogue" / "index.json", index)
        for number, entity in enumerate(catalogue.entities):
            with self._table(number).open("wb") as file:
                pq.write_table(entity.table, file)

    def _table(self, number: int) -> UPath:
        return self.folder / "catalogue" / f"entity-{number}.parquet"
