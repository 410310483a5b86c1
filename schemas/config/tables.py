"""The config's tables, and how the events are split."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from afra.schemas.config.section import Count, Fraction, Section

DEFAULT_TIME = "timestamp"


class Reading(Section, frozen=True, kw_only=True):
    """Settles what a file leaves open."""

    format: Literal["parquet", "csv", "jsonl"] | None = None
    encoding: str | None = None
    separator: Annotated[str, Meta(pattern=r"^([^\n\"]|\\t)$")] | None = None
    decimal: Literal[".", ","] | None = None
    list_separator: str | None = "|"
    time_format: str | None = None
    max_bad_share: Fraction = 0.25

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"`encoding`: `{self.encoding}` is unknown; try utf-8, utf-16 or cp1252") from None


class Table(Reading, frozen=True, kw_only=True):
    path: str


class Events(Table, frozen=True, kw_only=True):
    user: str = "user_id"
    item: str = "item_id"
    time: str | Annotated[tuple[str, ...], Meta(min_length=1, max_length=6)] = DEFAULT_TIME
    order: str | None = None
    action: str | None = None
    entity: str | None = None
    basket: str | None = None
    value: str | None = None
    quantity: str | None = None  # only its sign is read
    session: str | None = None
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
    text: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # like `categorical`, for rules alone: no model sees them
    numbers: tuple[str, ...] = ()  # like `numeric`, for rules alone
    vector: str | None = None
    members: Members | None = None
    created: str | None = None
    available: str | None = None
    max_unlisted_share: Fraction = 0.8


class Split(Section, frozen=True, kw_only=True):
    test_days: Count | None = None  # unset: as few as give `evaluation.min_cases`. A log without times uses leave_last
    leave_last: bool = False
    window_days: Count | None = None
    last_day: date | None = None  # later events are left out
    catch_up: bool = True
