"""The fields of a serving request, and its limits. Each context column is a further field that holds one string.

The graph, the client and the flags of `afra recommend` all follow from the tables here.
"""

from typing import Any, NamedTuple

from msgspec import Struct

from afra.schemas.live import LIVE_FIELDS

DEFAULT_K = 30
MAX_K = 1_000
MAX_HISTORY = 5_000
MAX_LISTED = 100_000  # in a field that lists ids or filters
MAX_CART = 1_000
MAX_ACTIONS = 100
MAX_CONDITIONS = 20  # in each of boost and promote
MAX_BATCH = 1_024
LATEST_TIME = 10**11  # the year 5138: anything later is milliseconds or the like


class Field(NamedTuple):
    type: type[str] | type[int]
    limit: int  # the most values that it holds
    about: str = ""  # the help of its flag; without any it has no flag


# Each holds one value per event.
HISTORY_FIELDS = {
    "item_id": Field(str, MAX_HISTORY, "With none, the customer is new."),
    "entity": Field(str, MAX_HISTORY, "Needed when the model has several entities."),
    "action": Field(str, MAX_HISTORY, "Such as click."),
    "timestamp": Field(int, MAX_HISTORY, "Unix seconds."),
}

# What the graph reads before and after the rules.
_GRAPH_FIELDS = {
    "k": Field(int, 1, f"The list's length; {DEFAULT_K} by default."),
    "now": Field(int, 1, "Unix seconds; by default the clock's."),
    "carousel": Field(str, 1, "A set of fields that the config names."),
    "target_action": Field(str, MAX_ACTIONS, "Rank by the chance of these actions."),
    "filter": Field(str, MAX_LISTED, "A condition that items must meet, such as style=casual or price<20."),
    "promote": Field(str, MAX_CONDITIONS, "A condition whose best item takes a reserved position."),
    "promote_at": Field(int, MAX_CONDITIONS, "That position, from 1."),
    "chance_of": Field(str, MAX_K, "List only these ids, with their scores against all eligible items."),
    **{name: Field(*limits) for name, limits in LIVE_FIELDS.items()},
}

# The rules that change scores, with the fields that each brings. To add one, subclass `Rule` and name it here.
RULES: dict[str, dict[str, Field]] = {
    "afra.serving.graph.rules.stock:Stock": {
        "available": Field(str, MAX_LISTED, "Ids that are on sale again since the model was exported."),
        "unavailable": Field(str, MAX_LISTED, "Ids that have sold out since."),
    },
    "afra.serving.graph.rules.unreleased:Unreleased": {},
    "afra.serving.graph.rules.negative_actions:NegativeActions": {},
    "afra.serving.graph.rules.seen:Seen": {
        "seen": Field(str, 1, "The history's items: keep, drop, or only."),
    },
    "afra.serving.graph.rules.candidates:Candidates": {
        "candidates": Field(str, MAX_LISTED, "Rank only these ids."),
    },
    "afra.serving.graph.rules.exclude:Exclude": {
        "exclude": Field(str, MAX_LISTED, "Never return these ids."),
        "cart": Field(str, MAX_CART, "The ids in the basket so far, which the list completes."),
    },
    "afra.serving.graph.rules.shown:Shown": {
        "shown": Field(str, MAX_LISTED, "Ids that were shown and not clicked, which rank lower."),
    },
    "afra.serving.graph.rules.similar_to:SimilarTo": {
        "similar_to": Field(str, 1, "Items related to this id."),
        "similar_to_entity": Field(str, 1, "Its entity; by default the recommended one."),
    },
    "afra.serving.graph.rules.half_life:HalfLife": {
        "half_life_days": Field(int, 1, "Weight each score by the item's age."),
    },
    "afra.serving.graph.rules.weight_by:WeightBy": {
        "weight_by": Field(str, 1, "A numeric column by which scores are multiplied, such as price."),
    },
    "afra.serving.graph.rules.boost:Boost": {
        "boost": Field(str, MAX_CONDITIONS, "A condition whose items' scores are multiplied."),
        "boost_percent": Field(int, MAX_CONDITIONS, "Its factor: 200 doubles a score."),
    },
}

REQUEST_FIELDS = HISTORY_FIELDS | _GRAPH_FIELDS | {name: field for own in RULES.values() for name, field in own.items()}
ADDED_TO_CAROUSEL = ("filter", "exclude")  # a request's other fields replace those of its carousel

_FORMAT_1_FIELDS = (
    *("item_id", "entity", "action", "timestamp", "now", "k", "candidates", "exclude", "filter"),
    *("similar_to", "similar_to_entity", "half_life_days", "shown"),
)


class Signature(Struct, frozen=True, kw_only=True):
    """What a client needs to know of an exported graph. The defaults describe one whose card does not say."""

    fields: tuple[str, ...] = _FORMAT_1_FIELDS  # those that it takes, apart from the context columns
    carousels: dict[str, dict[str, Any]] = {}  # the fields that each name stands for
    seen: str = "keep"  # unless a request says otherwise
    negative_actions: tuple[str, ...] = ()
