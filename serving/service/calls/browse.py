"""What the page shows beside the lists: the shop's choices, items by name, and a customer's latest events."""

from collections.abc import Mapping
from typing import Any

from afra.schemas.request import LATEST_TIME
from afra.serving.service.calls.identity import identify
from afra.serving.service.calls.recommend import look_up
from afra.serving.service.service import Service
from afra.serving.service.stores.store import StoreError

FOUND_ITEMS = 8  # of each entity
LISTED_EVENTS = 100
LISTED_VALUES = 200  # of a context column


def shop(service: Service, query: Mapping[str, str]) -> dict[str, Any]:
    served, replica = service.models.get(query.get("model")), service.replica
    card, catalogue = served.model.card, served.items.catalogue
    # Some may have been forgotten since the log was read.
    users = [(user, identify(user, None, replica.log)) for user in replica.log.example_users]
    return {
        "model": served.name,
        "models": sorted(service.models.models),
        "entities": card.entities,
        "fields": card.signature.fields,
        "carousels": list(card.signature.carousels),
        "actions": [action for action in catalogue.actions.values if action not in catalogue.negative_actions],
        "context": {column: known.values[:LISTED_VALUES] for column, known in catalogue.context.items()},
        "customers": [user for user, who in users if look_up(service, replica, who, LATEST_TIME)[0].history],
    }


def items(service: Service, query: Mapping[str, str]) -> dict[str, Any]:
    return {"items": service.models.get(query.get("model")).items.search(query.get("text", ""), FOUND_ITEMS)}


def history(service: Service, query: Mapping[str, str]) -> dict[str, Any]:
    served, replica = service.models.get(query.get("model")), service.replica
    who = identify(query.get("user_id"), query.get("session_id"), replica.log)
    customer, degraded = look_up(service, replica, who, LATEST_TIME)
    if degraded:
        raise StoreError("it does not answer")
    events = []
    for time, item, entity, action in customer.history[-LISTED_EVENTS:]:
        [name] = served.items.names(entity, [item])
        events.append({"timestamp": time, "item_id": item, "entity": entity, "action": action or None, "name": name})
    return {"events": events}
