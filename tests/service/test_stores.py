"""One suite for both stores."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from afra.schemas.errors import InputError
from afra.serving.service.stores import sqlite_store
from afra.serving.service.stores.redis_store import RedisStore
from afra.serving.service.stores.sqlite_store import SqliteStore
from afra.serving.service.stores.store import KEPT_SECONDS, PAGE, Change, StoreError, microseconds


@pytest.fixture
def connect(store, tmp_path):
    opened = []

    def connect():
        opened.append(RedisStore(store) if store else SqliteStore(tmp_path / "store.sqlite"))
        return opened[-1]

    yield connect
    for one in opened:
        one.close()


def facts(key, *pairs):
    return [(key, time, json.dumps([time, text])) for time, text in pairs]


def texts(store, *keys, limit=1_000):
    return [[text for _, text in found] for found in json.loads(store.read(keys, limit)[0])]


def test_a_key_holds_a_fact_once_by_time_and_then_by_arrival(connect):
    store, odd = connect(), 'ü"\\\0,]'
    assert store.write(Change(add=facts("u", (5, "z"), (5, "a"), (9, odd), (5, "z")), limit=10)) == 3
    assert store.write(Change(add=facts("u", (5, "m"), (5, "z"), (1, "old")) + facts("v", (5, "z")), limit=10)) == 3
    assert texts(store, "v", "none", "u") == [["z"], [], [odd, "m", "a", "z", "old"]]
    assert texts(store, "u", limit=2) == [[odd, "m"]]
    store.write(Change(drop=["u", "v"], add=facts("v", (1, "anew"))))
    assert texts(connect(), "u", "v") == [[], ["anew"]]


def test_a_flood_of_one_second_leaves_a_key_its_latest_facts(connect):
    store = connect()
    store.write(Change(add=facts("u", *((7, f"{number}") for number in range(200))), limit=3))
    assert texts(store, "u") == [["199", "198", "197"]]


def test_stock_is_retired_only_where_it_has_not_changed_since(connect):
    store = connect()
    store.write(Change(stock={"a": True, "007": False, 'ü"': False}))
    store.write(Change(retire={"a": False, "007": False, "none": True}))
    assert store.stock() == {"a": True, 'ü"': False}


def test_the_journal_gives_concurrent_writers_one_order_and_skips_a_retry(connect):
    one, other, count = connect(), connect(), PAGE + 10
    assert one.head() == 0

    def write(number):
        (one, other)[number % 2].write(
            Change(add=facts("u", (number // 2, "")), limit=count, entry=b"%d" % (number // 2))
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(2 * count)))
    positions, entries = zip(*one.journal(), strict=True)
    assert sorted(map(int, entries)) == list(range(count))
    assert list(positions) == sorted(set(positions))
    assert list(other.journal(positions[-1])) == [(other.head(), entries[-1])]


def test_the_journal_is_trimmed_to_a_size_but_not_past_a_position(connect):
    store = connect()
    for number in range(6):
        store.write(Change(entry=b"\0:\xff" + b"%07d" % number))
    positions = [position for position, _ in store.journal()]
    store.rewrite(positions[5], b"short")
    store.trim_journal(0, positions[1])
    assert store.journal_bytes() == 45
    store.trim_journal(30, positions[5])
    store.rewrite(positions[0], b"too late")
    assert [entry[-5:] for _, entry in store.journal()] == [b"00003", b"00004", b"short"]
    assert (store.journal_bytes(), store.head()) == (25, positions[5])


def test_one_owner_has_the_lease_until_it_gives_it_up(connect):
    one, other = connect(), connect()
    asked = [one.lease("one", 600), other.lease("other", 600), other.lease("other", 0), one.lease("one", 600)]
    assert asked == [True, False, False, True]
    one.lease("one", 0)
    assert other.lease("other", 600)


def test_facts_expire_unless_they_are_lasting(connect, store, request, monkeypatch):
    opened = connect()
    opened.write(Change(add=facts("passing", (1, "a"))))
    opened.write(Change(add=facts("lasting", (1, "b")), lasting=True))
    opened.tidy()
    opened.tidy()
    assert texts(opened, "passing", "lasting") == [["a"], ["b"]]
    if store:
        client = request.getfixturevalue("redis_server").client
        assert 0 < client.ttl("afra:facts:passing") <= KEPT_SECONDS
        assert client.ttl("afra:facts:lasting") == -1
    else:
        monkeypatch.setattr(sqlite_store, "microseconds", lambda: microseconds() + (KEPT_SECONDS + 1) * 10**6)
        opened.tidy()
        assert texts(opened, "passing", "lasting") == [[], ["b"]]


def test_a_newer_format_is_refused(connect, store, request, tmp_path):
    connect().write(Change(entry=b"first"))
    if store:
        assert request.getfixturevalue("redis_server").client.hincrby("afra:state", "format") == 2
    else:
        with closing(sqlite3.connect(tmp_path / "store.sqlite")) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (1,)
            db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2.*upgrade"):
        connect()


def test_a_full_store_takes_nothing_of_a_change_and_still_reads_and_forgets(connect, store, request, monkeypatch):
    monkeypatch.setattr(sqlite_store, "MAX_BYTES", 50_000)
    opened = connect()
    opened.write(Change(add=facts("u", (1, "a"))))
    if store:
        request.getfixturevalue("redis_server").client.config_set("maxmemory", 1)
    with pytest.raises(StoreError):
        opened.write(Change(add=facts("u", (2, "b")), limit=5, entry=b"x" * 100_000))
    assert (texts(opened, "u"), opened.head()) == ([["a"]], 0)
    opened.write(Change(drop=["u"], add=facts("mark", (1, "gone")), entry=b"x"))
    assert texts(opened, "u", "mark") == [[], ["gone"]]


def test_a_damaged_file_is_named_with_its_remedy(tmp_path):
    (tmp_path / "store.sqlite").write_text("not a database" * 100)
    with pytest.raises(InputError, match=r"store.sqlite is damaged.*delete it"):
        SqliteStore(tmp_path / "store.sqlite")
