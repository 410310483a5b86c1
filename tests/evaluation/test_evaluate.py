import json
import shutil
from itertools import groupby
from statistics import fmean

import msgspec
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from apache_beam import Pipeline
from apache_beam.options.pipeline_options import PipelineOptions
from msgspec.structs import astuple
from upath import UPath

from afra.data.sequences.records import read_blocks
from afra.evaluation import predictors as panel
from afra.evaluation import scoring
from afra.evaluation.evaluate import check_export, evaluate
from afra.schemas.config.tables import Split
from afra.schemas.dataset import Dataset
from afra.schemas.errors import AfraError, InputError
from afra.schemas.metrics import read_metrics
from afra.schemas.sequences import Part
from afra.serving.client.recommender import Recommender
from tests.evaluation.shop import CONFIG, DAY, OUTFITS, TEST_DAY, listed, popular, shop_events, successor
from tests.training import train


def run(shop, stage, twins=None, **rules):
    models = {name: stage.export(rule) for name, rule in rules.items()}
    models["popularity"] = stage.export(popular, "popularity")
    return evaluate(shop.config, shop.dataset, models, twins or {}, stage.folder / "out")


def fussy(request):
    """A list that changes with every field of the request."""
    words = [*request.get("item_id", []), *request.get("entity", []), *request.get("action", [])]
    text = "".join([*words, *request.get("country", [])])
    return listed(sum(text.encode()) + sum(request.get("timestamp", [])) + sum(request.get("now", [])))


def ask(rule, history, event):
    fields = {name: [e[name] for e in history] for name in ("item_id", "entity", "action", "timestamp")}
    return [item for item, _ in rule(fields | {"country": [event["country"]], "now": [event["timestamp"]]})]


def cases_of(events):
    """One event at a time: the case, the events before it, and those before its day."""
    for _, rows in events.groupby("user_id"):
        rows = rows.to_dict("records")
        for at, event in enumerate(rows):
            if event["timestamp"] >= TEST_DAY and (event["entity"], event["action"]) == ("outfit", "click"):
                yield event, rows[:at], [row for row in rows if row["timestamp"] < TEST_DAY]


def test_every_mode_and_segment_equals_a_count_by_hand(shop, stage, monkeypatch):
    monkeypatch.setattr(scoring, "_CASES_AT_ONCE", 7)
    monkeypatch.setattr(panel, "_WAITING_BYTES", 500)
    metrics = run(shop, stage, fussy=fussy)
    expected, sold_out = {}, 0
    for event, history, before in cases_of(shop.events):
        if event["item_id"] == "o5":
            sold_out += 1
            continue
        kind = "returning" if any(e["entity"] == "outfit" for e in before) else "new_to_target" if before else "new"
        for mode, known in {"realtime": history, "batch": before}.items():
            items = ask(fussy, known, event)
            for segment in ["all", kind, *["first_event"] * (not history)]:
                rank = items.index(event["item_id"]) + 1 if event["item_id"] in items else np.inf
                expected.setdefault((mode, segment), []).append(rank)
    written = json.loads((stage.folder / "out" / "metrics.json").read_text())["models"]["fussy"]
    assert len(expected) == 10
    for (mode, segment), ranks in expected.items():
        assert written[mode][segment]["cases"] == len(ranks)
        assert written[mode][segment]["mrr@30"] == pytest.approx(fmean(1 / rank for rank in ranks))
        assert written[mode][segment]["recall@5"] == pytest.approx(fmean(rank <= 5 for rank in ranks))
    assert metrics.unavailable_cases == sold_out > 0
    assert read_metrics(stage.folder / "out") == metrics
    assert {count for asked in stage.asked.values() for count in asked.values()} == {1}


