"""The demo's ending: what one simulated customer looked at, and what the served model offers next."""

from collections import Counter
from typing import Any

import pyarrow.parquet as pq
from upath import UPath

from afra.cli.plain_table import print_table
from afra.serving.client.recommender import Recommender

SHOWN = 5


def show_customer(shop: UPath, model: UPath) -> str:
    """Takes the last day's first customer whose visit fits the screen, and returns the best outfit's id."""
    events = _rows(max((shop / "events").iterdir(), key=str))
    user = next(user for user, count in Counter(event["user_id"] for event in events).items() if count == SHOWN)
    visit = sorted((event for event in events if event["user_id"] == user), key=lambda event: event["timestamp"])
    names = {row["item_id"]: row["name"] for file in ("articles", "outfits") for row in _rows(shop / f"{file}.parquet")}

    recommender = Recommender(model)
    times = [int(event["timestamp"].timestamp()) for event in visit]
    history = {field: [event[field] for event in visit] for field in ("item_id", "entity", "action")}
    context = {column: visit[-1][column] for column in recommender.card.context}
    [items] = recommender.recommend([{**history, **context, "timestamp": times, "now": times[-1] + 1, "k": SHOWN}])

    print(f"\nWhat the simulated customer {user} did that day:")
    done = [(event["action"], event["entity"], names.get(event["item_id"], event["item_id"])) for event in visit]
    print_table(("Action", "Entity", "Name"), done)
    print("The outfits that AFRA recommends next:")
    print_table(("Outfit", "Name", "Probability"), [(item, names[item], f"{score:.1%}") for item, score in items])
    return items[0][0]


def _rows(path: UPath) -> list[dict[str, Any]]:
    with path.open("rb") as file:
        return pq.read_table(file).to_pylist()
