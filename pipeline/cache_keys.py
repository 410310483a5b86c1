"""What a local run's steps depend on and TFX's cache cannot see: files' contents, the code, and what is served."""

from dataclasses import dataclass, field

from afra.components.job import Job
from afra.data.digests import digest, files_digest, table_digests, unseen_changes
from afra.data.sources.files import files_of
from afra.schemas.model_card import whole_versions
from afra.storage.registry import evaluated_version, read_origin


@dataclass(frozen=True)
class CacheKeys:
    """Each is a parameter of its step. A step whose input artifact is new runs again anyway."""

    data: str = ""
    training: dict[str, str] = field(default_factory=dict)
    evaluation: str = ""
    run: str = ""  # the same for every run that trains the same models on the same tables


NO_KEYS = CacheKeys()


def cache_keys(job: Job) -> CacheKeys:
    config = job.config
    data = str(table_digests(config, job.output))
    table = config.evaluation.positions
    positions = (files_digest(files_of(table)), unseen_changes([table])) if table else None
    run = digest(data, job.for_training(*config.models).encode())
    served = {name: _served_before(job, name, run) for name in config.models}
    training = {name: key for name, key in served.items() if job.warm_starts(name)}
    return CacheKeys(data, training, digest(positions, served), run)


def _served_before(job: Job, name: str, run: str) -> str:
    """The served training, apart from what this very run pushed before it was killed or repeated."""
    for version in reversed(whole_versions(job.output.serving(name))):
        if (origin := read_origin(version)).run != run:
            return digest(origin.training or version.name, bool(evaluated_version(job.output, version)))
    return ""