def test_freshness_and_diversity_equal_a_count_by_hand(shop, stage):
    lists = run(shop, stage, afra=successor).models["afra"].lists
    born = shop.events[shop.events.timestamp < TEST_DAY].groupby("item_id").timestamp.min()
    ages, runs, changes, seen = [], [], {}, set()
    for event, history, before in cases_of(shop.events):
        if event["item_id"] != "o5":
            items = ask(successor, history, event)
            ages += [(event["timestamp"] - born[item]) / DAY for item in items if item in born]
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
    twins = {"afra": stage.export(successor)}
    options = PipelineOptions(["--direct_num_workers=2"])
    one = evaluate(shop.config, shop.dataset, models, twins, stage.folder / "one")
    many = evaluate(shop.config, scattered, models, twins, stage.folder / "many", lambda: Pipeline(options=options))
    for name, model in one.models.items():
        assert astuple(many.models[name].lists) == pytest.approx(astuple(model.lists))
        many.models[name].lists = model.lists
    assert many == one


def test_without_times_each_user_has_one_case_and_there_is_no_batch_mode(make_shop, stage):
    events = shop_events(60).rename(columns={"timestamp": "step"})
    clicks = events.query("entity == 'outfit' and action == 'click'").groupby("user_id").item_id
    last = clicks.last()[clicks.size() >= 3]
    result = run(make_shop(events, events=CONFIG["events"] | {"order": "step"}), stage, afra=successor).models[
        "popularity"
    ]
    assert result.realtime["all"]["cases"] == (last != "o5").sum()
    assert result.realtime["all"]["recall@5"] == pytest.approx((last[last != "o5"].str[1:].astype(int) < 5).mean())
    assert (result.batch, result.realtime["new"], result.lists.freshness) == ({}, {"cases": 0}, None)


def test_a_very_long_history_is_asked_with_its_end(make_shop, stage):
    times = np.append(np.arange(TEST_DAY - 100_000, TEST_DAY), [TEST_DAY, TEST_DAY + 1])
    fields = {"user_id": "robot", "entity": "outfit", "item_id": "o1", "action": "click", "country": "DE"}
    lengths = []

    def measure(request):
        lengths.append(len(request.get("item_id", [])))
        return listed(1)

    metrics = run(
        make_shop(pd.concat([shop_events(10), pd.DataFrame(fields | {"timestamp": times})])), stage, a=measure
    )
    assert max(lengths) == 5000
    assert metrics.models["a"].realtime["returning"]["cases"] >= 2


def test_the_gate_refuses_broken_and_weak_models(shop, stage):
    models = run(
        shop,
        stage,
        good=successor,
        nan=lambda request: [(item, np.nan) for item, _ in successor(request)],
        once_infinite=lambda request: successor(request) if "item_id" in request else [("o0", np.inf)],
        constant=lambda request: [(item, 0.1) for item, _ in successor(request)],
        same_as_popularity=popular,
    ).models
    assert [name for name, model in models.items() if model.blessed] == ["good", "popularity"]
    assert models["nan"].realtime["all"]["recall@30"] == 0
    assert "not finite" in models["once_infinite"].reason
    assert "same score" in models["constant"].reason
    assert "does not beat" in models["same_as_popularity"].reason
    assert models["good"].lead_over["popularity"]["all"].low > 0


def test_the_gate_refuses_a_model_that_is_worse_than_the_served_one(shop, stage):
    def second_guess(request):
        first, second, *rest = successor(request)
        return [(second[0], first[1]), (first[0], second[1]), *rest]

    def is_new(request):
        return min(request.get("timestamp", [TEST_DAY])) >= TEST_DAY

    twins = {name: stage.export(successor, learned_until=TEST_DAY - 1) for name in ("equal", "worse")}
    twins["worse_for_new"] = stage.export(lambda request: successor(request) if is_new(request) else listed(18))
    rules = {"equal": successor, "worse": second_guess}
    rules["worse_for_new"] = lambda request: second_guess(request) if is_new(request) else successor(request)
    models = run(shop, stage, twins, **rules).models
    assert [models[name].blessed for name in rules] == [True, False, False]
    assert "worse than the served version overall" in models["worse"].reason
    assert "worse than the served version for new customers" in models["worse_for_new"].reason
    assert models["equal"].against_served["all"].cases == models["equal"].realtime["all"]["cases"]


