"""The config's tables, and how the events are split."""

import re
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from afra.schemas.config.section import Count, Fraction, Section

DEFAULT_TIME = "timestamp"


class Reading(Section, frozen=True, kw_only=True):
    """Where a table's rows come from, apart from its path, and what its files leave open."""

    query: str | None = None
    folder: str | None = None  # where the names of files in `query` start; filled in on loading
    database: str | None = None  # the name of an environment variable, so that no password is ever in a config
    bigquery: str | None = None
    format: Literal["parquet", "csv", "jsonl", "excel", "avro"] | None = None
    sheet: str | None = None
    columns: tuple[str, ...] = ()
    encoding: str | None = None
    separator: Annotated[str, Meta(pattern=r"^[^\n\"]{1,4}$")] | None = None
    quote: Annotated[str, Meta(max_length=1)] | None = None
    escape: Annotated[str, Meta(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    list_separator: str | None = "|"
    time_format: str | None = None
    max_bad_share: Fraction = 0.25

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"`encoding`: `{self.encoding}` is unknown; try utf-8, utf-16 or cp1252") from None
        if self.database and not re.fullmatch(r"[A-Za-z_]\w*", self.database, re.ASCII):
            raise ValueError("`database` is the name of an environment variable that holds the URL, such as SHOP_DB")
        if self.in_warehouse and (not self.query or getattr(self, "path", None) or (self.database and self.bigquery)):
            raise ValueError("give either `database` or `bigquery`, with a `query` and without a `path`")

    @property
    def in_warehouse(self) -> bool:
        return bool(self.database or self.bigquery)


class Table(Reading, frozen=True, kw_only=True):
    path: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.path and not self.query:
            raise ValueError("a table needs a `path`, or a `query`")

    @property
    def label(self) -> str:
        """What messages call it."""
        over = self.database or self.bigquery or self.path or self.folder
        return f"the query over {over or 'its files'}" if self.query else self.path

    def reads_the_same(self, other: "Table") -> bool:
        return (self.path, self.sheet) == (other.path, other.sheet) and (bool(self.path) or self.query == other.query)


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
    encoder: str | None = None  # makes the entity's vector of its text: a name on the Hugging Face hub, or a folder
    labels: tuple[str, ...] = ()  # like `categorical`, for rules alone: no model sees them
    numbers: tuple[str, ...] = ()  # like `numeric`, for rules alone
    vector: str | None = None
    members: Members | None = None
    created: str | None = None
    available: str | None = None
    max_unlisted_share: Fraction = 0.8

    @property
    def table(self) -> Table | None:
        if not self.path and not self.query:
            return None
        return Table(path=self.path or "", **{key: getattr(self, key) for key in Reading.__struct_fields__})


class Split(Section, frozen=True, kw_only=True):
    test_days: Count | None = None  # unset: as few as give `evaluation.min_cases`. A log without times uses leave_last
    leave_last: bool = False
    window_days: Count | None = None
    last_day: date | None = None  # later events are left out
    catch_up: bool = True
