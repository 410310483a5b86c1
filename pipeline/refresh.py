"""Pushes the served models again with today's catalogue. It trains nothing, so it needs neither the gate nor TFX."""

import logging

from msgspec.structs import replace
from upath import UPath

from afra.components.job import Job
from afra.data.digests import catalogue_digest, table_digests
from afra.data.drift.check import accept_stock, check_stock
from afra.data.drift.profile import Stock
from afra.data.sequences.catalogue import refresh_catalogue
from afra.pipeline.failures import plain_failures
from afra.pipeline.local import holding
from afra.pipeline.restock import check_answers, update_lists
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.evaluation import Evaluation
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import AfraError, InputError
from afra.schemas.files import Location
from afra.serving.release import Rules, export_digest, export_for_serving, exported_with
from afra.storage.logs import keep_log, newest_log
from afra.storage.output import Output
from afra.storage.pruning import prune
from afra.storage.registry import add_refreshed, read_origin, served

_ATTEMPTS = 3
log = logging.getLogger(__name__)


def refresh_served(config: Config, folder: Location) -> dict[str, UPath]:
    """What each of the config's served models is served from afterwards. If one fails its check, none is pushed."""
    job = Job.checked(config, folder)
    if not _served(job):
        raise InputError(f"{job.output.folder} serves none of {', '.join(config.models)}: `afra run` comes first")
    with plain_failures(), holding(job.output):
        for _ in range(_ATTEMPTS):
            with job.output.scratch() as scratch:
                if _refresh(job, scratch):
                    prune(job.output, config.models, config.keep.trainings)
                    return _served(job)
            log.info("Another machine has pushed meanwhile, so the refresh starts again from its version")
    raise AfraError(f"nothing was refreshed, since other machines kept pushing to {job.output.folder}")


def _refresh(job: Job, scratch: UPath) -> bool:
    """False, with nothing changed, if what is served changed while the new versions were being made."""
    (config, output), current = job, _served(job)
    catalogues = _todays_catalogues(job, current, scratch)
    stock = Stock.of(next(iter(catalogues.values())))
    check_stock(config.drift, output, stock)
    staged = {}
    for name, version in current.items():
        rules = Rules.of(config, version)
        if export_digest(version, catalogues[name], rules) == read_origin(version).export:
            log.info("Nothing has changed for %s", version)
            continue
        log.info("Refreshing %s", version)
        staged[name] = scratch / "models" / name
        export_for_serving(version, catalogues[name], rules, staged[name])
        check_answers(output, staged[name])
    if _served(job) != current:
        return False
    # The lists first: after a kill between the two, the next refresh still finds work to do.
    update_lists(output, staged, config.batch and replace(config.batch, model=config.batch.model or job.first_model))
    for name, model in staged.items():
        add_refreshed(model, current[name])
    accept_stock(output, stock)
    return True


def _served(job: Job) -> dict[str, UPath]:
    return {name: version for name in job.config.models if (version := served(job.output, name))}


def _todays_catalogues(job: Job, current: dict[str, UPath], scratch: UPath) -> dict[str, Catalogue]:
    """Each version's own catalogue, with today's item tables. The events are read only for a version that has none."""
    catalogues, refreshed, from_events = {}, {}, None
    for name, version in current.items():
        if stored := exported_with(version):
            if (key := catalogue_digest(stored[0])) not in refreshed:  # models of one run share theirs
                refreshed[key] = refresh_catalogue(job.config, stored[0], job.output.text_cache)
            catalogues[name] = refreshed[key]
        else:
            from_events = from_events or _read_log(job.config, job.output, scratch)
            catalogues[name] = from_events.catalogue
    return catalogues


def _read_log(config: Config, output: Output, scratch: UPath) -> Dataset:
    from afra.data.sequences.generate import generate  # Beam is slow to load

    dataset = Dataset(scratch / "examples")
    untested = replace(config, evaluation=Evaluation(min_cases=0))
    generate(untested, dataset, handover=output.live, cache=output.text_cache)
    if newest_log(output) is None:
        keep_log(output, dataset, str(table_digests(config, output)))
    return dataset
