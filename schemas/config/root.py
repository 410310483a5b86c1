"""The config's sections. `config_file.load_config` reads one, fills in what follows from the rest, and checks it."""

from typing import Annotated, Any

from msgspec import Meta

from afra.schemas.config.evaluation import Evaluation
from afra.schemas.config.operations import Batch, Cluster, Drift, Keep
from afra.schemas.config.recommend import Recommend
from afra.schemas.config.section import Section
from afra.schemas.config.tables import Entity, Events, Split, Table


class Config(Section, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)] = "afra"
    events: Events
    entities: dict[str, Entity] = {}
    recommend: Recommend = Recommend()
    split: Split = Split()
    models: dict[str, Any] = {}  # each value is the options of its kind
    evaluation: Evaluation = Evaluation()
    drift: Drift = Drift()
    keep: Keep = Keep()
    batch: Batch | None = None
    cluster: Cluster = Cluster()

    @property
    def entity_names(self) -> list[str]:
        """The recommended one first, as in the catalogue."""
        return sorted(self.entities, key=lambda name: name != self.recommend.entity)

    @property
    def tables(self) -> list[Table]:
        """Those that SequenceGen reads, the events first."""
        of_entities = (table for entity in self.entities.values() for table in (entity.table, entity.members))
        return [self.events, *filter(None, of_entities)]

    @property
    def encodes_text(self) -> bool:
        return any(entity.encoder for entity in self.entities.values())
