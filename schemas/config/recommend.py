"""The config's `recommend` section."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from afra.schemas.config.section import Count, Section
from afra.schemas.request import MAX_CONDITIONS, MAX_K

Position = Annotated[int, Meta(ge=1, le=MAX_K)]
Amount = Annotated[int, Meta(ge=0, le=10**9)]
Conditions = Annotated[tuple[str, ...], Meta(max_length=MAX_CONDITIONS)]
CarouselName = Annotated[str, Meta(pattern=r"^\w[\w-]{0,39}$")]


class MaxRun(Section, frozen=True, kw_only=True):
    """At most `length` neighbours in a list share a value of `column`."""

    column: str
    length: Count = 1


class Carousel(Section, frozen=True, kw_only=True):
    """The request fields that a name stands for."""

    k: Position | None = None
    seen: Literal["keep", "drop", "only"] | None = None
    target_action: tuple[str, ...] = ()
    half_life_days: Amount | None = None
    filter: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    weight_by: str | None = None
    boost: Conditions = ()
    boost_percent: tuple[Amount, ...] = ()
    promote: Conditions = ()
    promote_at: tuple[Position, ...] = ()

    def __post_init__(self) -> None:
        if len(self.boost) != len(self.boost_percent):
            raise ValueError("`boost_percent` needs one value for each `boost`")
        if not len(self.promote) == len(self.promote_at) == len(set(self.promote_at)):
            raise ValueError("`promote_at` needs a position of its own for each `promote`")

    def fields(self) -> dict[str, Any]:
        """Those that are set, as a request holds them."""
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value not in (None, ())}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}


class Recommend(Section, frozen=True, kw_only=True):
    entity: str = ""  # filled in on loading when there is one entity
    actions: tuple[str, ...] | None = None
    negative_actions: tuple[str, ...] | None = None
    seen: Literal["keep", "drop"] = "keep"
    half_life_days: Count | None = None
    max_run: MaxRun | None = None
    category: str | None = None  # the target's categorical column that MARS calls its category; by default `category`
    carousels: dict[CarouselName, Carousel] = {}

    def carousel_fields(self) -> dict[str, dict[str, Any]]:
        return {name: carousel.fields() for name, carousel in self.carousels.items()}
