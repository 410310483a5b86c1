"""A log in which outfit n + 1 mostly follows outfit n, and rules that know more or less of that."""

import numpy as np
import pandas as pd

DAY = 86_400
TEST_DAY = 19_003 * DAY
COUNT = 48
OUTFITS = pd.DataFrame(
    {
        "item_id": [f"o{n}" for n in range(COUNT)],
        "creator": [f"c{n // 3}" for n in range(COUNT)],
        "category": [f"k{n % 2}" for n in range(COUNT)],
        "in_stock": [n != 5 for n in range(COUNT)],
    }
)
CONFIG = {
    "events": {"path": "events.csv", "entity": "entity", "action": "action", "context": ["country"]},
    "entities": {
        "article": {},
        "outfit": {"path": "outfits.csv", "categorical": ["creator", "category"], "available": "in_stock"},
    },
    "recommend": {"entity": "outfit", "actions": ["click"]},
    "evaluation": {"min_cases": 1, "diagnostics": False},
}


def shop_events(users=240):
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        outfit = 0 if random.random() < 0.6 else random.integers(COUNT)
        for day in np.flatnonzero(random.random(4) < [0.3, 0.3, 0.3, 0.8]):
            time = TEST_DAY + (day - 3) * DAY + random.integers(DAY - 20)
            for _ in range(random.integers(1, 5)):
                time += 1 + random.integers(2)
                action, country = random.choice(["click", "click", "click", "save"]), random.choice(["DE", "FR", ""])
                if random.random() < 0.3:
                    rows.append((f"u{user}", "article", f"a{random.integers(9)}", action, time, country))
                else:
                    rows.append((f"u{user}", "outfit", f"o{outfit}", action, time, country))
                    outfit = (outfit + 1) % COUNT if random.random() < 0.8 else random.integers(COUNT)
    rows.append(
        (f"u{users}", "article", "a0", "click", TEST_DAY + DAY - 1, "DE")
    )  # so the test period is a calendar day
    return pd.DataFrame(rows, columns=["user_id", "entity", "item_id", "action", "timestamp", "country"])


def listed(first):
    return [(f"o{(first + place) % COUNT}", 1 / (place + 2)) for place in range(30)]


def successor(request):
    outfits = [int(item[1:]) for item in request.get("item_id", []) if item[0] == "o"]
    return listed(outfits[-1] + 1 if outfits else 0)


def second_guess(request):
    first, second, *rest = successor(request)
    return [(second[0], first[1]), (first[0], second[1]), *rest]


def popular(request):
    return listed(0)


def cases_of(events):
    """One event at a time: the case, the events before it, and those before its day."""
    for _, rows in events.groupby("user_id"):
        rows = rows.to_dict("records")
        for at, event in enumerate(rows):
            if event["timestamp"] >= TEST_DAY and (event["entity"], event["action"]) == ("outfit", "click"):
                yield event, rows[:at], [row for row in rows if row["timestamp"] < TEST_DAY]
