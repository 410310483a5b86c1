import shutil
import time

import numpy as np
import pytest
from msgspec.structs import replace

from afra.evaluation.gate import standing
from afra.evaluation.served import Served
from afra.schemas.config.tables import Split
from afra.schemas.errors import InputError
from afra.schemas.sequences import Part
from tests.builders import sequences
from tests.evaluation.shop import DAY, TEST_DAY, cases_of, listed, popular, second_guess, successor

NOON, END = TEST_DAY + DAY // 2, TEST_DAY + DAY - 1


def outcomes(metrics, *names):
    return [(metrics.models[name].blessed, metrics.models[name].fallback) for name in names]


def third_guess(request):
    items, scores = zip(*successor(request), strict=True)
    return list(zip([*items[1:3], items[0], *items[3:]], scores, strict=True))


def test_broken_and_weak_models_are_refused(shop, stage):
    models = stage.evaluate(
        shop,
        good=successor,
        nan=lambda request: [(item, np.nan) for item, _ in successor(request)],
        once_infinite=lambda request: successor(request) if "item_id" in request else [("o0", np.inf)],
        constant=lambda request: [(item, 0.1) for item, _ in successor(request)],
        same_as_popularity=popular,
    ).models
    assert [name for name, model in models.items() if model.blessed] == ["good", "popularity"]
    assert {model.fallback for model in models.values() if not model.blessed} == {"popularity"}
    assert models["nan"].realtime["all"]["recall@30"] == 0
    assert "not finite" in models["once_infinite"].reason
    assert "same score" in models["constant"].reason
    assert "does not beat" in models["same_as_popularity"].reason
    assert models["good"].lead_over["popularity"]["all"].low > 0


def test_a_model_that_is_worse_than_the_served_one_is_refused(shop, stage):
    def is_new(request):
        return min(request.get("timestamp", [TEST_DAY])) >= TEST_DAY

    served = {name: stage.served(successor) for name in ("equal", "worse")}
    served["worse_for_new"] = stage.served(lambda request: successor(request) if is_new(request) else listed(18))
    rules = {"equal": successor, "worse": second_guess}
    rules["worse_for_new"] = lambda request: second_guess(request) if is_new(request) else successor(request)
    metrics = stage.evaluate(shop, served, **rules)
    models = metrics.models
    assert outcomes(metrics, *rules) == [(True, None), (False, None), (False, None)]
    assert f"worse than the served version {served['worse'].version.name} overall" in models["worse"].reason
    assert "for new customers" in models["worse_for_new"].reason
    assert models["equal"].against_served["all"].cases == models["equal"].realtime["all"]["cases"]
    assert models["equal"].compared_with == int(served["equal"].version.name)


def test_the_served_version_itself_is_asked_where_the_cases_are_new_to_it(shop, stage):
    """Its evaluated version is a day behind, and would let a worse model pass."""
    day_behind = stage.export(lambda request: listed(10), learned_until=TEST_DAY - DAY)
    ends = {"before": TEST_DAY - 1, "just_after": TEST_DAY + 1200, "noon": NOON}
    served = {name: Served(stage.export(successor, learned_until=end), day_behind) for name, end in ends.items()}
    models = stage.evaluate(shop, served, **dict.fromkeys(ends, second_guess)).models
    assert [models[name].blessed for name in ends] == [False, False, True]
    assert "as it was evaluated" in models["noon"].reason


def test_a_version_is_not_compared_on_cases_that_it_has_learned(shop, stage):
    answers = {event["timestamp"]: int(event["item_id"][1:]) for event, _, _ in cases_of(shop.events)}

    def remembering(until):
        def rule(request):
            return listed(answers[now]) if (now := request["now"][0]) <= until else successor(request)

        return stage.served(rule, learned_until=until)

    metrics = stage.evaluate(
        shop, {"half": remembering(NOON), "whole": remembering(END)}, half=successor, whole=successor
    )
    later = sum(event["timestamp"] > NOON and event["item_id"] != "o5" for event, _, _ in cases_of(shop.events))
    compared = metrics.models["half"].against_served["all"]
    assert (compared.cases, compared.difference.value) == (later, 0)
    assert outcomes(metrics, "half", "whole") == [(True, None), (False, None)]
    assert "cannot be compared" in metrics.models["whole"].reason


