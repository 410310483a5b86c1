"""A small news site, ingested and trained on for real. Stories live for hours, and the last day has new ones."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import yaml
from upath import UPath

from afra.data.sequences.generate import generate
from afra.data.sequences.records import read_blocks
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import DAY, Part, Sequences
from afra.storage.logs import keep_log
from afra.storage.output import Output
from tests import builders, training

MARKUP = '<img src=x onerror="document.title=1"> & <b>bold</b>'
STORIES = 40
CONFIG = {
    "events": {"path": "events.csv", "action": "action", "context": ["device"]},
    "entities": {"story": {"path": "stories.csv", "categorical": ["desk"]}},
    "recommend": {"carousels": {"sport_page": {"filter": ["desk=sport"]}}},
    "split": {"test_days": 1},
    "evaluation": {"diagnostics": False},
    "models": {"afra": {"kind": "trending"}, "popularity": {}},
}


def clicks(count=1_500, days=5):
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(0, days * DAY // 60, count)) * 60  # so that some share a second
    stories = np.maximum(seconds * STORIES // (days * DAY) - rng.geometric(0.4, count) + 1, 0)
    return pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in rng.integers(0, 120, count)],
            "item_id": [f"s{story}" for story in stories],
            "timestamp": builders.START + seconds,
            "action": rng.choice(["view", "like"], count),
            "device": rng.choice(["app", "web", ""], count),
        }
    ).drop_duplicates(["user_id", "item_id", "timestamp", "action"])


def build(folder):
    """The output serves the evaluated model, and its log ends where the test period starts."""
    events, numbers = clicks(), range(STORIES)
    events.to_csv(folder / "events.csv", index=False)
    stories = {
        "item_id": [f"s{n}" for n in numbers],
        "name": [MARKUP if n == 3 else f"Story {n}" for n in numbers],
        "desk": [("sport", "arts")[n % 2] for n in numbers],
    }
    pd.DataFrame(stories).to_csv(folder / "stories.csv", index=False)
    (folder / "afra.yaml").write_text(yaml.safe_dump(CONFIG, sort_keys=False))
    config, dataset, output = load_config(folder / "afra.yaml"), Dataset(UPath(folder / "dataset")), folder / "out"
    generate(config, dataset)
    model = UPath(output / "serving/afra/1")
    training.train(config, "afra", dataset, model)
    log = Sequences.join(list(read_blocks(dataset.record_files)))
    past = builders.write_dataset(folder / "past", dataset.catalogue, log.where(log.part != Part.TEST))
    keep_log(Output.at(output), past, "past")
    later = events[events.timestamp > events.timestamp.max() - DAY].to_dict("records")
    later = [{name: value for name, value in event.items() if value != ""} for event in later]
    return SimpleNamespace(config=config, dataset=dataset, log=log, model=model, output=output, later=later)
