"""A small log with a planted rule, and stand-ins for exports that answer in Python, so that a test can script them."""

from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import yaml
from tensorflow.core.example.example_pb2 import Example
from upath import UPath

from afra.data.sequences.generate import generate
from afra.evaluation import predictors
from afra.evaluation.evaluate import evaluate
from afra.evaluation.report.page import render_report
from afra.evaluation.served import Served
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.model_card import GRAPH_FILE, ModelCard, Training, read_card, write_card
from afra.schemas.summary import Summary, write_summary
from tests import builders
from tests.evaluation.shop import CONFIG, OUTFITS, TEST_DAY, popular, shop_events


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


@pytest.fixture
def build_shop(tmp_path_factory):
    """From hand-made sequences over the outfits, for what a test must control event by event."""

    def build(log, **sections):
        outfits = builders.items("outfit", OUTFITS.item_id.tolist(), numeric={"price": np.arange(len(OUTFITS))})
        known = builders.catalogue(outfits, baskets=True)
        dataset = builders.write_dataset(tmp_path_factory.mktemp("built"), known, log)
        counts = {"events": len(log), "users": len(log.lengths), "items": {}, "skipped": {}}
        write_summary(dataset, Summary(**counts, first_time=None, last_time=None))
        return SimpleNamespace(config=builders.config_for(known, {}, **sections), dataset=dataset)

    return build


class Stage:
    """`export(rule)` makes a model that answers a request, as a dict of lists, with `rule`'s (id, score) pairs."""

    def __init__(self, folder):
        self.folder, self.rules, self.asked = folder, {}, {}

    def export(self, rule, kind="afra", *, learned_until=TEST_DAY - 1, training=None, **card):
        path = self.folder / str(TEST_DAY + len(self.rules))
        self.rules[str(path)], self.asked[path] = rule, Counter()
        card = {"entities": ["outfit", "article"], "context": [], "filters": [], "settings": {}} | card
        write_card(
            path, ModelCard(name=kind, kind=kind, learned_until=learned_until, training=training or Training(), **card)
        )
        (path / GRAPH_FILE).write_text("graph")
        return path

    def served(self, rule, kind="afra", **card):
        return Served(self.export(rule, kind, **card), None)

    def evaluate(self, shop, served=None, *, config=None, baselines=None, previous_run=None, **rules):
        """A model for each rule, then `baselines` by kind, and popularity."""
        models = {name: rule if isinstance(rule, UPath) else self.export(rule) for name, rule in rules.items()}
        models |= {
            kind: self.export(rule, kind) for kind, rule in ({"popularity": popular} | (baselines or {})).items()
        }
        output = self.folder / "out"
        with patch("afra.evaluation.evaluate.render_report", return_value="") as render:
            metrics = evaluate(
                config or shop.config, shop.dataset, models, served or {}, output, previous_run=previous_run
            )
        self._to_report = render.call_args.args
        return metrics

    def report(self):
        """Of the last evaluation. It is drawn only here, since its charts take longer than all else."""
        return render_report(*self._to_report)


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

    monkeypatch.setattr(predictors, "Recommender", Scripted)
    return stage
