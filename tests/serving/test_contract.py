"""Every kind of model answers the same requests by the same rules."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from upath import UPath

from afra.schemas.config.models import ModelOptions, NeuralOptions, TransformerOptions
from afra.schemas.errors import InputError
from afra.schemas.kinds import KINDS
from afra.schemas.sequences import DAY
from afra.serving.client.recommender import Recommender
from afra.serving.graph.export import WARM_UP
from tests.builders import START, config_for, write_dataset
from tests.serving.reference import ELIGIBLE, NOW, check_list, shop, without_rules
from tests.training import train

HISTORY = {"item_id": ["a1", "o5", "a9"], "entity": ["article", "outfit", "article"]}


def quick(kind):
    options: type[ModelOptions] = KINDS[kind].options
    small = {"width": 16, "layers": 1, "length": 8} if issubclass(options, TransformerOptions) else {}
    return {
        "kind": kind,
        **small,
        **({"max_steps": 500 if kind == "mars" else 80} if issubclass(options, NeuralOptions) else {}),
    }


def trained(folder, options, **recommend):
    catalogue, log = shop()
    dataset = write_dataset(folder / "data", catalogue, log)
    train(config_for(catalogue, {"m": options}, **recommend), "m", dataset, UPath(folder / "model"))
    return Recommender(folder / "model")


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    return trained(tmp_path_factory.mktemp(request.param), quick(request.param))


def ask(model, **request):
    return dict(model.recommend([{"now": NOW, **request}])[0])


def test_scores_are_falling_probabilities_over_the_eligible_items(model):
    for history in ({}, HISTORY):
        scores = ask(model, k=1000, **history)
        assert set(scores) == ELIGIBLE
        assert list(scores.values()) == sorted(scores.values(), reverse=True)
        assert sum(scores.values()) == pytest.approx(1, abs=1e-5)
    assert len(ask(model)) == 30
    assert "o39" in ask(model, k=40, now=START + 901 * DAY)


def test_lists_are_padded_to_the_largest_k(model):
    classes, scores = model.run([model.encode({"k": 2}), model.encode({"k": 50, "now": NOW})])
    assert classes.shape == scores.shape == (2, 50)
    assert set(classes[0, 2:]) | set(classes[1, 38:]) == {b""}
    assert not scores[0, 2:].any()


def test_filters_apply_before_top_k(model):
    assert set(ask(model, k=10, filter=["style=casual"], **HISTORY)) == {f"o{n}" for n in range(0, 38, 4)}
    both = ask(model, filter=["style=casual", "style=sport", "style=sport", "creator=c0"])
    assert set(both) == {"o0", "o2", "o4", "o6"}
    assert ask(model, filter=["style=unheard of"]) == {}


def test_candidates_keep_the_order_and_odds_of_the_whole_catalogue(model):
    whole, named = ask(model, k=40, **HISTORY), ask(model, candidates=["o9", "o2", "o5", "o5", "o38", "?"], **HISTORY)
    assert list(named) == [item for item in whole if item in ("o2", "o5", "o9")]
    total = sum(whole[item] for item in named)
    assert named == pytest.approx({item: whole[item] / total for item in named}, rel=1e-3)
    assert ask(model, candidates=["?"]) == {}


def test_excluded_items_go_and_shown_ones_halve(model):
    plain = ask(model, k=40)
    first, second, third = list(plain)[:3]
    steered = ask(model, k=40, exclude=[first], shown=[second])
    assert set(steered) == ELIGIBLE - {first}
    assert steered[second] / steered[third] == pytest.approx(plain[second] / plain[third] / 2, rel=1e-4)


def test_a_half_life_weights_by_age(model):
    plain, aged = ask(model, k=40), ask(model, k=40, half_life_days=7)
    assert aged["o14"] / aged["o0"] == pytest.approx(plain["o14"] / plain["o0"] / 4, rel=1e-3)


def test_similar_items_share_the_planted_style(model):
    for anchor in ({"similar_to": "o6"}, {"similar_to": "a6", "similar_to_entity": "article"}):
        similar = list(ask(model, k=40, **anchor))
        assert sum(int(item[1:]) % 4 == 2 for item in similar[:8]) >= 5  # 2 by chance
        assert set(similar) == ELIGIBLE - {anchor["similar_to"]}


def check_against_numpy(model, batch):
    own_scores = map(dict, model.recommend([without_rules(request) for request in batch]))
    for request, together, own in zip(batch, model.recommend(batch), own_scores, strict=True):
        check_list(request, together, own)
        check_list(request, model.recommend([request])[0], own)


def test_each_field_gives_the_sums_of_numpy(model):
    conditions = [
        *("style=sport", "style!=sport", "stores=Köln", "stores!=Bern", "stores=a=b", "style=unheard of", "style!="),
        *("price<19.99", "price<=19.99", "price>19.99", "price>=19.99", "price=4.99", "price!=4.99", "margin<0"),
        *("margin>=.3", "margin=0.3", "item_id=o7", "item_id!=o7", "item_id=a1", "age_days<14", "age_days>=14"),
    ]
    asks = [
        *({"filter": [condition]} for condition in conditions),
        *({"boost": [condition], "boost_percent": [250]} for condition in conditions),
        *({"promote": [condition], "promote_at": [2]} for condition in conditions),
        {
            "filter": [
                "price>10",
                "price<30",
                "price<=40",
                "stores=Bern",
                "stores=Köln",
                "style!=sport",
                "style!=formal",
            ]
        },
        {"filter": ["price=4.99", "price=9.99", "item_id=o0", "item_id=o1", "item_id=o2"]},
        {"boost": ["style=sport", "price<20", "style=sport"], "boost_percent": [300, 10, 200]},
        {"promote": ["style=sport", "style=sport", "item_id=o37"], "promote_at": [7, 1, 30]},
        {"promote": ["item_id=o37"], "promote_at": [9], "candidates": ["o1", "o2", "o37"]},
        {"promote": ["style=casual"], "promote_at": [31]},
        *({"weight_by": column, "k": 40} for column in ("price", "margin")),
        *({"seen": seen, "k": 40} for seen in ("keep", "drop", "only")),
        {"candidates": []},
        {"available": ["o38", "o39", "o1"], "unavailable": ["o1", "o2"], "k": 40},
        {"chance_of": ["o4", "o38", "o9", "?"]},
    ]
    check_against_numpy(model, [{"now": NOW, **HISTORY, **fields} for fields in asks])


def test_a_cart_is_a_set_whose_items_are_not_listed(model):
    completed = ask(model, k=40, cart=["o6", "o2", "?"], **HISTORY)
    assert set(completed) == ELIGIBLE - {"o2", "o6"}
    assert ask(model, k=40, cart=["o2", "o6", "o2"], **HISTORY) == pytest.approx(completed, rel=1e-4)


def test_a_history_with_timestamps_may_come_in_any_order(model):
    events = [("o1", "click", NOW - 900), ("o2", "like", NOW - 500), ("o7", "click", NOW - 50), ("o4", "like", NOW - 5)]

    def in_order(*order):
        ids, actions, times = zip(*(events[place] for place in order), strict=True)
        return ask(model, item_id=ids, entity=["outfit"] * 4, action=actions, timestamp=times)

    assert in_order(3, 2, 1, 0) == in_order(2, 0, 3, 1) == in_order(0, 1, 2, 3)


def test_a_returned_item_falls_and_is_not_offered_again(model):
    def after(*actions, **fields):
        count = len(actions) + 1
        return ask(
            model,
            item_id=["o2"] + ["o6"] * len(actions),
            entity=["outfit"] * count,
            action=["like", *actions],
            **fields,
        )

    assert after("like", "return", k=40)["o6"] < after("like", "click", k=40)["o6"] / 100
    assert list(after("like", "return", seen="only")) == ["o2"]
    assert set(after("like", "return", "like", seen="only")) == {"o2", "o6"}
    assert ask(model, seen="only") == {}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"k": 0}, "`k`"),
        ({"k": 1001}, "`k`"),
        ({"item_id": ["o1"]}, "`entity`"),
        ({"item_id": ["o1"], "entity": ["hat"]}, "`entity`"),
        ({**HISTORY, "action": ["click"]}, "`action`"),
        ({**HISTORY, "timestamp": [NOW]}, "`timestamp`"),
        ({**HISTORY, "timestamp": [NOW * 1000] * 3}, "`timestamp`"),
        ({"now": NOW * 1000}, "`now`"),
        ({"filter": ["colour=red"]}, "`filter`"),
        ({"filter": ["style"]}, "`filter`"),
        (
            {"filter": ["style<3"]},
            "on creator, item_id, margin, price, stores, style; and .* on age_days, margin, price",
        ),
        ({"filter": ["price<cheap"]}, "`filter` compares"),
        ({"boost": ["colour=red"], "boost_percent": [200]}, "`boost` takes"),
        ({"boost": ["style=sport"]}, "`boost_percent`"),
        ({"boost": ["style=sport"], "boost_percent": [-1]}, "`boost_percent`"),
        ({"promote_at": [1]}, "`promote_at`"),
        ({"promote": ["style=sport"], "promote_at": [0]}, "`promote_at`"),
        ({"promote": ["style=sport", "price<9"], "promote_at": [2, 2]}, "twice"),
        ({"weight_by": "style"}, "known: price, margin"),
        ({"seen": "never"}, "`seen`"),
        ({"target_action": ["return"]}, "actions are: click, like$"),
        ({"carousel": "sale"}, "`carousel`"),
        ({"half_life_days": -1}, "`half_life_days`"),
        ({"similar_to": "o1", "similar_to_entity": "hat"}, "`similar_to_entity`"),
    ],
)
def test_a_malformed_request_fails_its_call_and_names_the_field(model, fields, named):
    with pytest.raises(InputError, match=named):
        model.recommend([{}, fields])


IDS = st.sampled_from(["o1", "o2", "o7", "o38", "a3", "a8", "", "007", "é"])

CONDITIONS = st.sampled_from(
    [
        "style=formal",
        "style=sport",
        "style!=casual",
        "stores=Bern",
        "stores!=Köln",
        "item_id=o7",
        "item_id!=o1",
        "price<30",
        "price>=9.99",
        "margin>0",
        "age_days<30",
    ]
)


@st.composite
def requests(draw):
    count = draw(st.integers(0, 12))

    def each(values, count=count, **options):
        return st.lists(values, min_size=count, max_size=count, **options)

    required = {"item_id": each(IDS), "entity": each(st.sampled_from(["outfit", "article"])), "now": st.just(NOW)}
    optional = {
        "action": each(st.sampled_from(["click", "like", "return", "sneeze"])),
        "timestamp": each(st.integers(0, 2 * NOW), unique=True),
        "country": st.sampled_from(["DE", "Mars"]),
        "k": st.integers(1, 60),
        "candidates": st.lists(IDS),
        "exclude": st.lists(IDS),
        "shown": st.lists(IDS),
        "filter": st.lists(CONDITIONS, max_size=4),
        "similar_to": IDS,
        "half_life_days": st.integers(0, 30),
        "cart": st.lists(IDS),
        "seen": st.sampled_from(["keep", "drop", "only"]),
        "target_action": st.lists(st.sampled_from(["click", "like"])),
        "available": st.lists(IDS),
        "unavailable": st.lists(IDS),
        "weight_by": st.sampled_from(["price", "margin"]),
    }
    boosts, promotions = draw(st.integers(0, 3)), draw(st.integers(0, 3))
    required |= {"boost": each(CONDITIONS, boosts), "boost_percent": each(st.integers(1, 1000), boosts)}
    required |= {
        "promote": each(CONDITIONS, promotions),
        "promote_at": each(st.integers(1, 9), promotions, unique=True),
    }
    return draw(st.fixed_dictionaries(required, optional=optional))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(requests(), min_size=1, max_size=4))
def test_any_valid_request_gets_the_list_of_numpy_whatever_its_batch(model, batch):
    check_against_numpy(model, batch)


def test_calls_at_the_same_time_get_their_own_answers(model):
    histories = [{"item_id": ["o1"] * n, "entity": ["outfit"] * n, "now": NOW} for n in range(8)]
    calls = [[model.encode(history)] * (1 + 30 * n) for n, history in enumerate(histories)]
    alone = [model.run(call)[1] for call in calls]
    with ThreadPoolExecutor(4) as pool:
        for (_, scores), expected in zip(pool.map(model.run, calls * 15), alone * 15, strict=True):
            np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_the_cpp_loader_takes_the_export_and_it_holds_stock_operations_only(model):
    graph = (
        saved_model_pb2.SavedModel.FromString((model.folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    )
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert not [node.op for node in nodes if any(word in node.op for word in ("PyFunc", "Xla", "FusedBatchNorm"))]
    library = ctypes.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))

    def call(name, *arguments):
        function = getattr(library, name)
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    status, tags = call("TF_NewStatus"), (ctypes.c_char_p * 1)(b"serve")
    arguments = (None, str(model.folder).encode(), tags, 1, call("TF_NewGraph"), None, status)
    assert call("TF_LoadSessionFromSavedModel", call("TF_NewSessionOptions"), *arguments).value
    assert library.TF_GetCode(status) == 0


def test_the_warm_up_requests_are_answered(model):
    records = list(tf.data.TFRecordDataset(str(model.folder / WARM_UP)).as_numpy_iterator())
    assert records
    for record in records:
        inputs = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request.inputs["inputs"]
        assert model.run(list(inputs.string_val))[0][0, 0]


def test_the_configs_rules_for_seen_items_runs_and_age(tmp_path):
    rules = {"seen": "drop", "max_run": {"column": "creator", "length": 2}, "half_life_days": 1}
    model = trained(tmp_path, quick("popularity"), **rules)
    scores = ask(model, k=20, item_id=["o0", "o1"], entity=["outfit", "article"])
    assert "o0" not in scores and "o1" in scores  # an article's id says nothing of the outfit's
    assert max(len(list(run)) for _, run in groupby(int(item[1:]) // 8 for item in scores)) == 2
    assert np.all(np.diff(list(scores.values())) <= 0)
    assert len(ask(model, filter=["creator=c1"])) == 8  # a run is better than a short list
    one_creator = [f"o{n}" for n in range(8, 16)]
    assert list(ask(model, candidates=one_creator)) == list(ask(model, chance_of=one_creator))  # and stays best first
    assert "o0" in ask(model, k=40, item_id=["o0"], entity=["outfit"], seen="keep")
    assert next(iter(ask(model, promote=["item_id=o37"], promote_at=[1]))) == "o37"
    assert next(iter(ask(model, half_life_days=0))) != next(iter(ask(model)))
