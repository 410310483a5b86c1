"""The kinds of model, and the options that a config may give each. An option left unset follows from the data."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Loss = Literal["softmax", "sampled_softmax", "bce", "bpr", "top1"]


class Section(Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """A part of the config."""


class ModelOptions(Section, frozen=True, kw_only=True):
    kind: str
    max_seconds: Positive | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    history: tuple[str, ...] | None = None
    half_life_days: Count | None = None


class PopularityOptions(ModelOptions, frozen=True, kw_only=True):
    days: Count = 7


class NeuralOptions(ModelOptions, frozen=True, kw_only=True):
    max_steps: Count | None = None
    learning_rate: Positive | None = None
    warm_start: bool = False


class LtrOptions(NeuralOptions, frozen=True, kw_only=True):
    recency: bool = False


class TransformerOptions(NeuralOptions, frozen=True, kw_only=True):
    width: Annotated[int, Meta(ge=8, le=2048, multiple_of=8)] | None = None
    layers: Annotated[int, Meta(ge=1, le=24)] | None = None
    heads: Literal[1, 2, 4, 8] | None = None
    length: Annotated[int, Meta(ge=2, le=2048)] | None = None
    dropout: Share | None = None
    training: Literal["causal", "masked"] | None = None
    loss: Loss | None = None
    negatives: Count | None = None
    negatives_from: Literal["uniform", "popularity", "category"] | None = None
    hard_negatives: Count | None = None
    age_feature: bool | None = None
    day_of_week: bool | None = None
    action_embedding: bool | None = None
    category_embedding: bool | None = None


class Kind(NamedTuple):
    learner: str  # "module:class", imported only to train, so that reading a config does not load TensorFlow
    options: type[ModelOptions] = ModelOptions


_TRANSFORMER = Kind("afra.models.transformer.learner:TransformerLearner", TransformerOptions)

KINDS = {
    "afra": _TRANSFORMER,
    "afra_paper": _TRANSFORMER,
    "mars": _TRANSFORMER,
    "sasrec": _TRANSFORMER,
    "ltr": Kind("afra.models.ltr:LtrLearner", LtrOptions),
    "popularity": Kind("afra.models.popularity:PopularityLearner", PopularityOptions),
    "item_knn": Kind("afra.models.item_knn:ItemKnnLearner"),
    "content_knn": Kind("afra.models.content_knn:ContentKnnLearner"),
}
