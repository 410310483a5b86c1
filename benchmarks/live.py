"""CPU time of the live counts, with a full timeline of simulated events: `python benchmarks/live.py`."""

import time

import numpy as np
import pyarrow as pa

from afra.models.live.counts import CAPACITY, LiveCounts
from afra.schemas.catalogue import Catalogue, Items, Vocabulary

USERS, ITEMS, CALL, HISTORY = 1_000_000, 100_000, 100, 30
START = 1_767_225_600


def events(rng: np.random.Generator, count: int, second: int) -> list[dict]:
    users, items = rng.integers(USERS, size=count), rng.zipf(1.2, count) % ITEMS
    return [
        {"user_id": f"u{user}", "item_id": f"a{item}", "timestamp": second, "country": f"c{user % 5}"}
        for user, item in zip(users, items, strict=True)
    ]


def main() -> None:
    rng = np.random.default_rng(0)
    items = Items("item", pa.table({"id": ["a0"]}), 1)
    counts = LiveCounts(Catalogue((items,), Vocabulary(), {"country": Vocabulary()}, timed=True))
    for call in range(CAPACITY // 1_000 + 1):
        counts.add(events(rng, 1_000, START + call))

    adding, asking = [], []
    for call in range(2_000):
        now = START + 1_000 + call // 200  # 20,000 events share each second
        new, history = events(rng, CALL, now), [event["item_id"] for event in events(rng, HISTORY, now)]
        request = {"now": now, "item_id": history, "timestamp": [now - 60] * HISTORY, "country": "c1"}
        started = time.process_time()
        counts.add(new)
        added = time.process_time()
        counts.fields(request, own_second=True)
        adding.append(added - started)
        asking.append(time.process_time() - added)
    print(f"{CALL / np.mean(adding):,.0f} events a second in calls of {CALL}")
    print(
        "a request's fields: {:.2f} ms at the median, {:.2f} ms at p99".format(*np.percentile(asking, [50, 99]) * 1e3)
    )


if __name__ == "__main__":
    main()
