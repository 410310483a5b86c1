"""The config's `evaluation` section."""

from afra.schemas.config.section import Count, Section, Share
from afra.schemas.config.tables import Table


class Positions(Table, frozen=True, kw_only=True):
    """The shop's record of where in a list items were shown, and what came of it."""

    position: str = "position"
    outcome: str = "ordered"  # true or false; with `shown`, a count
    shown: str | None = None  # in a table of totals, how many impressions a row stands for


class Evaluation(Section, frozen=True, kw_only=True):
    min_cases: Count = 200
    tolerance: Share = 0.02  # the share of the served version's figure that is put down to the luck of training
    diagnostics: bool = True
    positions: Positions | None = None
