"""The config's sections for scheduled runs and clusters."""

from afra.schemas.kinds import Section


class Cluster(Section, frozen=True, kw_only=True):
    beam_options: tuple[str, ...] = ()


class Drift(Section, frozen=True, kw_only=True):
    accept: bool = False


class Batch(Section, frozen=True, kw_only=True):
    format: str = "parquet"
