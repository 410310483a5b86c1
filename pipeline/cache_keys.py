"""What a local run's steps depend on and TFX's cache cannot see: files' contents, the code, and what is served."""

from dataclasses import dataclass, field

from afra.components.job import Job
from afra.data.digests import data_digest, digest, files_digest
from afra.data.sources.files import table_files
from afra.schemas.model_card import GRAPH_FILE, whole_versions
from afra.storage.registry import read_origin, twin


@dataclass(frozen=True)
class CacheKeys:
    """Each is a parameter of its step. A step whose input artifact is new runs again anyway."""

    data: str = ""
    training: dict[str, str] = field(default_factory=dict)
    evaluation: str = ""
    run: str = ""


NO_KEYS = CacheKeys()


def cache_keys(job: Job) -> CacheKeys:
    config = job.config
    data = data_digest(config)
    positions = files_digest(table_files(config.evaluation.positions.path) if config.evaluation.positions else [])
    run = digest(data, positions, job.only(*config.models).encode())
    served = {name: _served_before(job, name, run) for name in config.models}
    training = {name: key for name, key in served.items() if job.warm_starts(name)}
    return CacheKeys(data, training, digest(positions, served), run)


def _served_before(job: Job, name: str, run: str) -> str:
    """The served version and its twin, apart from what this very run pushed before it was killed or repeated."""
    for version in reversed(whole_versions(job.output.serving(name))):
        if read_origin(version).run != run:
            return files_digest(model / GRAPH_FILE for model in (version, twin(job.output, name, version)) if model)
    return ""
