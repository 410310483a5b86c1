"""The base of every section of the config, and its kinds of number."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class Section(Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """A part of the config."""
