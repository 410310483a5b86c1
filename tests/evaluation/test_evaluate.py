import json
import shutil
from itertools import groupby
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from apache_beam import Pipeline
from apache_beam.options.pipeline_options import PipelineOptions
from msgspec.structs import astuple
from upath import UPath

from afra.data.sequences.records import read_blocks
from afra.evaluation import cases, predictors
from afra.evaluation.evaluate import evaluate
from afra.evaluation.export_checks import check_export
from afra.schemas.dataset import Dataset
from afra.schemas.errors import AfraError, InputError
from afra.schemas.metrics import read_metrics
from afra.schemas.sequences import Part
from afra.serving.client.recommender import Recommender
from tests.evaluation.shop import CONFIG, DAY, OUTFITS, TEST_DAY, cases_of, listed, popular, shop_events, successor
from tests.training import train


def fussy(request):
    """A list that changes with every field of the request."""
    words = [*request.get("item_id", []), *request.get("entity", []), *request.get("action", [])]
    text = "".join([*words, *request.get("country", [])])
    return listed(sum(text.encode()) + sum(request.get("timestamp", [])) + sum(request.get("now", [])))


def ask(rule, history, event):
    fields = {name: [e[name] for e in history] for name in ("item_id", "entity", "action", "timestamp")}
    return [item for item, _ in rule(fields | {"country": [event["country"]], "now": [event["timestamp"]]})]


def test_every_mode_and_segment_equals_a_count_by_hand(shop, stage, monkeypatch):
    monkeypatch.setattr(cases, "CASES_AT_ONCE", 70)
    monkeypatch.setattr(predictors, "_WAITING_BYTES", 500)
    metrics = stage.evaluate(shop, fussy=fussy)
    expected, sold_out = {}, 0
    for event, history, before in cases_of(shop.events):
        if event["item_id"] == "o5":
            sold_out += 1
            continue
        kind = "returning" if any(e["entity"] == "outfit" for e in before) else "new_to_target" if before else "new"
        for mode, known in {"realtime": history, "batch": before}.items():
            items = ask(fussy, known, event)
            novelty = "repeat" if any(e["item_id"] == event["item_id"] for e in history) else "first_time"
            for segment in ["all", kind, novelty, *["first_event"] * (not history)]:
                rank = items.index(event["item_id"]) + 1 if event["item_id"] in items else np.inf
                expected.setdefault((mode, segment), []).append(rank)
    written = json.loads((stage.folder / "out" / "metrics.json").read_text())["models"]["fussy"]
    assert len(expected) == 14
    for (mode, segment), ranks in expected.items():
        assert written[mode][segment]["cases"] == len(ranks)
        assert written[mode][segment]["mrr@30"] == pytest.approx(fmean(1 / rank for rank in ranks))
        assert written[mode][segment]["recall@5"] == pytest.approx(fmean(rank <= 5 for rank in ranks))
    assert metrics.unavailable_cases == sold_out > 0
    assert read_metrics(stage.folder / "out") == metrics
    assert {count for asked in stage.asked.values() for count in asked.values()} == {1}


