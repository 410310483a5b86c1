"""Each kind's settings: the papers' own, or rules on the log's statistics. The config's options override them."""

from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from afra.models.learner import Task
from afra.schemas.config.models import Loss
from afra.schemas.errors import InputError

FULL_SOFTMAX_ITEMS = 8_192
SHARED_NEGATIVES = 4_096
MAX_FULL_SOFTMAX_ITEMS = 250_000


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    # The network
    width: int = 64
    layers: int = 2
    heads: int = 2
    hidden: int = 2  # of the feed-forward part, in widths
    length: int = 50
    dropout: float = 0.2
    block: Literal["gated", "standard"] = "standard"
    positions: Literal["relative", "absolute"] = "absolute"
    # What it reads
    items: Literal["ids", "summed", "concatenated"] = "ids"
    feature_weight: float = 1.5  # of an item's features together, against its id's 1
    id_doubt: float = 0.0  # the number of events at which an item's id has half of that weight
    category_embedding: bool = False
    action_embedding: bool = False
    time: Literal["none", "gaps", "days"] = "none"
    context: Literal["none", "head", "prefix"] = "none"
    period: bool = False  # how long before the log's end a prediction is for
    day_of_week: bool = False
    age_feature: bool = False
    repeats: bool = False  # items that the history holds are scored by the pointer
    prior: bool = False  # scores start from each item's popularity
    age_curve: bool = False  # and from how demand changes with an item's age
    successions: bool = False  # counts of which item follows which are added to the scores
    succession_weight: float = 0.0  # chosen on validation
    # How it learns
    training: Literal["causal", "masked"] = "causal"
    loss: Loss = "softmax"
    negatives: int = 100
    negatives_from: Literal["uniform", "popularity", "category"] = "uniform"
    hard_negatives: int | None = None
    learning_rate: float = 0.003
    weight_decay: float = 0.0
    targets_per_step: int = 1_024
    overlap: int = 0
    missing_inputs: float = 0.1  # how often times, actions or context are withheld, as a request may lack them
    id_dropout: float = 0.0  # how often an item goes by its features alone, as a new one must
    shuffle: bool = False  # each pass puts a user's events in a new order
    skip_seen: bool = False  # with `seen: drop`, a user's earlier items are not negatives
    skip_unavailable: bool = False
    sequences_per_step: int | None = None  # the papers' way: a row per user, a constant rate, and every epoch run
    epochs: int = 40

    @property
    def shares_negatives(self) -> bool:
        """Whether one matrix product scores every target against the same items."""
        many = self.negatives >= 512 and self.negatives_from != "category" and not self.hard_negatives
        return self.loss == "softmax" or (self.loss == "sampled_softmax" and many)


# The paper gives a rate of 0.01 and no optimiser. Under Adam, that rate collapses the model to popularity.
_PAPER_SIZES = Settings(
    width=128, heads=8, hidden=8, length=100, dropout=0.1, learning_rate=0.001, sequences_per_step=64, epochs=10
)
_PUBLISHED = {
    "afra_paper": replace(
        _PAPER_SIZES, items="concatenated", action_embedding=True, time="days", context="prefix", skip_unavailable=True
    ),
    "sasrec": replace(_PAPER_SIZES, loss="bce", negatives=1),
    "mars": Settings(loss="bce", negatives=16, overlap=8),
}


def choose_settings(task: Task) -> Settings:
    options = msgspec.structs.asdict(task.options)
    given = {name: value for name, value in options.items() if name in Settings.__struct_fields__ and value is not None}
    base = _PUBLISHED.get(task.options.kind) or _from_statistics(task)
    if base.loss == "softmax" and given.keys() & {"negatives", "negatives_from", "hard_negatives"}:
        base = replace(base, loss="sampled_softmax")
    if given.get("loss") in ("bce", "bpr", "top1"):
        base = replace(base, negatives=100, negatives_from="uniform")
    settings = replace(base, **given)
    if settings.loss == "softmax" and len(task.catalogue.target) > MAX_FULL_SOFTMAX_ITEMS:
        raise InputError(f"a full softmax takes at most {MAX_FULL_SOFTMAX_ITEMS:,} items; set `loss: sampled_softmax`")
    return replace(settings, overlap=min(settings.overlap, settings.length // 2))


def _from_statistics(task: Task) -> Settings:
    """The rules of the default kind. docs/models.md gives their reasons."""
    stats, cap = task.stats, task.options.max_seconds
    targets, items = int(stats.targets.sum()), max(np.count_nonzero(stats.targets), 1)
    per_item, plenty, events = targets / items, targets > 500_000, stats.events.sum()
    thin, target = per_item < 100, task.catalogue.target
    by_features = thin and bool(target.columns("categorical") or target.columns("numeric"))
    # A larger model pays only if the cap leaves it about ten passes.
    roomy = cap is None or cap >= max(targets / 4_000, 90)
    width = 128 if roomy and items > 1_000 and events > 100_000 else 64
    length = 128 if roomy and plenty and stats.history > 64 else 64 if stats.history > 8 else 32
    if per_item < 30:
        dropout = 0.5
    elif not plenty:
        dropout = 0.25
    else:
        dropout = 0.2 if roomy and targets < 5_000_000 else 0.1
    return Settings(
        width=width,
        heads=width // 32,
        layers=3 if roomy and plenty else 2,
        length=length,
        overlap=length // 4 if stats.history > 8 else 4,
        dropout=dropout,
        feature_weight=3.0 if by_features else 1.5,
        id_doubt=10.0 if by_features else 0.0,
        id_dropout=0.2 if thin and not by_features else 0.01,
        weight_decay=0.5 if thin else 0.1,
        epochs=16 if by_features else 40,
        learning_rate=0.004,
        targets_per_step=2_048 if plenty else 1_024,
        loss="softmax" if items <= FULL_SOFTMAX_ITEMS else "sampled_softmax",
        negatives=SHARED_NEGATIVES,
        negatives_from="popularity",
        repeats=task.recommend.seen == "keep",
        skip_seen=task.recommend.seen == "drop",
        successions=bool(per_item < 200 and events < min(5_000_000, 20_000 * (cap or np.inf))),
        shuffle=not task.catalogue.timed and stats.order < 1.2,
        block="gated",
        positions="relative",
        items="summed",
        action_embedding=True,
        time="gaps",
        context="head",
        period=True,
        prior=True,
        age_curve=task.catalogue.timed and not task.options.age_feature,  # the paper's way to the same end
    )
