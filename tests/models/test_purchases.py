"""One model of a grocer's log, in which a pair, a buying interval and a return are planted."""

import numpy as np
import pytest
from upath import UPath

from afra.schemas.sequences import DAY
from afra.serving.client.recommender import Recommender
from tests.builders import START, catalogue, config_for, items, sequences, write_dataset
from tests.training import train

ITEMS, STAPLES, PAIRS, WEEKS, USERS = 260, 60, 20, 24, 700
WEEK = 7 * DAY
NOW = START + WEEKS * WEEK


def purchases():
    """Each week a customer buys a favourite, a few items by chance, and one of 20 pairs. Every fourth week they buy
    their staple, which attention cannot see: it reads less than two weeks. Some return the favourite for good."""
    rng, rows = np.random.default_rng(0), []
    for user in range(USERS):
        staple, favourite = rng.permutation(STAPLES)[:2]
        phase, returned_in = rng.integers(4), rng.integers(2 * WEEKS)
        for week in range(WEEKS):
            pair = STAPLES + 2 * rng.integers(PAIRS)
            basket = {pair, pair + 1, *rng.integers(STAPLES + 2 * PAIRS, ITEMS, 2)}
            basket |= {staple} if week % 4 == phase else set()
            basket |= {favourite} if week <= returned_in else set()
            rows += [(user, item, 0, START + week * WEEK) for item in sorted(basket)]
            rows += [(user, favourite, 1, START + week * WEEK + DAY)] * int(week == returned_in)
    user, item, action, time = np.array(rows).T
    return sequences(np.bincount(user), item, action=action, time=time, basket=time - START, target=action == 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = UPath(tmp_path_factory.mktemp("grocer"))
    shop = catalogue(
        items("item", list(map(str, range(ITEMS)))),
        actions=["buy", "return"],
        baskets=True,
        negative_actions=("return",),
    )
    options = {"kind": "afra", "width": 32, "layers": 1, "length": 8, "max_steps": 150, "live": False}
    train(config_for(shop, {"m": options}), "m", write_dataset(root / "data", shop, purchases()), root / "model")
    return Recommender(root / "model")


def history(last_staple, returned=False):
    """Half a year of a customer whose staple is item 3 and whose favourite is item 9."""
    rng, events = np.random.default_rng(1), []
    for weeks_ago in range(WEEKS, 0, -1):
        basket = [9, 70, 71, *rng.integers(STAPLES + 2 * PAIRS, ITEMS, 2)]
        basket += [3] if weeks_ago % 4 == last_staple % 4 else []
        events += [(str(item), "buy", NOW - weeks_ago * WEEK) for item in basket]
    events += [("9", "return", NOW - 6 * DAY)] * returned
    return dict(zip(("item_id", "action", "timestamp"), map(list, zip(*events, strict=True)), strict=True))


def ask(model, **request):
    return dict(model.recommend([{"now": NOW, "k": 300, **request}])[0])


def test_a_cart_is_completed_by_its_planted_pair_whatever_its_order(model):
    for customer in ({}, history(2)):
        cart = ["80", "200", "201", "202"]
        completed = ask(model, cart=cart, **customer)
        assert "81" in list(completed)[: 1 + bool(customer)]  # a customer's favourite is as certain
        assert not completed.keys() & set(cart)
        assert ask(model, cart=cart[::-1], **customer) == completed


def test_a_staple_is_recommended_when_it_is_due(model):
    due, *not_due = (ask(model, **history(weeks)) for weeks in (4, 1, 2, 3))
    assert set(list(due)[:2]) == {"3", "9"}
    assert due["3"] > 4 * max(scores["3"] for scores in not_due)


def test_a_returned_favourite_is_no_longer_recommended(model):
    assert next(iter(ask(model, **history(2)))) == "9"
    assert "9" not in list(ask(model, **history(2, returned=True)))[:50]


def test_the_order_of_a_historys_baskets_rows_and_of_its_batch_changes_no_score(model):
    request = history(4)
    backwards = {name: values[::-1] for name, values in request.items()}
    assert ask(model, **backwards) == ask(model, **request)
    batch = [
        {"now": NOW, "k": 300, **each} for each in (request, {"cart": ["80"]}, {}, {"cart": ["1", "2"], **request})
    ]
    for each, together in zip(batch, model.recommend(batch), strict=True):
        assert dict(together) == pytest.approx(ask(model, **each), rel=1e-3)


def test_candidates_keep_the_odds_that_they_have_in_the_whole_catalogue(model):
    whole, named = ask(model, **history(4)), ask(model, candidates=["3", "70", "250", "17"], **history(4))
    total = sum(whole[item] for item in named)
    assert named == pytest.approx({item: whole[item] / total for item in named}, rel=1e-3)