def test_freshness_and_diversity_equal_a_count_by_hand(shop, stage):
    lists = stage.evaluate(shop, afra=successor).models["afra"].lists
    released = shop.events[shop.events.timestamp < TEST_DAY].groupby("item_id").timestamp.min()
    ages, runs, changes, seen = [], [], {}, set()
    for event, history, before in cases_of(shop.events):
        if event["item_id"] != "o5":
            items = ask(successor, history, event)
            ages += [(event["timestamp"] - released[item]) / DAY for item in items if item in released]
            runs.append(max(len(list(run)) for _, run in groupby(int(item[1:]) // 3 for item in items)))
            seen.update(items)
            if before:
                older = [e for e in before if e["timestamp"] // DAY < before[-1]["timestamp"] // DAY]
                then, now = ask(successor, older, before[len(older)]), ask(successor, before, event)
                changes[event["user_id"]] = len(set(now) - set(then)) / 30
    assert lists.freshness == pytest.approx(fmean(ages))
    assert lists.longest_run == pytest.approx(fmean(runs))
    assert lists.temporal_diversity == pytest.approx(fmean(changes.values()))
    assert lists.coverage == len(seen - {"o5"}) / 47
    assert read_metrics(stage.folder / "out").models["popularity"].lists.coverage == 29 / 47


def test_many_files_and_workers_give_the_same_metrics(shop, stage):
    (block,) = read_blocks(shop.dataset.record_files)
    scattered = Dataset(stage.folder / "scattered")
    shutil.copytree(shop.dataset.folder, scattered.folder, ignore=shutil.ignore_patterns("*.tfrecord"))
    has_case = np.isin(block.user, block.user[block.part == Part.TEST])
    for file in range(4):  # the last holds no case
        with tf.io.TFRecordWriter(str(scattered.records_folder / f"{file}.tfrecord")) as writer:
            writer.write(block.where(np.where(has_case, block.user % 3, 3) == file).to_bytes())
    models = {"afra": stage.export(fussy), "popularity": stage.export(popular, "popularity")}
    served = {"afra": stage.served(successor)}
    options = PipelineOptions(["--direct_num_workers=2"])
    one = evaluate(shop.config, shop.dataset, models, served, stage.folder / "one")
    many = evaluate(shop.config, scattered, models, served, stage.folder / "many", lambda: Pipeline(options=options))
    for name, model in one.models.items():
        assert astuple(many.models[name].lists) == pytest.approx(astuple(model.lists))
        many.models[name].lists = model.lists
    assert many == one


def test_without_times_each_user_has_one_case_and_there_is_no_batch_mode(make_shop, stage):
    events = shop_events(60).rename(columns={"timestamp": "step"})
    clicks = events.query("entity == 'outfit' and action == 'click'").groupby("user_id").item_id
    last = clicks.last()[clicks.size() >= 3]
    result = stage.evaluate(make_shop(events, events=CONFIG["events"] | {"order": "step"})).models["popularity"]
    assert result.realtime["all"]["cases"] == (last != "o5").sum()
    assert result.realtime["all"]["recall@5"] == pytest.approx((last[last != "o5"].str[1:].astype(int) < 5).mean())
    assert (result.batch, result.realtime["new"], result.lists.freshness) == ({}, {"cases": 0}, None)


def test_a_very_long_history_is_asked_with_its_end(make_shop, stage):
    times = np.append(np.arange(TEST_DAY - 6_000, TEST_DAY), [TEST_DAY, TEST_DAY + 1])
    fields = {"user_id": "robot", "entity": "outfit", "item_id": "o1", "action": "click", "country": "DE"}
    lengths = []

    def measure(request):
        lengths.append(len(request.get("item_id", [])))
        return listed(1)

    events = pd.concat([shop_events(10), pd.DataFrame(fields | {"timestamp": times})])
    metrics = stage.evaluate(make_shop(events), a=measure)
    assert max(lengths) == 5000
    assert metrics.models["a"].realtime["returning"]["cases"] >= 2


def refusing(request):
    raise InputError("`entity` holds an unknown entity")


def test_a_model_that_cannot_answer_stops_the_run(shop, stage):
    with pytest.raises(AfraError, match="broken cannot answer .* unknown entity"):
        stage.evaluate(shop, broken=refusing)


def test_no_available_case_is_an_input_error(make_shop, stage):
    outfits = pd.concat([OUTFITS.assign(in_stock=False), OUTFITS[:2].assign(item_id=["never_clicked", "nor_this"])])
    with pytest.raises(InputError, match="unavailable"):
        stage.evaluate(make_shop(shop_events(20), outfits))


def test_results_go_through_the_file_layer(shop, stage):
    destination = UPath("memory://evaluation-test/out")
    evaluate(shop.config, shop.dataset, {"popularity": stage.export(popular, "popularity")}, {}, destination)
    assert sorted(path.name for path in destination.iterdir()) == ["metrics.json", "report.html"]


def test_a_real_export_scores_the_same_as_through_the_client(shop, tmp_path):
    folder = UPath(tmp_path) / "popularity"
    train(shop.config, "popularity", shop.dataset, folder)
    check_export(shop.dataset, folder)
    metrics = evaluate(shop.config, shop.dataset, {"popularity": folder}, {}, UPath(tmp_path))
    events = [event for event, _, _ in cases_of(shop.events) if event["item_id"] != "o5"]
    lists = Recommender(folder).recommend([{"now": event["timestamp"], "k": 10} for event in events])
    hits = [event["item_id"] in dict(items) for event, items in zip(events, lists, strict=True)]
    assert metrics.models["popularity"].realtime["all"]["recall@10"] == pytest.approx(fmean(hits))


def test_the_trend_holds_each_test_period_once(make_shop, shop, stage):
    yesterday = make_shop(shop.events.assign(timestamp=shop.events.timestamp - DAY))
    out = stage.folder / "out"
    runs = [(yesterday, popular), (shop, popular), (shop, successor)]
    first, _, last = (stage.evaluate(log, previous_run=out, afra=rule) for log, rule in runs)
    assert [(run.tested_until, run.ndcg, run.blessed) for run in last.trend] == [
        (one.test_period[1], one.models["afra"].realtime["all"]["ndcg@10"], blessed)
        for one, blessed in ((first, False), (last, True))
    ]
    assert "The last 2 runs" in stage.report()
    (out / "metrics.json").write_text("{")
    assert len(stage.evaluate(shop, previous_run=out, afra=successor).trend) == 1
