"""The kinds of model, and the options that a config may give each. An option left unset follows from the data."""

from typing import NamedTuple

from msgspec.structs import replace

from afra.schemas.config.models import LtrOptions, ModelOptions, TransformerOptions
from afra.schemas.config.root import Config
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
    "repeat": Kind("afra.models.baselines.repeat:RepeatLearner"),
    "co_occurrence": Kind("afra.models.baselines.co_occurrence:CoOccurrenceLearner"),
    "trending": Kind("afra.models.baselines.trending:TrendingLearner"),
    "item_knn": Kind("afra.models.baselines.item_knn:ItemKnnLearner"),
    "content_knn": Kind("afra.models.baselines.content_knn:ContentKnnLearner"),
}

# The simple rules that a model has to be worth more than. Every run scores them, and the best is the fallback.
BASELINES = ("popularity", "repeat", "co_occurrence", "trending")


def with_baselines(config: Config) -> Config:
    """With a model of each baseline kind that the config has none of, unless it could only equal popularity."""
    models = dict(config.models)
    pointless = {"repeat": config.recommend.seen == "drop", "trending": config.split.leave_last}
    for kind in BASELINES:
        if not pointless.get(kind) and all(options.kind != kind for options in models.values()):
            name = kind
            while name in models:
                name += "_"
            models[name] = KINDS[kind].options(kind=kind)
    return replace(config, models=models)
