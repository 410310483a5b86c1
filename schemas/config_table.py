"""The keys that every table in the config takes."""

from typing import Annotated, Literal

from msgspec import Meta

from afra.schemas.kinds import Fraction, Section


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
