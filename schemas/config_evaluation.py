"""The config's `evaluation` section."""

from afra.schemas.kinds import Count, Section


class Evaluation(Section, frozen=True, kw_only=True):
    min_cases: Count = 200