def test_a_twin_is_not_compared_on_cases_that_it_has_learned(shop, stage):
    answers = {event["timestamp"]: int(event["item_id"][1:]) for event, _, _ in cases_of(shop.events)}

    def remembering(until):
        def rule(request):
            return listed(answers[now]) if (now := request["now"][0]) <= until else successor(request)

        return stage.export(rule, learned_until=until)

    noon = TEST_DAY + DAY // 2
    twins = {"half": remembering(noon), "whole": remembering(TEST_DAY + DAY)}
    models = run(shop, stage, twins, half=successor, whole=successor).models
    later = sum(e["timestamp"] > noon and e["item_id"] != "o5" for e, _, _ in cases_of(shop.events))
    assert models["half"].blessed
    assert (models["half"].against_served["all"].cases, models["half"].against_served["all"].difference.value) == (
        later,
        0,
    )
    assert models["whole"].blessed
    assert "not compared" in models["whole"].reason


def test_two_leave_last_runs_are_compared_on_every_case(shop, stage):
    config = msgspec.structs.replace(shop.config, split=Split(leave_last=True))
    models = {"m": stage.export(successor), "popularity": stage.export(popular, "popularity")}
    twins = {"m": stage.export(successor, learned_until=TEST_DAY + DAY, leave_last=True)}
    model = evaluate(config, shop.dataset, models, twins, stage.folder / "out").models["m"]
    assert model.against_served["all"].cases == model.realtime["all"]["cases"]


def refusing(request):
    raise InputError("`entity` holds an unknown entity")


def test_a_twin_that_no_longer_fits_is_passed_over_with_a_reason(shop, stage):
    twins = {
        "refuses": stage.export(refusing),
        "other_target": stage.export(successor, entities=["article"]),
        "deleted": stage.folder / "gone",
    }
    models = run(shop, stage, twins, **dict.fromkeys(twins, successor)).models
    for name, cause in zip(twins, ["unknown entity", "`article`", "gone"], strict=True):
        assert models[name].blessed
        assert cause in models[name].reason


def test_a_model_that_cannot_answer_stops_the_run(shop, stage):
    with pytest.raises(AfraError, match="broken cannot answer .* unknown entity"):
        run(shop, stage, broken=refusing)


def test_no_available_case_is_an_input_error(make_shop, stage):
    outfits = pd.concat([OUTFITS.assign(in_stock=False), OUTFITS[:1].assign(item_id="never_clicked")])
    with pytest.raises(InputError, match="unavailable"):
        run(make_shop(shop_events(20), outfits), stage)


def test_results_go_through_the_file_layer(shop, stage):
    destination = UPath("memory://evaluation-test/out")
    evaluate(shop.config, shop.dataset, {"popularity": stage.export(popular, "popularity")}, {}, destination)
    assert sorted(path.name for path in destination.iterdir()) == ["metrics.json", "report.html"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda request: [], "empty"),
        (lambda request: [] if "item_id" in request else listed(0), "empty"),
        (lambda request: [("o1", np.nan if "item_id" in request else 1.0)], "not finite"),
    ],
)
def test_an_export_must_give_finite_lists(shop, stage, rule, message):
    check_export(shop.dataset, stage.export(successor))
    with pytest.raises(AfraError, match=message):
        check_export(shop.dataset, stage.export(rule))


def test_without_times_an_export_is_checked_by_the_servers_clock(make_shop, stage):
    events = shop_events(20).rename(columns={"timestamp": "step"})
    shop = make_shop(events, events=CONFIG["events"] | {"order": "step"})
    check_export(shop.dataset, stage.export(lambda request: [] if "now" in request else listed(0)))


def test_a_real_export_scores_the_same_as_through_the_client(shop, tmp_path):
    folder = UPath(tmp_path) / "popularity"
    train(shop.config, "popularity", shop.dataset, folder)
    check_export(shop.dataset, folder)
    metrics = evaluate(shop.config, shop.dataset, {"popularity": folder}, {}, UPath(tmp_path))
    cases = [event for event, _, _ in cases_of(shop.events) if event["item_id"] != "o5"]
    lists = Recommender(folder).recommend([{"now": event["timestamp"], "k": 10} for event in cases])
    hits = [event["item_id"] in dict(items) for event, items in zip(cases, lists, strict=True)]
    assert metrics.models["popularity"].realtime["all"]["recall@10"] == pytest.approx(fmean(hits))
