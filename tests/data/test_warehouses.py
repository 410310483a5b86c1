"""A real PostgreSQL, and a stand-in for BigQuery's REST service, both on loopback."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import msgspec
import pytest
from google.auth.credentials import AnonymousCredentials

from afra.data.sequences.ingestion import check_tables
from afra.schemas.config_file import config_from_text
from afra.schemas.errors import InputError, causes
from tests.data.logs import built, histories

NOON = 1_706_702_400  # 2024-01-31 12:00 UTC
PASSWORD = "open-sesame"


@pytest.fixture(scope="module")
def postgres():
    """The URL of a new server."""
    found = shutil.which("pg_ctl") or next(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), None)
    if not found:
        pytest.skip("PostgreSQL is not installed")
    owner = "postgres" if os.getuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        Path(folder, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, owner)

        def control(*words):
            subprocess.run([found, "-D", f"{folder}/data", "-s", *words], check=True, user=owner, cwd=folder)

        control("initdb", "-o", f"-U shopkeeper -A md5 -E UTF8 --no-sync --pwfile {folder}/password")
        control("start", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql://shopkeeper:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "-m", "immediate")


SHOP = """
events:
  database: SHOP_DB
  query: >
    SELECT 9007199254740993 AS user_id, 'i' || n % 2 AS item_id, n::numeric(6, 2) AS paid,
      timestamptz '2024-01-31 13:00+01' + n * interval '1 day' AS timestamp
    FROM generate_series(0, 2) AS n WHERE 'a:b' LIKE 'a:%'
  value: paid
entities:
  item:
    database: SHOP_DB
    query: SELECT * FROM (VALUES ('i0', ARRAY['a,b', 'c'], true), ('i1', NULL, false)) AS t (item_id, tags, stock)
    categorical: [tags]
    available: stock
"""


def test_events_and_items_come_from_postgresql(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", postgres)
    config = config_from_text(SHOP, tmp_path)
    dataset, summary = built(config, tmp_path)
    events = [(event.item, event.time) for event in histories(dataset)["9007199254740993"]]
    assert events == [("i0", NOON), ("i1", NOON + 86_400), ("i0", NOON + 2 * 86_400)]
    assert dataset.catalogue.target.table.to_pydict() == {
        "id": ["i0", "i1"],
        "available": [True, False],
        "categorical:tags": [["a,b", "c"], None],
    }
    assert PASSWORD.encode() not in msgspec.json.encode([config, summary])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (PASSWORD, f"{PASSWORD}-not", "authentication failed"),
        ("generate_series", "no_such", "no_such"),
        ("postgresql:", "", "SHOP_DB must hold a URL"),
        ("database: SHOP_DB", f"database: postgresql://shopkeeper:{PASSWORD}@db/shop", "name of an environment"),
    ],
)
def test_no_failure_shows_a_credential(postgres, monkeypatch, old, new, message):
    monkeypatch.setenv("SHOP_DB", postgres.replace(old, new))
    with pytest.raises(InputError, match=message) as failure:
        check_tables(config_from_text(SHOP.replace(old, new), "."))
    assert not any(secret in str(cause) for cause in causes(failure.value) for secret in (PASSWORD, "shopkeeper"))


class BigQuery(BaseHTTPRequestHandler):
    """Answers any query with two pages of rows, unless it names the table `missing`."""

    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "missing" in job["configuration"]["query"]["query"]:
            return self.answer({"error": {"code": 404, "message": "Not found: Table shop.missing"}}, 404)
        job["configuration"]["query"]["destinationTable"] = {"projectId": "shop", "datasetId": "d", "tableId": "t"}
        return self.answer(job | {"status": {"state": "DONE"}})

    def do_GET(self):
        types = {"user_id": "INTEGER", "item_id": "STRING", "timestamp": "TIMESTAMP"}
        page = int("pageToken=" in self.path)
        reply = {"jobComplete": True, "totalRows": "2", "jobReference": {"projectId": "shop", "jobId": "j"}}
        reply["schema"] = {"fields": [{"name": name, "type": kind} for name, kind in types.items()]}
        if "maxResults=0" not in self.path:
            reply["rows"] = [{"f": [{"v": "7"}, {"v": f"00{page}"}, {"v": str((NOON + page) * 10**6)}]}]
            reply |= {} if page else {"pageToken": "next"}
        self.answer(reply)

    def answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def test_events_come_from_bigquery(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), BigQuery) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("google.auth.default", lambda *_, **__: (AnonymousCredentials(), "shop"))
        monkeypatch.setattr("google.cloud.bigquery_storage.BigQueryReadClient", lambda: None)  # then rows come by REST
        dataset, _ = built(config_from_text("events: {bigquery: shop, query: SELECT 1}", tmp_path), tmp_path)
        with pytest.raises(InputError, match="the query over shop failed.*Not found"):
            check_tables(config_from_text("events: {bigquery: shop, query: SELECT * FROM missing}", tmp_path))
        server.shutdown()
    assert [(event.item, event.time) for event in histories(dataset)["7"]] == [("000", NOON), ("001", NOON + 1)]
