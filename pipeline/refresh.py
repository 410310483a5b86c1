"""Pushes the served models again with today's catalogue. It trains nothing, so it needs neither the gate nor TFX."""

import logging

from msgspec.structs import replace
from upath import UPath

from afra.components.drift.check import check_drift, profile
from afra.components.evaluator.evaluate import check_export
from afra.components.job import Job
from afra.components.pusher.versions import Origin, add_version, read_origin, served, write_origin
from afra.components.sequence_gen.generate import generate
from afra.components.trainer.train import refresh
from afra.pipeline.failures import plain_failures
from afra.pipeline.local import holding
from afra.schemas.config import Config
from afra.schemas.config_evaluation import Evaluation
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.files import Location
from afra.schemas.model_card import read_card, write_card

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
            card = refresh(config, name, dataset, version, staged)
            write_card(staged, replace(card, evaluated_version=read_card(version).evaluated_version))
            write_origin(staged, Origin(training=read_origin(version).training))
            check_export(dataset, staged)
        return {name: add_version(output, scratch / "models" / name, output.serving(name)) for name in current}