def test_a_log_that_ends_before_the_served_models_replaces_nothing_unless_that_is_meant(shop, stage):
    served = {
        name: Served(stage.export(popular, kind, learned_until=END + 1), stage.export(popular, kind))
        for name, kind in (("afra", "afra"), ("popularity", "popularity"))
    }
    metrics = stage.evaluate(shop, served, afra=successor)
    assert outcomes(metrics, "afra", "popularity") == [(False, None)] * 2
    assert "The log ends before 2022-01-12 00:00:00" in metrics.models["afra"].reason
    meant = replace(shop.config, drift=replace(shop.config.drift, accept=True))
    assert outcomes(stage.evaluate(shop, served, config=meant, afra=successor), "afra") == [(True, None)]


def test_an_event_that_was_dated_in_the_future_does_not_block_later_runs(shop, stage):
    served = stage.served(successor, learned_until=int(time.time()) + 6 * DAY)  # pushed as the test day began
    model = stage.evaluate(shop, {"afra": served}, afra=successor).models["afra"]
    assert model.blessed
    assert model.against_served["all"].cases == model.realtime["all"]["cases"]


def test_two_leave_last_runs_are_compared_on_every_case(shop, stage):
    served = Served(
        stage.export(popular, learned_until=END), stage.export(successor, learned_until=END, leave_last=True)
    )
    config = replace(shop.config, split=Split(leave_last=True))
    model = stage.evaluate(shop, {"afra": served}, config=config, afra=successor).models["afra"]
    assert model.against_served["all"].cases == model.realtime["all"]["cases"]
    assert model.against_served["all"].difference.value == 0


def test_a_served_version_that_no_longer_works_is_replaced_with_a_reason(shop, stage):
    def refusing(request):
        raise InputError("`entity` holds an unknown entity")

    served = {
        "refuses": stage.served(refusing),
        "other_target": stage.served(successor, entities=["article"]),
        "damaged": stage.served(successor),
        "weak": stage.served(refusing),
    }
    shutil.rmtree(served["damaged"].version / "assets.extra")
    metrics = stage.evaluate(shop, served, **dict.fromkeys(served, successor) | {"weak": popular})
    assert outcomes(metrics, *served) == [(True, None)] * 3 + [(False, "popularity")]
    for name, cause in {"refuses": "unknown entity", "other_target": "`article`", "damaged": "afra.json"}.items():
        assert cause in metrics.models[name].reason


@pytest.mark.parametrize("scripted", [False, True])
def test_scripted_events_count_in_the_metrics_but_do_not_decide(build_shop, stage, scripted):
    """Sixty customers choose o1. A crawler opens o0, which is what popularity lists first, 600 times."""
    crawled = np.arange(660) >= 60
    log = sequences([1] * 60 + [5] * 120, ~crawled, time=TEST_DAY, scripted=crawled & scripted, part=Part.TEST)
    metrics = stage.evaluate(build_shop(log), afra=lambda request: listed(1))
    model = metrics.models["afra"]
    assert model.realtime["all"]["ndcg@10"] == pytest.approx(60 / 660)
    assert (model.blessed, metrics.scripted_cases) == (scripted, 600 * scripted)
    assert model.gate_value == pytest.approx(1 if scripted else 60 / 660)


def test_a_model_clearly_below_the_best_baseline_gives_way_to_it_if_that_helps(shop, stage):
    served = {
        "over_a_better_model": stage.served(successor),
        "over_a_stale_model": stage.served(popular),
        "over_the_fallback": stage.served(second_guess, "co_occurrence"),
        "recovered": stage.served(second_guess, "co_occurrence"),
    }
    rules = dict.fromkeys(["first_run", *served], third_guess) | {"recovered": successor, "level": second_guess}
    metrics = stage.evaluate(shop, served, baselines={"co_occurrence": second_guess}, **rules)
    assert dict(zip(rules, outcomes(metrics, *rules), strict=True)) == {
        "first_run": (False, "co_occurrence"),
        "over_a_better_model": (False, None),
        "over_a_stale_model": (False, "co_occurrence"),
        "over_the_fallback": (False, "co_occurrence"),
        "recovered": (True, None),
        "level": (True, None),
    }
    assert standing(metrics, "first_run").startswith("`first_run` loses to the best baseline, `co_occurrence`")
    assert standing(metrics, "recovered").startswith("`recovered` beats the best baseline")
    assert "<code>first_run</code> loses to the best baseline" in stage.report()
