"""The config's sections. `config_file.load_config` reads one, fills in what follows from the rest, and checks it."""

from typing import Annotated, Any

from msgspec import Meta

from afra.schemas.config.evaluation import Evaluation
from afra.schemas.config.operations import Batch, Cluster, Drift
from afra.schemas.config.recommend import Recommend
from afra.schemas.config.section import Section
from afra.schemas.config.tables import Entity, Events, Split


class Config(Section, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)] = "afra"
    events: Events
    entities: dict[str, Entity] = {}
    recommend: Recommend = Recommend()
    split: Split = Split()
    models: dict[str, Any] = {}  # each value is the options of its kind
    evaluation: Evaluation = Evaluation()
    drift: Drift = Drift()
    batch: Batch | None = None
    cluster: Cluster = Cluster()
