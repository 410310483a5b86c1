"""A small log with a planted rule, and stand-ins for exports that answer in Python, so that a test can script them."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import yaml
from tensorflow.core.example.example_pb2 import Example
from upath import UPath

from afra.data.sequences.generate import generate
from afra.evaluation import evaluate as evaluator
from afra.evaluation import predictors as panel
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.model_card import ModelCard, Training, read_card, write_card
from tests.evaluation.shop import CONFIG, OUTFITS, shop_events


class Shop:
    def __init__(self, folder, events, config, outfits=OUTFITS):
        self.folder, self.events = UPath(folder), events
        events.to_csv(folder / "events.csv", index=False)
        outfits.to_csv(folder / "outfits.csv", index=False)
        (folder / "afra.yaml").write_text(yaml.safe_dump(config))
        self.config, self.dataset = load_config(folder / "afra.yaml"), Dataset(self.folder / "dataset")
        generate(self.config, self.dataset)


@pytest.fixture(scope="session")
def make_shop(tmp_path_factory):
    def make(events: pd.DataFrame, outfits=OUTFITS, /, **sections):
        return Shop(tmp_path_factory.mktemp("shop"), events, CONFIG | sections, outfits)

    return make


@pytest.fixture(scope="session")
def shop(make_shop):
    return make_shop(shop_events())


class Stage:
    """`export(rule)` makes a model that answers a request, as a dict of lists, with `rule`'s (id, score) pairs."""

    def __init__(self, folder):
        self.folder, self.rules, self.asked = folder, {}, {}

    def export(
        self, rule, kind="afra", learned_until=None, entities=("outfit", "article"), leave_last=False, **training
    ):
        path = self.folder / f"model-{len(self.rules)}"
        self.rules[str(path)], self.asked[path] = rule, Counter()
        card = {"name": kind, "kind": kind, "entities": list(entities), "context": [], "filters": [], "settings": {}}
        write_card(
            path, ModelCard(**card, learned_until=learned_until, leave_last=leave_last, training=Training(**training))
        )
        return path


@pytest.fixture
def stage(tmp_path, monkeypatch):
    stage = Stage(UPath(tmp_path))

    class Scripted:
        def __init__(self, folder):
            self.folder, self.card = UPath(folder), read_card(UPath(folder))

        def run(self, requests):
            stage.asked[self.folder].update(requests)
            classes, scores = np.full((len(requests), 30), b"", object), np.zeros((len(requests), 30), np.float32)
            for row, request in enumerate(requests):
                features = Example.FromString(request).features.feature.items()
                fields = {k: [v.decode() for v in f.bytes_list.value] or list(f.int64_list.value) for k, f in features}
                for place, (item, score) in enumerate(stage.rules[str(self.folder)](fields)[:30]):
                    classes[row, place], scores[row, place] = item.encode(), score
            return classes, scores

    monkeypatch.setattr(panel, "Recommender", Scripted)
    monkeypatch.setattr(evaluator, "Recommender", Scripted)
    return stage
