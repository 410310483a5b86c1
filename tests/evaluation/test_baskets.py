from statistics import fmean

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from afra.evaluation import case_profile
from afra.schemas.sequences import Part
from tests.builders import sequences
from tests.evaluation.shop import COUNT, DAY, TEST_DAY, listed, successor


def log_of(customers, **more):
    """Each customer is a list of baskets on consecutive days, and the last basket is the test."""
    rows = [
        (item, number, TEST_DAY + (number + 1 - len(baskets)) * DAY)
        for baskets in customers
        for number, basket in enumerate(baskets)
        for item in basket
    ]
    item, basket, time = np.array(rows).T
    lengths = [sum(map(len, baskets)) for baskets in customers]
    return sequences(lengths, item, basket=basket, time=time, part=np.where(time == TEST_DAY, Part.TEST, 0), **more)


def random_customers(count, sizes):
    random = np.random.default_rng(0)
    return [[sorted(random.choice(COUNT, random.choice(sizes), False)) for _ in range(2)] for _ in range(count)]


def after_the_cart(request):
    """A rule for sets: it ignores the order of the history and of the cart."""
    return listed(1 + sum(int(item[1:]) for item in request.get("item_id", []) + request.get("cart", [])))


def test_the_next_basket_is_scored_as_scikit_learn_scores_a_set(build_shop, stage):
    customers = random_customers(50, [1, 3, 14])
    customers[0][1] = customers[0][1] * 2  # each item twice, as with two actions
    model = stage.evaluate(build_shop(log_of(customers)), afra=after_the_cart).models["afra"]
    right = np.array([np.isin(np.arange(COUNT), basket) for _, basket in customers])
    scores = np.array([-((np.arange(COUNT) - sum(earlier) - 1) % COUNT) for earlier, _ in customers])
    recall = fmean((right & (scores > -10)).sum(axis=1) / right.sum(axis=1))
    expected = {"baskets": 50, "recall@10": recall, "ndcg@10": ndcg_score(right, scores, k=10)}
    assert model.baskets["next_basket"] == pytest.approx(expected)
    assert (model.gate_figure, model.gate_value) == ("next-basket NDCG@10", pytest.approx(expected["ndcg@10"]))
    assert 'id="baskets"' in stage.report()


def test_a_cart_holds_half_of_the_basket_and_a_stranger_gives_one_item(build_shop, stage):
    """Baskets are five neighbours: 0-4, 5-9 and so on. The rule lists the rest of the cart's five, after one miss."""
    asked = set()

    def complete(request):
        cart = request.get("cart", [])
        asked.add((len(request.get("item_id", [])), len(cart)))
        rest = [item for item, _ in listed(int(cart[0][1:]) // 5 * 5)[:5] if item not in cart] if cart else []
        return [(item, 1 / place) for place, item in enumerate(["o47", *rest], 1)]

    customers = [[[46], range(5 * n, 5 * n + 5)] for n in range(8)] + [[[46], [45]]]
    baskets = stage.evaluate(build_shop(log_of(customers)), afra=complete).models["afra"].baskets
    assert asked == {(0, 0), (1, 0), (1, 2), (0, 1)}
    gains = 1 / np.log2(np.arange(2, 7))
    for question, left in (("cart", 3), ("together", 4)):
        ndcg = gains[1 : left + 1].sum() / gains[:left].sum()
        assert baskets[question] == pytest.approx({"baskets": 8, "recall@10": 1, "ndcg@10": ndcg})


def test_random_baskets_sorted_by_id_score_at_chance(build_shop, stage):
    """Given the lines above it, the next line of a sorted order would be easy to guess."""

    def next_ids(request):
        cart = request.get("cart", [])
        return [pair for pair in successor({"item_id": request.get("item_id", []) + cart}) if pair[0] not in cart]

    model = stage.evaluate(build_shop(log_of(random_customers(400, [8]))), afra=next_ids).models["afra"]
    assert model.realtime["all"]["recall@10"] == pytest.approx(10 / COUNT, abs=0.02)
    assert model.baskets["cart"]["recall@10"] == pytest.approx(10 / (COUNT - 4), abs=0.03)
    assert model.baskets["together"]["recall@10"] == pytest.approx(10 / (COUNT - 1), abs=0.02)


def test_shuffling_the_rows_of_baskets_changes_no_metric_even_in_a_sample(build_shop, stage, monkeypatch):
    monkeypatch.setattr(case_profile, "SAMPLED_BASKETS", 40)
    customers, random = random_customers(120, [2, 5]), np.random.default_rng(1)
    shuffled = [[random.permutation(basket) for basket in baskets] for baskets in customers]
    one, other = (stage.evaluate(build_shop(log_of(log)), afra=after_the_cart) for log in (customers, shuffled))
    assert one == other
    assert 25 < one.models["afra"].baskets["cart"]["baskets"] < 55
    assert "a random 33% of the test period" in stage.report()


def test_revenue_recall_is_the_share_of_the_value_that_was_listed(build_shop, stage):
    log = log_of([[[0], [0, 7]], [[1], [40]], [[1], [2]]], value=[99, 10, 30, 99, 60, 99, np.nan])
    figures = stage.evaluate(build_shop(log)).models["popularity"].realtime
    assert [figures["all"][f"revenue_recall@{k}"] for k in (5, 10)] == pytest.approx([0.1, 0.4])
    assert figures["all"]["recall@10"] == 0.75
    assert (figures["repeat"]["cases"], figures["first_time"]["cases"]) == (1, 3)
    assert "Revenue recall@10" in stage.report()


def test_a_log_of_single_events_has_no_basket_metrics(shop, stage):
    model = stage.evaluate(shop, afra=successor).models["afra"]
    assert (model.baskets, model.gate_figure) == ({}, "NDCG@10")
    assert model.gate_value == pytest.approx(model.realtime["all"]["ndcg@10"])
    assert "revenue_recall@10" not in model.realtime["all"]
