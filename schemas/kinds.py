"""The kinds of model, and the options that a config may give each. An option left unset follows from the data."""

from typing import NamedTuple

from afra.schemas.config.models import LtrOptions, ModelOptions, TransformerOptions
from afra.schemas.config.section import Count


class PopularityOptions(ModelOptions, frozen=True, kw_only=True):
    days: Count = 7


class Kind(NamedTuple):
    learner: str  # "module:class", imported only to train, so that reading a config does not load TensorFlow
    options: type[ModelOptions] = ModelOptions


_TRANSFORMER = Kind("afra.models.transformer.learner:TransformerLearner", TransformerOptions)

KINDS = {
    "afra": _TRANSFORMER,
    "afra_paper": _TRANSFORMER,
    "mars": _TRANSFORMER,
    "sasrec": _TRANSFORMER,
    "ltr": Kind("afra.models.ltr.ranker:LtrLearner", LtrOptions),
    "popularity": Kind("afra.models.baselines.popularity:PopularityLearner", PopularityOptions),
    "item_knn": Kind("afra.models.baselines.item_knn:ItemKnnLearner"),
    "content_knn": Kind("afra.models.baselines.content_knn:ContentKnnLearner"),
}
