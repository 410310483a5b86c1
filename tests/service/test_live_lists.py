"""Lists of a real model that reads the live counts."""

import itertools

import numpy as np
import pytest
from tensorflow.core.example.example_pb2 import Example
from upath import UPath

from afra.evaluation.evaluate import evaluate
from afra.evaluation.live import LiveFields
from afra.schemas.sequences import Part
from afra.serving.client.request_builder import RequestWriter
from afra.storage.logs import keep_log
from afra.storage.output import Output
from tests import training
from tests.formats.released import unpack
from tests.service.running import running


def test_the_evaluators_live_figure_equals_a_replay_through_the_service(site, site_output, tmp_path, monkeypatch):
    gains, asked = [], []
    with running(site_output) as server:
        model = server.service.models.get().model
        monkeypatch.setattr(model, "run", lambda requests, run=model.run: asked.extend(requests) or run(requests))
        for now, events in itertools.groupby(site.later, lambda event: event["timestamp"]):
            events = list(events)
            for event in events:
                ids = server.ids(user_id=event["user_id"], now=now, device=event.get("device"), k=30)[:10]
                gains.append(1 / np.log2(ids.index(event["item_id"]) + 2) if event["item_id"] in ids else 0)
            server.post(*events)

    models = {"afra": site.model, "popularity": UPath(tmp_path / "popularity")}
    training.train(site.config, "popularity", site.dataset, models["popularity"])
    figures = evaluate(site.config, site.dataset, models, {}, UPath(tmp_path / "evaluation")).models["afra"]
    assert figures.live["all"]["cases"] == len(gains)
    assert figures.live["all"]["ndcg@10"] == pytest.approx(np.mean(gains), abs=1e-6)
    assert np.mean(gains) > 2 * figures.realtime["all"]["ndcg@10"]

    # The requests are equal too, so the same holds for a model that reads more of them.
    cases = np.flatnonzero(site.log.part == Part.TEST)
    histories = RequestWriter(site.dataset.catalogue).requests(site.log, cases)
    evaluated = map(bytes.__add__, histories, LiveFields(site.dataset).of_cases(site.log, cases))
    assert canonical(asked) == canonical(evaluated)


def canonical(requests):
    """The order within a second says nothing."""
    found = []
    for request in requests:
        features = Example.FromString(request).features.feature
        fields = {name: [*cell.bytes_list.value, *cell.int64_list.value] for name, cell in features.items()}
        history = zip(*(fields.pop(name, []) for name in ("timestamp", "item_id", "action")), strict=True)
        found.append((sorted(history), sorted(fields.items())))
    return sorted(found)


def test_replicas_give_the_same_list_however_they_came_to_know_the_events(site, site_output, store):
    now = site.later[-1]["timestamp"]

    def lists(server):
        return [server.ask(user_id=f"u{user}", now=now)["items"] for user in range(5)]

    with running(site_output, store) as one, running(site_output, store) as other:
        before = lists(one)
        for start in range(0, len(site.later), 50):
            (one, other)[start // 50 % 2].post(*site.later[start : start + 60])
        expected = lists(one)
        assert lists(other) == expected != before
        keep_log(Output.at(site_output), site.dataset, "the next run has the same events")
        one.do_chores()
        assert lists(one) == expected
        other.ok("DELETE", f"/v1/users/{site.later[-1]['user_id']}")
        forgotten = lists(one)
        assert lists(other) == forgotten != expected
        one.do_chores()
        with running(site_output, store) as late:
            assert lists(late) == forgotten


@pytest.fixture
def busy(site, site_output):
    """A service in the middle of the last day, and its time."""
    with running(site_output) as server:
        server.post(*site.later)
        yield server, site.later[-1]["timestamp"]


def test_a_flood_does_not_own_the_list_but_a_crowd_does(busy):
    server, now = busy

    def rank_after(item, who):
        server.post(*({"item_id": item, "timestamp": now + 1 + n // 100, **who(n)} for n in range(1_000)))
        return server.ids(now=now + 10, k=40).index(item)

    assert rank_after("s0", lambda n: {"user_id": "flooder", "session_id": f"s{n}"}) > 0
    assert rank_after("s1", lambda n: {"user_id": f"made-up-{n}", "client": "203.0.113.9"}) > 0
    assert rank_after("s2", lambda n: {"user_id": f"reader-{n}", "client": f"client-{n}"}) == 0


def test_stock_a_new_item_carousels_and_reasons(busy):
    server, now = busy
    best = server.ids(now=now)[0]
    server.stock(**{best: False})
    assert best not in server.ids(now=now)
    server.post(*({"user_id": f"reader-{n}", "item_id": "breaking", "timestamp": now} for n in range(50)))
    assert "breaking" not in server.ids(now=now)  # the table of stories lacks it
    server.stock(breaking=True)
    first = server.ask(now=now, reasons=True)["items"][0]
    assert (first["item_id"], first["reason"]["kind"], first["reason"]["text"]) == ("breaking", "trend", "trending now")
    sport = server.ask(user_id="u1", now=now, carousel="sport_page", k=5)["items"]
    assert [int(item["name"].removeprefix("Story ")) % 2 for item in sport] == [0] * 5
    status, reply = server.call("POST", "/v1/recommend", {"carousel": "sports_page"})
    assert (status, "sport_page" in reply["error"]) == (400, True)


def test_an_output_of_format_1_takes_events_and_stock(tmp_path):
    with running(unpack(tmp_path)[1]) as server:
        best, second, *_ = server.ids(now=2 * 10**9)
        server.post({"user_id": "eve", "item_id": second, "timestamp": 10**9})
        by_id = server.ask(user_id="eve", now=10**9)
        assert by_id == server.ask(item_id=second, timestamp=10**9, now=10**9) != server.ask(now=10**9)
        server.stock(**{best: False})
        assert server.ids(now=2 * 10**9)[0] == second
