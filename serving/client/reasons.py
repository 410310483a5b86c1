"""Says why each item is in a list, from the model's own scores.

The request is asked again with one thing left out at a time: an item of the history or of the cart, the live signals,
or a rule. An item's reason is the thing without which its score falls the most. This is occlusion, or leave-one-out
attribution (Zeiler and Fergus, "Visualizing and understanding convolutional networks", 2014).
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from afra.schemas.live import LIVE_FIELDS
from afra.schemas.model_card import ModelCard
from afra.schemas.request import ADDED_TO_CAROUSEL, HISTORY_FIELDS
from afra.serving.client.encoding import as_list, check_supported
from afra.serving.client.recommender import Recommender

LATEST_ITEMS = 30  # of the history, and of the cart, are tried
REPEATS = 100  # and as many more of the history's items, if they are in the list
SMALLEST_FACTOR = 1.05  # a smaller effect is not worth naming
LARGEST_FACTOR = 1e6  # stands for "it would not be eligible without"

Request = dict[str, list[Any]]


class Reason(Struct, frozen=True, omit_defaults=True):
    kind: Literal["history", "repeat", "cart", "similar", "trend", "rule", "popular"]
    item_id: str | None = None  # the customer's item, for the first four kinds
    entity: str | None = None  # that item's, in a history of several
    rule: str | None = None  # such as `boost brand=acme`
    factor: float | None = None  # how many times lower the score is without it

    def __str__(self) -> str:
        item = f"{self.entity} {self.item_id}" if self.entity else self.item_id
        return {
            "history": f"because of {item} in the history",
            "repeat": "again: it is in the history",
            "cart": f"goes with {item} in the cart",
            "similar": f"similar to {item}",
            "trend": "trending now",
            "rule": f"by the rule {self.rule}",
            "popular": "popular: no one item or rule stands out",
        }[self.kind]


def explain(model: Recommender, request: Mapping[str, Any], items: Sequence[str]) -> list[Reason]:
    """A reason for each of `items`, which are the ids of this request's list, in order."""
    if not items:
        return []
    check_supported(["chance_of"], model.card)
    asked = _spelt_out(request, model.card)
    promoted = _promoted(model, asked, items)
    asked |= {"chance_of": list(items), "k": [len(items)]}
    causes = [*_without_items(asked, items, model.card), *_without_signals(asked)]
    scores, *scores_without = map(dict, model.recommend([asked, *(variant for _, variant in causes)]))
    reasons = []
    for item in items:
        reason, score = Reason("popular"), scores.get(item, 0.0)
        for (cause, _), without in zip(causes, scores_without, strict=True):
            is_own = (
                cause.kind == "history" and cause.item_id == item and cause.entity in (None, model.card.entities[0])
            )
            factor = score / max(without.get(item, 0.0), score / LARGEST_FACTOR) if score else 1.0
            if factor > (reason.factor or SMALLEST_FACTOR):
                reason = replace(cause, kind="repeat" if is_own else cause.kind, factor=factor)
        reasons.append(promoted.get(item, reason))
    return reasons


def _spelt_out(request: Mapping[str, Any], card: ModelCard) -> Request:
    """Every field as a list, with the carousel's fields in place of its name, and with a time that stays put."""
    own = {name: as_list(value) for name, value in request.items() if value is not None}
    own = {name: values for name, values in own.items() if values or name == "candidates"}
    carousel = card.signature.carousels.get(own.pop("carousel", [""])[0], {})
    preset = {name: as_list(value) for name, value in carousel.items()}
    added = {name: preset[name] + own[name] for name in ADDED_TO_CAROUSEL if name in preset and name in own}
    defaults: Request = {"now": [int(time.time())], "seen": [card.signature.seen]}
    return defaults | preset | own | added


def _promoted(model: Recommender, asked: Request, items: Sequence[str]) -> dict[str, Reason]:
    """The items that stand higher than they would without their `promote` condition."""
    slots = list(zip(asked.get("promote", []), asked.get("promote_at", []), strict=True))
    reasons = {}
    for slot in slots:
        condition, position = slot
        others = [other for other in slots if other != slot]
        without = {"promote": [other[0] for other in others], "promote_at": [other[1] for other in others]}
        place = min(position, len(items))
        if items[place - 1] not in dict(model.recommend([asked | without])[0][:place]):
            reasons[items[place - 1]] = Reason("rule", rule=f"promote {condition}")
    return reasons


def _without_items(asked: Request, listed: Sequence[str], card: ModelCard) -> Iterator[tuple[Reason, Request]]:
    """The request without each of the customer's items in turn."""
    ids, several = asked.get("item_id", []), len(card.entities) > 1
    events = list(zip(asked.get("entity", []) if several else [None] * len(ids), ids, strict=True))
    times = asked.get("timestamp", range(len(ids)))
    latest_first = sorted(range(len(ids)), key=lambda event: (times[event], event), reverse=True)
    distinct = list(dict.fromkeys(events[event] for event in latest_first))
    target = card.entities[0] if several else None
    repeats = [(target, item) for item in listed if (target, item) in distinct[LATEST_ITEMS:]]

    def still_excluded(item: str) -> Request:
        """Or it would come back into the list, and lower every score by taking its share."""
        return {"exclude": [*asked.get("exclude", []), item]}

    for entity, item in distinct[:LATEST_ITEMS] + repeats[:REPEATS]:
        kept = [event for event, own in enumerate(events) if own != (entity, item)]
        history = {name: [asked[name][event] for event in kept] for name in HISTORY_FIELDS if name in asked}
        was_dropped = asked["seen"] == ["drop"] and entity == target
        yield Reason("history", item, entity), asked | history | (still_excluded(item) if was_dropped else {})
    cart = list(dict.fromkeys(asked.get("cart", [])))
    for item in cart[-LATEST_ITEMS:]:
        yield Reason("cart", item), asked | {"cart": [other for other in cart if other != item]} | still_excluded(item)
    if "similar_to" in asked:
        item, entity = asked["similar_to"][0], asked.get("similar_to_entity", [target])[0]
        was_dropped = entity in (None, card.entities[0])
        yield Reason("similar", item), asked | {"similar_to": []} | (still_excluded(item) if was_dropped else {})


def _without_signals(asked: Request) -> Iterator[tuple[Reason, Request]]:
    """The request without the live signals, and without each rule that raises some scores above others."""
    if asked.keys() & LIVE_FIELDS:
        yield Reason("trend"), asked | {name: [] for name in LIVE_FIELDS}
    if "weight_by" in asked:
        yield Reason("rule", rule=f"weight_by {asked['weight_by'][0]}"), asked | {"weight_by": []}
    yield Reason("rule", rule="half_life_days"), asked | {"half_life_days": [0]}
    for number, condition in enumerate(asked.get("boost", [])):
        percents = [100 if other == number else percent for other, percent in enumerate(asked["boost_percent"])]
        yield Reason("rule", rule=f"boost {condition}"), asked | {"boost_percent": percents}
