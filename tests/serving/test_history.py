"""What a scorer is told of a request, worked out by hand. Outfit n is item n + 1, and article n is n + 41."""

from types import SimpleNamespace

import tensorflow as tf

from afra.schemas.config.recommend import Recommend
from afra.serving.client.encoding import encode_request
from afra.serving.graph.requests import RequestReader
from tests.serving.reference import shop


def queries(requests, baskets=False, entities=None, window=4):
    task = SimpleNamespace(
        catalogue=shop(baskets=baskets)[0], recommend=Recommend(), options=SimpleNamespace(history=entities)
    )
    reader = RequestReader(task, SimpleNamespace(window=window, live=None))
    found = reader.queries(reader.read(tf.constant([encode_request({"now": 100, **request}) for request in requests])))
    return SimpleNamespace(**{name: value.numpy().tolist() for name, value in found._asdict().items()})


def history(ids, **fields):
    return {"item_id": ids.split(), "entity": ["outfit" if id[0] == "o" else "article" for id in ids.split()], **fields}


def test_rows_hold_the_latest_events_of_requests_with_and_without_times_and_actions():
    found = queries(
        [
            history("o1 o2 o3 o4 a0", timestamp=[10, 20, 30, 40, 120]),
            history("o9 o0", action=["like", "sneeze"], similar_to="o5"),
            {},
        ]
    )
    assert found.item == [[3, 4, 5, 41, 0], [0, 10, 1, 6, 0], [0, 0, 0, 0, 0]]
    assert found.action == [[0, 0, 0, 0, 0], [0, 2, 0, 0, 0], [0, 0, 0, 0, 0]]
    assert found.time == [[-80, -70, -60, 0, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]]
    assert (found.events, found.timed) == ([5, 3, 0], [True, False, False])


def test_events_of_one_second_keep_their_order_unless_the_history_came_newest_first():
    found = queries(
        [
            history("o3 o2 o1 o0", timestamp=[30, 20, 20, 10]),
            history("o3 o2 o1 o0", timestamp=[20, 20, 30, 10]),
            history("o3 o2 o1 o0", timestamp=[20, 20, 20, 20]),
            history("o3 o2 o1 o0"),
        ]
    )
    assert found.item == [[1, 2, 3, 4, 0], [1, 4, 3, 2, 0], [4, 3, 2, 1, 0], [4, 3, 2, 1, 0]]


def test_the_order_of_a_baskets_lines_is_lost():
    one = history("o9 o5 o2 o5", action=["click", "like", "click", "click"], timestamp=[10, 20, 20, 20])
    other = history("o5 o2 o5 o9", action=["click", "click", "like", "click"], timestamp=[20, 20, 20, 10])
    found = queries([one, other, history("o9 o5")], baskets=True)
    assert found.item == [[10, 3, 6, 6, 0], [10, 3, 6, 6, 0], [0, 0, 10, 6, 0]]
    assert found.action[0] == found.action[1] == [1, 1, 1, 2, 0]


def test_a_model_of_one_entity_is_told_of_no_other():
    found = queries([history("o1 a1 o2 a2 o?", timestamp=[1, 2, 3, 4, 5]), history("a1")], entities=("outfit",))
    assert (found.item, found.events) == ([[0, 2, 3, 0], [0, 0, 0, 0]], [2, 0])
    assert found.time[0] == [0, -99, -97, 0]


def test_a_cart_and_the_asked_actions_are_sets():
    found = queries([{"cart": ["o7", "o2", "?", "o7"]}, {"target_action": ["like", "like"]}])
    assert found.cart == [[0, 0, 3, 8], [0, 0, 0, 0]]
    assert found.target_action == [[0, 0, 0, 0], [0, 0, 1, 0]]
