"""Makes the model that is pushed, and checks it: the gate has only seen it as it was before the catch-up."""

import logging

from upath import UPath

from afra.evaluation.export_checks import catch_up_fault, check_export
from afra.models.training.scheduled import catch_up_model
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.kinds import BASELINES
from afra.schemas.model_card import read_card
from afra.serving.client.recommender import Recommender
from afra.serving.release import Rules, export_for_serving

log = logging.getLogger(__name__)


def final_export(
    config: Config, dataset: Dataset, evaluated: UPath, caught_up: UPath | None, destination: UPath
) -> None:
    """Exports `caught_up`, or `evaluated` if there was no catch-up or it did harm."""
    card, rules = read_card(evaluated), Rules.of(config, evaluated)
    catalogue = dataset.catalogue if caught_up else dataset.catalogue.trained()
    export_for_serving(caught_up or evaluated, catalogue, rules, destination)
    model = Recommender(destination)
    # A baseline's catch-up is the very counting that the gate has judged, on a longer log.
    if caught_up and card.kind not in BASELINES and (fault := catch_up_fault(dataset, evaluated, model)):
        log.warning("`%s` goes without its catch-up. %s", card.name, fault)
        export_for_serving(evaluated, catalogue, rules, destination)
        model = Recommender(destination)
    check_export(dataset, model)


def export_fallback(config: Config, baseline: str, dataset: Dataset, evaluated: UPath, destination: UPath) -> None:
    """A baseline in a refused model's place. Its catch-up only counts, and is seldom needed, so it has no step."""
    if config.split.catch_up:
        catch_up_model(config, baseline, dataset, evaluated, destination)
    final_export(config, dataset, evaluated, destination if config.split.catch_up else None, destination)
