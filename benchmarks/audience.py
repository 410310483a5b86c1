"""How many of the test period's buyers an audience holds, against ranking customers by their own past purchases.

    python benchmarks/audience.py OUTPUT CONFIG [--model afra] [--items 30] [-k 200]

OUTPUT is the output folder of a run of CONFIG. The evaluated model is asked with the events before the test period, for
each of that time's best sellers.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from upath import UPath

from afra.data.sequences.generate import generate
from afra.data.sequences.records import read_blocks
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import Part, Sequences
from afra.serving.batch.audience import audience_scores, recent_events
from afra.serving.client.recommender import Recommender
from afra.serving.client.request_builder import RequestWriter, batched


def chances_of(model: Recommender, dataset: Dataset, past: Sequences, ids: list[str]) -> np.ndarray:
    """[users, items]. It asks about all items at once, where `afra audience` would run once for each."""
    last, shared = past.starts + past.lengths - 1, model.encode({"chance_of": ids, "available": ids})
    requests = RequestWriter(dataset.catalogue).requests(past, last, last + 1, now=int(past.time.max()) + 1, k=len(ids))
    rows = []
    for batch in batched(request + shared for request in requests):
        for items, scores in zip(*model.run(batch), strict=True):
            found = dict(zip(items, scores, strict=True))
            rows.append([found.get(item.encode(), 0.0) for item in ids])
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("--model", default="afra")
    parser.add_argument("--items", type=int, default=30)
    parser.add_argument("-k", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset(UPath(folder))
        generate(load_config(arguments.config), dataset)
        events = Sequences.join(list(read_blocks(dataset.record_files)))
        past = events.where(events.part != Part.TEST)
        best_sellers = np.argsort(-np.bincount(past.item[past.target]), kind="stable")[: arguments.items]
        ids = dataset.catalogue.target.ids.take(best_sellers).to_pylist()
        chances = chances_of(Recommender(arguments.output / "evaluated" / arguments.model), dataset, past, ids)
    has_past = np.bincount(events.user, events.part != Part.TEST) > 0
    held = dict.fromkeys(("audience", "chance_alone", "own_purchases"), 0)
    for item, chance in zip(best_sellers, chances.T, strict=True):
        buys = (
            np.bincount(events.user, events.target & (events.item == item) & (events.part == Part.TEST))[has_past] > 0
        )
        own_purchases = np.bincount(past.user, past.target & (past.item == item))
        audience = audience_scores(chance, *recent_events(past, int(past.time.max()), item))
        for name, scores in zip(held, (audience, chance, own_purchases), strict=True):
            held[name] += int(buys[np.argsort(-scores, kind="stable")[: arguments.k]].sum())
    print(json.dumps({"places": arguments.k * len(ids), "buyers_held": held}))


if __name__ == "__main__":
    main()
