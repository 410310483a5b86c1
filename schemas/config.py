"""The config's sections. `config_file.load_config` reads one, fills in what follows from the rest, and checks it."""

from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta

from afra.schemas.config_evaluation import Evaluation
from afra.schemas.config_operations import Batch, Cluster, Drift
from afra.schemas.config_table import Reading, Table
from afra.schemas.kinds import Count, Fraction, Section

DEFAULT_TIME = "timestamp"


class Events(Table, frozen=True, kw_only=True):
    user: str = "user_id"
    item: str = "item_id"
    time: str | Annotated[tuple[str, ...], Meta(min_length=1, max_length=6)] = DEFAULT_TIME
    order: str | None = None
    action: str | None = None
    entity: str | None = None
    context: tuple[str, ...] = ()
    stray_times: Literal["drop", "keep"] = "drop"
    store: str | None = None  # the context column by which thinness is reported; filled in on loading


class Members(Table, frozen=True, kw_only=True):
    entity: str
    parent: str
    member: str


class Entity(Reading, frozen=True, kw_only=True):
    path: str | None = None
    id: str = "item_id"
    name: str | None = None  # shown in the report; without it, a column called `name` or `title`
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    vector: str | None = None
    members: Members | None = None
    created: str | None = None
    available: str | None = None
    max_unlisted_share: Fraction = 0.8


class MaxRun(Section, frozen=True, kw_only=True):
    """At most `length` neighbours in a list share a value of `column`."""

    column: str
    length: Count = 1


class Recommend(Section, frozen=True, kw_only=True):
    entity: str = ""  # filled in on loading when there is one entity
    actions: tuple[str, ...] | None = None
    seen: Literal["keep", "drop"] = "keep"
    half_life_days: Count | None = None
    max_run: MaxRun | None = None
    category: str | None = None  # the target's categorical column that MARS calls its category; by default `category`


class Split(Section, frozen=True, kw_only=True):
    test_days: Count | None = None  # with neither this nor leave_last: 1, or leave_last for a log without times
    leave_last: bool = False
    window_days: Count | None = None
    last_day: date | None = None  # later events are left out
    catch_up: bool = True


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
