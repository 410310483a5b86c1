"""The options of every model, and of the neural kinds. An option left unset follows from the data."""

from typing import Annotated, Literal

from msgspec import Meta

from afra.schemas.config.section import Count, Positive, Section, Share

Loss = Literal["softmax", "sampled_softmax", "bce", "bpr", "top1"]


class ModelOptions(Section, frozen=True, kw_only=True):
    kind: str
    max_seconds: Positive | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    history: tuple[str, ...] | None = None
    half_life_days: Count | None = None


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
