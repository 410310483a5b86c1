"""The config's sections for scheduled runs and clusters."""

from typing import Annotated, Literal

from msgspec import Meta

from afra.schemas.config.section import Count, Fraction, Section
from afra.schemas.request import DEFAULT_K, MAX_K


class TrainerMachine(Section, frozen=True, kw_only=True):
    """Where the neural models train on a cluster. Names are Vertex's, such as g2-standard-8 and NVIDIA_L4."""

    machine: str | None = None
    accelerator: str | None = None
    accelerator_count: Count = 1  # on each worker
    workers: Count = 1
    image: str | None = None  # the GPU or TPU variant; by default `cluster.image`

    @property
    def wanted(self) -> bool:
        return bool(self.machine or self.accelerator or self.workers > 1)


class Cluster(Section, frozen=True, kw_only=True):
    image: str | None = None
    project: str | None = None  # Google Cloud's, for Vertex's training jobs
    region: str | None = None
    service_account: str | None = None  # of Vertex's training jobs and Dataflow's workers
    cpus: Count = 4  # this and the memory are for each step that reads the log or holds a model
    memory_gb: Count = 16
    retries: Annotated[int, Meta(ge=0, le=10)] = 2
    trainer: TrainerMachine = TrainerMachine()
    beam_options: tuple[str, ...] = ()  # in compiled specs
    local_beam_options: tuple[str, ...] = ()  # in runs on this machine, so that a trial never starts a Dataflow job


class Drift(Section, frozen=True, kw_only=True):
    """How far the data may move from the last accepted run's before a run stops."""

    accept: bool = False
    max_event_drop: Fraction = 0.5
    max_unknown_rise: Fraction = 0.1
    max_test_drop: Fraction = 0.8  # these two are looser, since one day swings more than a whole log
    max_test_unknown_rise: Fraction = 0.3
    max_stock_drop: Fraction = 0.5
    max_stale_days: Count = 4  # a shop may close from Good Friday to Easter Monday


class Batch(Section, frozen=True, kw_only=True):
    """A list for every user, from the served version of one model."""

    model: str | None = None  # by default the first
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = DEFAULT_K
    format: Literal["parquet", "csv"] = "parquet"


class Keep(Section, frozen=True, kw_only=True):
    """What stays in the output folder."""

    trainings: Annotated[int, Meta(ge=2)] = 7  # of each model, the served one included: how far a rollback can go
