"""What the next run is given."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from upath import UPath

from afra.data.sequences.generate import generate
from afra.data.sequences.records import read_blocks
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.sequences import Sequences
from afra.serving.service import handover_writer
from afra.storage.handover import Handover
from tests.service.running import running
from tests.service.shop import T, click


def handed(output, *columns):
    rows = [row for table in Handover(UPath(output) / "live").events() for row in table.to_pylist()]
    return [tuple(row.get(column) for column in columns) for row in rows]


def test_events_are_handed_over_once_and_in_order_by_whichever_replica_runs(output, store, monkeypatch):
    monkeypatch.setattr(handover_writer, "FILE_EVENTS", 3)
    with running(output, store) as first, running(output, store) as second:
        first.post(click("ann", "news", T + 1, country="DE", basket=12, value=-2.5, session_id="s"))
        columns = ("user_id", "session_id", "entity", "action", "timestamp", "basket", "value", "context:country")
        first.do_chores()
        assert handed(output, *columns) == [("ann", "s", "article", "return", T + 1, "12", -2.5, "DE")]
        for number in range(6):
            for server in (first, second):  # the second is a retry
                server.post(click("bob", f"i{number}", T))
                server.do_chores()
        second.post(click("bob", "last", T))
    with running(output, store) as restarted:
        restarted.post(click("bob", "later", T))
    assert [item for (item,) in handed(output, "item_id")] == ["news", *(f"i{n}" for n in range(6)), "last", "later"]
    assert len(list((output / "live/events").iterdir())) == 3


def test_the_next_run_reads_what_was_posted_once_and_without_a_deleted_user(site, site_output, tmp_path):
    last = site.later[-1]
    with running(site_output) as server:
        server.post(*site.later, {"session_id": "visit", "item_id": "s1", "timestamp": last["timestamp"] + 1})
        server.post({"session_id": "visit", "user_id": "new", "item_id": "s2", "timestamp": last["timestamp"] + 2})
        server.ok("DELETE", f"/v1/users/{last['user_id']}")
    dataset = Dataset(UPath(tmp_path / "next"))
    generate(site.config, dataset, handover=UPath(site_output) / "live")
    log = Sequences.join(list(read_blocks(dataset.record_files)))
    before, after = (dict(zip(one.users.to_pylist(), one.lengths.tolist(), strict=True)) for one in (site.log, log))
    del before[last["user_id"]]
    assert after == before | {"new": 2}


def test_deleting_a_user_erases_them_from_the_files_and_the_store(server, output, store, request, monkeypatch):
    monkeypatch.setattr(handover_writer, "FILE_EVENTS", 2)
    monkeypatch.setattr(handover_writer, "_ERASING_SECONDS", 600)
    user, session, item = "secret-user", "secret-session", "secret-item"
    server.post(click(None, item, T, session_id=session), click(user, item, T + 1, session_id=session))
    server.do_chores()
    server.post(click(user, item, T + 2), click("bob", "b", T + 2))
    server.do_chores()
    server.post(click(user, item, T + 3))

    def kept():
        files = [pq.read_table(path).to_pylist() for path in (output / "live").rglob("*.parquet")]
        if store:
            client = request.getfixturevalue("redis_server").client
            return repr([files, [(key, client.zrange(key, 0, -1)) for key in client.scan_iter(_type="zset")]])
        return repr([files, [path.read_bytes() for path in (output / "live").glob("store.sqlite*")]])

    assert all(kept().count(secret) > 1 for secret in (user, session, item))
    server.ok("DELETE", f"/v1/users/{user}")
    server.do_chores()
    assert "secret" not in kept()
    server.post(click(user, "a", T + 4))
    server.do_chores()
    assert handed(output, "user_id", "item_id") == [("bob", "b"), (user, "a")]
    users, times = pa.array([user, f"session:{session}", "bob", None, user]), np.array([T, T, T, T, 10**11])
    assert Handover(UPath(output) / "live").deletions().covers(users, times).tolist() == [
        True,
        True,
        False,
        False,
        False,
    ]


def test_a_run_does_not_see_a_deleted_user_whose_files_are_not_erased_yet(output, monkeypatch):
    monkeypatch.setattr(handover_writer, "FILE_EVENTS", 1)
    with running(output) as server, monkeypatch.context() as patch:
        patch.setattr(handover_writer.HandoverWriter, "_erase", lambda self: None)
        server.post(click("ann", "a", T), click("bob", "a", T))
        server.do_chores()
        server.ok("DELETE", "/v1/users/ann")
        server.do_chores()
        [file] = (output / "live/events").iterdir()
        assert (handed(output, "user_id"), len(pq.read_table(file))) == ([("bob",)], 2)
    with running(output) as restarted:
        restarted.do_chores()
    assert pq.read_table(file)["user_id"].to_pylist() == ["bob"]


def test_the_journal_waits_for_files_that_cannot_be_written_and_both_are_bounded(server, output, monkeypatch, caplog):
    monkeypatch.setattr(handover_writer, "JOURNAL_BYTES", 1)
    monkeypatch.setattr(handover_writer, "FILE_EVENTS", 1)
    (output / "live/events").write_text("in the way")
    for item in "abc":
        server.post(click("eve", item, T))
        server.do_chores()
    assert caplog.text.count("Cannot hand events over") == 1
    (output / "live/events").unlink()
    server.do_chores()
    assert handed(output, "item_id") == [("a",), ("b",), ("c",)]
    assert len(list(server.service.store.journal())) == 1
    monkeypatch.setattr(handover_writer, "KEPT_BYTES", next((output / "live/events").iterdir()).stat().st_size + 99)
    server.post(click("eve", "d", T))
    server.do_chores()
    assert handed(output, "item_id") == [("c",), ("d",)]


def test_a_file_of_a_newer_format_or_a_damaged_one_is_named(tmp_path):
    handover = Handover(UPath(tmp_path))
    pq.write_table(pa.table({"key": ["k"]}, metadata={"afra_format_version": "2"}), tmp_path / "deleted.parquet")
    with pytest.raises(InputError, match="deleted.parquet has format 2"):
        handover.deletions()
    handover.deleted_file.write_text("cut short")
    with pytest.raises(InputError, match="deleted.parquet is damaged"):
        handover.deletions()
