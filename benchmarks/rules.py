"""What the request rules cost, on a simulated catalogue of any size.

    python benchmarks/rules.py [--items 10000] [--steps 50]

It trains the default model briefly, since only its size matters here, and prints each kind of request's median
milliseconds. For a large catalogue it also prints the share of the exact top 30 that each holds.
Run nothing else meanwhile.
"""

import argparse
import json
import tempfile
import time
import timeit
from functools import partial

import numpy as np
import pandas as pd
from upath import UPath

from afra.data.sequences.generate import generate
from afra.models.scorer import LARGE_CATALOGUE
from afra.models.training.trainer import train
from afra.schemas.config_file import config_from_text
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import DAY
from afra.serving.client.recommender import Recommender
from afra.serving.graph.export import export_model

NOW, EVENTS, HISTORY, CATEGORIES = 20_000 * DAY, 400_000, 100, 20
CONFIG = """
events: {path: events.parquet}
entities:
  item: {path: items.parquet, categorical: [category], labels: [brand, stores], numbers: [price], created: created}
"""
REQUESTS = {
    "plain": {},
    "filter on a brand (0.1%)": {"filter": ["brand=b7"]},
    "filter on a category (5%)": {"filter": ["category=c3"]},
    "filter on a price (50%)": {"filter": ["price<50"]},
    "filter on a store and a price (25%)": {"filter": ["stores=s0", "price<50"]},
    "every rule": {
        "filter": ["stores=s0", "price<50"],
        "weight_by": "price",
        "boost": ["category=c3"],
        "boost_percent": [200],
        "promote": ["age_days<14"],
        "promote_at": [3],
    },
}


def write_shop(folder: UPath, count: int) -> None:
    """Each user keeps to one category, in which the earlier items are the more popular."""
    rng, rows = np.random.default_rng(0), np.arange(count)
    items = {
        "item_id": rows.astype(str),
        "category": np.char.add("c", (rows % CATEGORIES).astype(str)),
        "brand": np.char.add("b", rng.integers(1_000, size=count).astype(str)),
        "stores": rng.choice(["s0|s1", "s0|s2", "s1|s2", "s3"], count),
        "price": rng.uniform(1, 100, count),
        "created": NOW - rng.integers(1, 400, count) * DAY,
    }
    users = rng.integers(EVENTS // 20, size=EVENTS)
    chosen = users % CATEGORIES + CATEGORIES * (rng.random(EVENTS) ** 3 * (count // CATEGORIES)).astype(int)
    events = {"user_id": users, "item_id": chosen.astype(str), "timestamp": NOW - rng.integers(30 * DAY, size=EVENTS)}
    pd.DataFrame(items).to_parquet(folder / "items.parquet")
    pd.DataFrame(events).to_parquet(folder / "events.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=50)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = UPath(name)
        write_shop(folder, arguments.items)
        settings = [f"models.afra.max_steps={arguments.steps}", "models.afra.live=false"]
        config, dataset = config_from_text(CONFIG, folder, settings, ["afra"]), Dataset(folder / "data")
        generate(config, dataset)
        train(config, "afra", dataset, folder / "model")
        started = time.perf_counter()
        export_model(config, "afra", dataset.catalogue, folder / "model", folder / "model")
        print(json.dumps({"export_seconds": time.perf_counter() - started}))
        model = Recommender(folder / "model")
    history = {"item_id": [str(CATEGORIES * row) for row in range(HISTORY)], "now": NOW}
    for label, fields in REQUESTS.items():
        message = [model.encode(history | fields)]
        figures = {
            "request": label,
            "ms": 1000 * np.median(timeit.repeat(partial(model.run, message), number=1, repeat=100)),
        }
        if arguments.items > LARGE_CATALOGUE:
            # A half-life makes the graph score every item, and one this long changes no score.
            ours, exact = map(dict, model.recommend([history | fields, history | fields | {"half_life_days": 10**9}]))
            figures["share_of_exact_top"] = len(ours.keys() & exact) / len(exact)
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
