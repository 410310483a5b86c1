"""The config's `recommend` section."""

from typing import Literal

from afra.schemas.config.section import Count, Section


class MaxRun(Section, frozen=True, kw_only=True):
    """At most `length` neighbours in a list share a value of `column`."""

    column: str
    length: Count = 1


class Recommend(Section, frozen=True, kw_only=True):
    entity: str = ""  # filled in on loading when there is one entity
    actions: tuple[str, ...] | None = None
    negative_actions: tuple[str, ...] | None = None
    seen: Literal["keep", "drop"] = "keep"
    half_life_days: Count | None = None
    max_run: MaxRun | None = None
    category: str | None = None  # the target's categorical column that MARS calls its category; by default `category`
