"""The fields of a serving request, and its limits. Each context column is a further field that holds one string."""

from typing import Any, NamedTuple

from msgspec import Struct

DEFAULT_K = 30
MAX_K = 1_000
MAX_HISTORY = 5_000
MAX_LISTED = 100_000  # in each of candidates, exclude, shown and filter
MAX_CART = 1_000
MAX_ACTIONS = 100
MAX_CONDITIONS = 20  # in each of boost and promote
MAX_BATCH = 1_024


class Field(NamedTuple):
    type: type[str] | type[int]
    limit: int  # the most values that it holds


REQUEST_FIELDS = {
    "item_id": Field(str, MAX_HISTORY),
    "entity": Field(str, MAX_HISTORY),
    "action": Field(str, MAX_HISTORY),
    "timestamp": Field(int, MAX_HISTORY),
    "now": Field(int, 1),
    "k": Field(int, 1),
    "candidates": Field(str, MAX_LISTED),
    "exclude": Field(str, MAX_LISTED),
    "filter": Field(str, MAX_LISTED),
    "similar_to": Field(str, 1),
    "similar_to_entity": Field(str, 1),
    "half_life_days": Field(int, 1),
    "shown": Field(str, MAX_LISTED),
    "cart": Field(str, MAX_CART),
    "target_action": Field(str, MAX_ACTIONS),
}

_FIRST_FIELDS = (
    *("item_id", "entity", "action", "timestamp", "now", "k", "candidates", "exclude", "filter"),
    *("similar_to", "similar_to_entity", "half_life_days", "shown"),
)


class Signature(Struct, frozen=True, kw_only=True):
    """What a client needs to know of an exported graph. The defaults describe one whose card does not say."""

    fields: tuple[str, ...] = _FIRST_FIELDS  # those that it reads, apart from the context columns
    carousels: dict[str, dict[str, Any]] = {}  # the fields that each name stands for
    seen: str = "keep"  # unless a request says otherwise
    negative_actions: tuple[str, ...] = ()
