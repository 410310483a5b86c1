"""The rules that need a config or a catalogue of their own. They are the same for every kind, so a cheap one serves."""

from dataclasses import replace

import msgspec
import pytest
from upath import UPath

from afra.models.live.counts import LiveCounts
from afra.schemas.config.recommend import Carousel
from afra.schemas.config_file import parse_config
from afra.schemas.errors import InputError
from afra.schemas.sequences import DAY
from afra.serving.client.reasons import explain
from afra.serving.client.recommender import Recommender
from afra.serving.graph.export import export_model
from tests.builders import START, catalogue, config_for, items, sequences, write_dataset
from tests.serving.reference import NOW, shop
from tests.serving.stock_session import stock_session
from tests.training import train

CAROUSELS = {
    "cheap": {"filter": ["price<20"], "exclude": ["o0"], "k": 5, "boost": ["style=sport"], "boost_percent": [900]},
    "again": {"seen": "only"},
}
HISTORY = {"item_id": ["o5", "o6"], "entity": ["outfit"] * 2, "now": NOW}


def with_carousels(config, carousels):
    given = {name: msgspec.convert(fields, Carousel) for name, fields in carousels.items()}
    return msgspec.structs.replace(config, recommend=msgspec.structs.replace(config.recommend, carousels=given))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its outfits have a table, and events of one second are a basket."""
    folder, (listed, log) = UPath(tmp_path_factory.mktemp("rules")), shop(baskets=True)
    listed = replace(listed, entities=(replace(listed.target, has_table=True), listed.entities[1]))
    config = with_carousels(config_for(listed, {"trending": {}}), CAROUSELS)
    train(config, "trending", write_dataset(folder / "data", listed, log), folder / "model")
    return Recommender(folder / "model")


def ids(model, **request):
    return [item for item, _ in model.recommend([request])[0]]


def test_a_carousel_stands_for_its_fields(model):
    own = {"filter": ["stores=Bern"], "exclude": ["o2"], "k": 3, "boost": ["style=casual"], "boost_percent": [5000]}
    merged = own | {"filter": ["price<20", "stores=Bern"], "exclude": ["o0", "o2"]}
    by_name = [{"carousel": "cheap"}, {}, {"carousel": "again"}, {"carousel": "cheap", **own}]
    spelt_out = [CAROUSELS["cheap"], {}, CAROUSELS["again"], merged]
    named, expected = (model.recommend([HISTORY | fields for fields in batch]) for batch in (by_name, spelt_out))
    assert named == expected
    assert [len(found) for found in named] == [5, 30, 2, 3]
    with pytest.raises(InputError, match="the config names: cheap, again"):
        ids(model, carousel="dear")


@pytest.mark.parametrize(
    ("carousel", "words"),
    [
        ({"filter": ["prize<20"]}, "sale.filter: `prize<20` is no condition.* on age_days, price"),
        ({"promote": ["price<low"], "promote_at": [1]}, "needs a number"),
        ({"weight_by": "brand"}, "known: price"),
        ({"boost": ["brand=x"]}, "`boost_percent` needs one value"),
        ({"promote": ["brand=x", "brand=y"], "promote_at": [1, 1]}, "a position of its own"),
    ],
)
def test_a_wrong_carousel_is_refused_with_its_config(carousel, words):
    entities = {"item": {"path": "items", "labels": ["brand"], "numbers": ["price"]}}
    with pytest.raises(InputError, match=words):
        parse_config({"events": {"path": "e"}, "entities": entities, "recommend": {"carousels": {"sale": carousel}}})


def test_a_carousel_with_an_action_that_the_log_lacks_is_not_exported(model, tmp_path):
    config = with_carousels(config_for(shop()[0], {"trending": {}}), {"sale": {"target_action": ["buy"]}})
    with pytest.raises(InputError, match=r"recommend.carousels.sale: `target_action` is unknown.* click, like"):
        export_model(config, "trending", shop()[0], model.folder, UPath(tmp_path))


def test_a_return_divides_a_score_by_ten_thousand_whatever_its_place_in_a_basket(model):
    def odds(actions, times):
        history = {"item_id": ["o5"] * len(times), "entity": ["outfit"] * len(times), "action": actions}
        scores = dict(model.recommend([{**history, "timestamp": times, "now": NOW, "k": 40}])[0])
        return scores["o5"] / scores["o6"]

    usual = odds(["like"], [1])
    assert odds(["return", "like"], [1, 2]) == pytest.approx(usual)
    for actions, times in ((["return", "like"], [2, 2]), (["like", "return", "return"], [1, 2, 3])):
        assert odds(actions, times) == pytest.approx(usual / 10_000, rel=1e-4)


def live(*item_ids):
    """The live fields when twenty visitors have each just clicked on these items."""
    counts = LiveCounts(shop()[0])
    clicks = [(user, item) for user in range(20) for item in item_ids]
    counts.add(
        [{"user_id": f"v{user}", "item_id": item, "entity": "outfit", "timestamp": NOW - 60} for user, item in clicks]
    )
    return {"now": NOW, "k": 50, **counts.fields({"now": NOW})}


def test_the_rules_hold_for_an_item_first_seen_a_minute_ago(model):
    assert "new" not in ids(model, **live("new", "o3"))  # the table lacks it, and nobody has vouched for it
    request = live("new", "o3") | {"available": ["new"]}
    assert set(ids(model, **request)[:2]) == {"new", "o3"}
    history = {"item_id": ["new"], "entity": ["outfit"]}
    for fields in (
        *({name: ["new"]} for name in ("exclude", "cart", "unavailable")),
        *({"filter": [condition]} for condition in ("style=sport", "price<99", "age_days>1", "item_id!=new")),
        {"similar_to": "new"},
        {"candidates": ["o3"]},
        {**history, "seen": "drop"},
    ):
        assert "new" not in ids(model, **request, **fields)
    for fields in (
        *({"filter": [condition]} for condition in ("item_id=new", "age_days<1")),
        {"candidates": ["new"]},
        {**history, "seen": "only"},
    ):
        assert ids(model, **request, **fields) == ["new"]
    assert "new" in ids(model, **request, filter=["style!=sport"])
    assert ids(model, **request, half_life_days=1)[0] == "new"
    assert "new" not in ids(model, **request, weight_by="price")[:37]
    assert ids(model, **request, promote=["age_days<1"], promote_at=[5])[4] == "new"


def test_each_request_of_a_batch_has_its_own_new_items(model):
    available = {"available": ["x", "y"]}
    batch = [live("x") | available, {"now": NOW, "k": 50}, live("o1", "y", "x") | available | {"exclude": ["x"]}]
    together = model.recommend(batch)
    assert [{item for item, _ in found if item[0] != "o"} for found in together] == [{"x"}, set(), {"y"}]
    for request, found in zip(batch, together, strict=True):
        assert dict(model.recommend([request])[0]) == pytest.approx(dict(found), rel=1e-4)


def test_trends_and_rules_are_given_as_reasons(model):
    request = live("o3") | {
        "boost": ["item_id=o9"],
        "boost_percent": [400],
        "promote": ["item_id=o37"],
        "promote_at": [1],
    }
    listed = ids(model, **request)
    reasons = dict(zip(listed, explain(model, request, listed), strict=True))
    assert str(reasons.pop("o37")) == "by the rule promote item_id=o37"
    assert reasons.pop("o3").kind == "trend"
    assert (reasons["o9"].rule, reasons.pop("o9").factor) == ("boost item_id=o9", pytest.approx(4, rel=0.1))
    assert {reason.kind for reason in reasons.values()} == {"popular"}
    listed = ids(model, now=NOW, carousel="cheap")
    assert explain(model, {"now": NOW, "carousel": "cheap"}, listed)[0].rule == "boost style=sport"


def test_a_stock_tf_serving_gives_the_same_lists_and_none_for_empty_candidates(model):
    every_rule = {"filter": ["price<40"], "weight_by": "price", "boost": ["stores=Bern"], "boost_percent": [200]}
    every_rule |= {"promote": ["age_days<14"], "promote_at": [2], "cart": ["o1"], "similar_to": "o2", "shown": ["o4"]}
    batch = [HISTORY, HISTORY | every_rule, {"carousel": "cheap"}, live("x") | {"available": ["x"]}]
    ask = stock_session(model.folder)
    assert ask(batch) == [ids(model, **request) for request in batch]
    assert [len(found) for found in ask([{"candidates": []}, {"exclude": ["candidates"]}])] == [0, 30]
    assert ask([{"candidates": []}]) == [[]]


def test_an_item_that_nothing_dates_is_old(tmp_path):
    """Item c has neither `created` nor an event. There is no table, so a new id needs nobody to vouch for it."""
    listed = catalogue(items("item", ["a", "b", "c"], created=[START - 50 * DAY, None, None]))
    dataset = write_dataset(tmp_path / "data", listed, sequences([2] * 9, [0, 1] * 9))
    train(config_for(listed, {"trending": {}}), "trending", dataset, UPath(tmp_path / "model"))
    model = Recommender(tmp_path / "model")
    scores = dict(model.recommend([{"now": START + DAY, "half_life_days": 10}])[0])
    assert scores == pytest.approx({"b": 32 / 33, "a": 1 / 33, "c": 0}, abs=1e-3)
    assert ids(model, now=START + DAY, filter=["age_days<7"]) == ["b"]
    counts = LiveCounts(listed)
    counts.add([{"user_id": "v", "item_id": "d", "timestamp": START}])
    assert "d" in ids(model, now=START + 60, **counts.fields({"now": START + 60}))
