"""The Evaluator's two entry points."""

import logging
from collections.abc import Callable

import apache_beam as beam
import numpy as np
from upath import UPath

from afra.data.sequences.records import read_blocks
from afra.evaluation.diagnostics.discount import fit_discount
from afra.evaluation.diagnostics.study import study_embeddings
from afra.evaluation.list_properties import run_column
from afra.evaluation.report.page import render_report
from afra.evaluation.results import model_metrics
from afra.evaluation.scoring import Contest, score_models
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import AfraError, InputError
from afra.schemas.files import write_json
from afra.schemas.metrics import METRICS_FILE, REPORT_FILE, Metrics
from afra.schemas.model_card import EMBEDDINGS, read_card
from afra.serving.client.encoding import encode_request
from afra.serving.client.recommender import Recommender
from afra.serving.client.request_builder import RequestWriter, batched

_log = logging.getLogger(__name__)


def evaluate(
    config: Config,
    dataset: Dataset,
    models: dict[str, UPath],
    served_twins: dict[str, UPath],
    destination: UPath,
    make_pipeline: Callable[[], beam.Pipeline] = beam.Pipeline,
) -> Metrics:
    """Scores and judges `models`, one of which is of the popularity kind, and writes the metrics and the report.

    `served_twins` holds, under a model's name, the evaluated export of the version that it would replace.
    """
    options = config.evaluation
    discount = fit_discount(options.positions) if options.positions else None
    cards = {name: read_card(folder) for name, folder in models.items()}
    judged = {name: twin for name, twin in served_twins.items() if name in cards and cards[name].kind != "popularity"}
    twins, known_until, unfit = _usable_twins(judged, dataset, config.split.leave_last)
    contest = Contest({name: str(folder) for name, folder in models.items()}, twins, known_until, run_column(config))
    _log.info("Asking %s about the test cases", ", ".join(models))
    tally = score_models(contest, dataset, destination / "tally.partial", make_pipeline)
    if not tally.users:
        raise InputError(f"No test case is left to evaluate; {tally.unavailable:,} have an item that is unavailable")
    tally.twin_failures |= unfit
    study = None
    if options.diagnostics and (name := next((n for n, m in models.items() if (m / EMBEDDINGS).exists()), None)):
        _log.info("Studying the item embeddings of %s", name)
        study = study_embeddings(name, models[name], dataset, config.recommend.category)
    exponent = discount.exponent.value if discount else None
    metrics = Metrics(
        models=model_metrics(tally, dataset.catalogue, cards, list(twins), options.tolerance, exponent),
        users=tally.users,
        unavailable_cases=tally.unavailable,
        test_period=(tally.period[0], tally.period[1]) if tally.period else None,
        position_discount=discount,
        embeddings=study.figures if study else None,
    )
    write_json(destination / METRICS_FILE, metrics)
    (destination / REPORT_FILE).write_bytes(
        render_report(config, dataset, metrics, cards, tally.samples, study).encode()
    )
    return metrics


def check_export(dataset: Dataset, model: UPath) -> None:
    """Raises unless `model` gives finite scores and a list that is not empty, to a new customer and to sample users."""
    block = next(read_blocks(dataset.record_files))
    last = (block.starts + block.lengths - 1)[:64]
    # The catalogue's newest moment rather than the clock's, so that a log dated in the future passes too.
    now = int(max(block.time.max(), dataset.catalogue.target.created.max())) if dataset.catalogue.timed else None
    sampled = RequestWriter(dataset.catalogue).requests(block, last, last + 1, now=now)
    recommender = Recommender(model)
    unknown = encode_request({} if now is None else {"now": now})
    answers = [recommender.run(batch) for batch in ([unknown], *batched(sampled))]
    if not all(np.isfinite(scores).all() for _, scores in answers):
        raise AfraError(f"{model} is not pushed: some of its scores are not finite numbers")
    # With `seen: drop` one user may have seen everything, but a new customer has not.
    new_customer, *users = ((classes != b"").any() for classes, _ in answers)
    if not (new_customer and any(users)):
        raise AfraError(f"{model} is not pushed: it returns empty lists. Is any item available?")


def _usable_twins(
    twins: dict[str, UPath], dataset: Dataset, leave_last: bool
) -> tuple[dict[str, str], dict[str, int], dict[str, str]]:
    """The twins to ask, the time up to which each has learned, and what is wrong with the others."""
    usable, known_until, unfit = {}, {}, {}
    for name, folder in twins.items():
        try:
            card = read_card(folder)
        except InputError as error:
            unfit[name] = str(error)
            continue
        if card.entities[0] != dataset.catalogue.target.name:
            unfit[name] = f"it recommends `{card.entities[0]}`"
            continue
        usable[name] = str(folder)
        # A user's last event of today was held out of an earlier `leave_last` run too, or had not happened.
        if card.learned_until is not None and dataset.catalogue.timed and not (card.leave_last and leave_last):
            known_until[name] = card.learned_until
    return usable, known_until, unfit
