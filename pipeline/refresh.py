"""Pushes the served models again with today's catalogue. It trains nothing, so it needs neither the gate nor TFX."""

import logging

from msgspec.structs import replace
from upath import UPath

from afra.components.job import Job
from afra.data.sequences.generate import generate
from afra.data.validation.drift import check_drift, profile
from afra.evaluation.evaluate import check_export
from afra.pipeline.failures import plain_failures
from afra.pipeline.local import holding
from afra.schemas.config.evaluation import Evaluation
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.files import Location
from afra.serving.graph.export import export_model
from afra.storage.registry import Origin, add_version, read_origin, served, write_origin

log = logging.getLogger(__name__)


def refresh_served(config: Config, folder: Location) -> dict[str, UPath]:
    """The new version of each of the config's models that is served. If one fails its check, none is pushed."""
    output = Job.checked(config, folder).output
    if not any(served(output, name) for name in config.models):
        raise InputError(f"{output.folder} serves none of {', '.join(config.models)}: `afra run` comes first")
    with plain_failures(), holding(output), output.scratch() as scratch:
        current = {name: version for name in config.models if (version := served(output, name))}
        dataset = Dataset(scratch / "examples")
        generate(replace(config, evaluation=Evaluation(min_cases=0)), dataset)  # nothing is tested
        check_drift(config.drift, output, profile(config, dataset), whole_only=True)  # today may have just begun
        for name, version in current.items():
            log.info("Refreshing %s", version)
            staged = scratch / "models" / name
            export_model(config, name, dataset.catalogue, version, staged)
            write_origin(staged, Origin(training=read_origin(version).training))
            check_export(dataset, staged)
        return {name: add_version(output, scratch / "models" / name, output.serving(name)) for name in current}
