import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.example.example_pb2 import Example

from afra.schemas.catalogue import Catalogue, Items, Vocabulary
from afra.serving.client.request_builder import RequestWriter, batched
from tests.builders import sequences

IDS = {"outfit": ["007", "größe", "x" * 300], "article": ["7", "0"]}
ACTIONS, COUNTRIES = ("click", "buy"), ("DE", "日本")
CATALOGUE = Catalogue(
    tuple(Items(name, pa.table({"id": ids}), 1) for name, ids in IDS.items()),
    Vocabulary(ACTIONS, 1),
    {"país": Vocabulary(COUNTRIES, 1)},
    timed=True,
)
EVENT = st.tuples(
    st.integers(0, 1), st.integers(0, 1), st.integers(-1, 1), st.integers(-(2**63), 2**63 - 1), st.integers(-1, 1)
)


def block_of(users, **more):
    entity, item, action, time, country = np.array([event for user in users for event in user]).T
    lengths = [len(user) for user in users]
    return sequences(lengths, item + (entity == 0), entity=entity, action=action, time=time, context=country, **more)


def parsed(request):
    features = Example.FromString(request).features.feature
    return {name: [v.decode() for v in f.bytes_list.value] or list(f.int64_list.value) for name, f in features.items()}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.lists(EVENT, min_size=1, max_size=6), min_size=1, max_size=4))
def test_protobuf_reads_back_each_history(users):
    block = block_of(users)
    requests = RequestWriter(CATALOGUE).requests(block, np.arange(len(block)), k=200)
    for user in users:
        for at, (*_, time, country) in enumerate(user):
            history = user[:at]
            expected = {
                "item_id": [IDS["article"][e[1]] if e[0] else IDS["outfit"][e[1] + 1] for e in history],
                "entity": [list(IDS)[e[0]] for e in history],
                "action": [(*ACTIONS, "")[e[2]] for e in history],
                "timestamp": [e[3] for e in history],
                "país": [COUNTRIES[country]] if country >= 0 else [],
                "now": [time],
                "k": [200],
            }
            assert parsed(next(requests)) == {name: values for name, values in expected.items() if values}


def test_a_history_ends_before_its_basket():
    block = block_of([[(1, 0, 0, second, 0) for second in (1, 2, 2, 2, 3)]], basket=[0, 1, 1, 1, 2])
    requests = RequestWriter(CATALOGUE).requests(block, np.arange(5))
    assert [parsed(request).get("timestamp") for request in requests] == [None, [1], [1], [1], [1, 2, 2, 2]]


def test_a_long_history_keeps_its_last_5000_events():
    block = block_of([[(1, 0, 0, second, 0) for second in range(6000)]])
    (request,) = RequestWriter(CATALOGUE).requests(block, np.array([5999]), np.array([6000]), now=9999)
    assert parsed(request)["timestamp"] == list(range(1000, 6000))
    assert parsed(request)["now"] == [9999]


def test_a_log_of_bare_ids_sends_only_ids():
    catalogue = Catalogue(CATALOGUE.entities[:1], Vocabulary(), {"país": Vocabulary()}, timed=False)
    block = block_of([[(0, 0, -1, 0, -1)] * 2])
    requests = RequestWriter(catalogue).requests(block, np.arange(2))
    assert list(map(parsed, requests)) == [{"k": [30]}, {"item_id": ["größe"], "k": [30]}]


def test_batches_are_bounded_in_count_and_in_padded_size():
    requests = [b"a"] * 5 + [b"b" * 6, b"c", b"d" * 20]
    assert [len(batch) for batch in batched(requests, most=4, most_bytes=12)] == [4, 2, 1, 1]
