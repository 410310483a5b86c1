"""A killed process, a store or a backend that is down, and a folder that can keep no store."""

import http.client
import itertools
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from afra.schemas.errors import InputError
from afra.serving.service import service
from afra.serving.service.stores import redis_store
from tests.service.running import command, running
from tests.service.shop import T, click
from tests.service.test_handover import handed


def test_no_acknowledged_event_is_lost_to_kill_9(output, store, monkeypatch):
    acknowledged, enough = [], threading.Event()

    def client(user):
        for number in itertools.count():
            try:
                killed.post(click(user, f"i{number}", T + number))
            except (OSError, http.client.HTTPException):
                return
            acknowledged.append((user, f"i{number}"))
            if len(acknowledged) > 200:
                enough.set()

    with command(output, store) as (process, killed), ThreadPoolExecutor(4) as pool:
        clients = pool.map(client, "wxyz")
        assert enough.wait(120)
        process.send_signal(signal.SIGKILL)
        list(clients)
    with running(output, store) as server:
        known = {(user, item) for user in "wxyz" for item in server.history(user).split(",")}
        assert known >= set(acknowledged)
        monkeypatch.setattr(server.service.store, "lease", lambda *_: True)  # the killed one's has run out
        server.do_chores()
    assert sorted(handed(output, "user_id", "item_id")) == sorted(known)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_while_redis_is_down_lists_come_without_the_history_and_changes_get_503(
    output, redis_server, fault, monkeypatch
):
    with running(output, redis_server.url) as server:
        server.post(click("ann", "c", T + 50))
        server.stock(b=False)
        redis_server.stop() if fault == "killed" else redis_server.process.send_signal(signal.SIGSTOP)
        reply = server.ask(user_id="ann", now=T, item_id="a", entity="product")
        assert [item["item_id"] for item in reply["items"]][2:] == ["item_id=a", f"now={T}", "unavailable=b"]
        assert "store is down" in reply["warnings"][0]
        assert server.call("POST", "/v1/events", {"events": [click("ann", "a", T + 60)]})[0] == 503
        assert server.call("POST", "/v1/items", {"items": [{"item_id": "a", "available": False}]})[0] == 503
        assert server.call("DELETE", "/v1/users/ann")[0] == 503
        server.do_chores()
        assert server.ok("GET", "/healthz") == server.ok("GET", "/readyz") == {"status": "degraded", "store": "down"}
        assert "afra_store_up 0.0" in server.ok("GET", "/metrics")
        with monkeypatch.context() as patch:
            patch.setattr(redis_store, "TIMEOUT_SECONDS", 0.05)
            with running(output, redis_server.url) as started_meanwhile:
                assert started_meanwhile.history("ann") == ""
        redis_server.start() if fault == "killed" else redis_server.process.send_signal(signal.SIGCONT)
        server.do_chores()
        assert (server.history("ann"), server.ok("GET", "/healthz")["store"]) == ("a,b,c", "up")


def test_a_replica_follows_a_redis_that_has_been_emptied(output, redis_server):
    with running(output, redis_server.url) as server:
        server.post(click("ann", "c", T + 50))
        server.stock(a=False)
        server.do_chores()
        redis_server.client.flushall()
        server.stock(b=False)
        server.post(click("ann", "gone", T + 60))
        assert (server.history("ann"), server.echoed()["unavailable"]) == ("a,b,gone", "b")
    assert handed(output, "item_id") == [("c",), ("gone",)]


def test_a_bare_model_and_a_read_only_output_give_lists_and_refuse_events(output, tmp_path, monkeypatch):
    model = shutil.copytree(output / "serving/afra/7", tmp_path / "model")
    before = set(tmp_path.rglob("*"))
    monkeypatch.setattr(service, "_may_write", lambda folder: False)  # root may write anywhere
    for folder, history in [(model, ""), (output, "a,b"), (output / "serving/afra", "a,b")]:
        with running(folder) as server:
            assert server.history("ann") == history
            status, reply = server.call("POST", "/v1/events", {"events": [click("ann", "c")]})
            assert (status, "--store" in reply["error"]) == (503, True)
            server.do_chores()
    assert set(tmp_path.rglob("*")) == before
    with running(model, str(tmp_path / "elsewhere.sqlite")) as server:
        server.post(click("ann", "c"))
        assert server.history("ann") == "c"


def test_a_backend_scores_and_its_absence_is_a_502(output, tmp_path):
    models = shutil.copytree(output / "serving", tmp_path / "models")
    with ExitStack() as backend_runs:
        backend = backend_runs.enter_context(running(models))
        with running(output, backend=backend.address) as server:
            server.post(click("ann", "ü", T + 50))
            assert server.history("ann") == "a,b,ü"
            for path, body in [(":classify", {"examples": [{"k": 2}, {"now": 5}]}), ("/metadata", None)]:
                method, path = "POST" if body else "GET", "/v1/models/afra" + path
                assert server.ok(method, path, body) == backend.ok(method, path, body)
            assert server.call("POST", "/v1/recommend", {"k": 0}) == (400, {"error": "`k` must be from 1 to 1000"})
            backend_runs.close()
            assert server.call("POST", "/v1/recommend", {})[0] == 502
            assert [server.call("GET", path)[0] for path in ("/healthz", "/readyz")] == [200, 503]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"store": "mongodb://127.0.0.1"}, "expected a redis://"),
        ({"store": "redis://:hunter2@127.0.0.1:port"}, r"expected redis://\[:PASSWORD@\]HOST\[:PORT\]\[/DATABASE\]$"),
        ({"backend": "localhost:8501"}, "--backend: expected"),
    ],
)
def test_a_malformed_address_is_refused(output, options, words):
    with pytest.raises(InputError, match=words), running(output, **options):
        pass
