import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest

from afra.datasets import eshop
from afra.schemas.config_file import load_config
from afra.schemas.errors import InputError

# Made-up rows in the published layout. The first describes A1 differently from the others.
TABLE = """\
year;month;day;order;country;session ID;page 1 (main category);page 2 (clothing model);colour;location;\
model photography;price;price 2;page
2008;5;2;1;9;4;2;A1;8;6;1;30;2;1
2008;5;2;2;9;4;4;P2;14;1;2;55;1;3
2008;6;13;1;16;5;1;A1;8;6;1;30;2;1
2008;6;13;2;16;5;1;A1;8;6;1;30;2;1
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "clicks.csv").write_text(TABLE)
    with zipfile.ZipFile(tmp_path / "clicks.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("description.txt", "")
        archive.writestr("e-shop clothing 2008.csv", TABLE)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("source", ["{site}/clicks.zip", "{folder}/clicks.zip", "{folder}/clicks.csv"])
def test_the_published_layout_becomes_events_and_named_items(tmp_path, site, source):
    config = load_config(eshop.prepare(tmp_path / "eshop", source.format(site=site, folder=tmp_path)))
    events, items = pd.read_parquet(config.events.path), pd.read_parquet(config.entities["article"].path)
    assert len(events) == 4
    assert events.iloc[2].tolist() == ["5", "A1", 1, "16", pd.Timestamp("2008-06-13", tz="UTC")]
    assert items.to_numpy().tolist() == [
        ["A1", "trousers", "navy blue", "bottom right", "front", "1", 30, "Navy blue trousers"],
        ["P2", "sale", "white", "top left", "profile", "3", 55, "White sale item"],
    ]
    assert "CC BY 4.0" in (tmp_path / "eshop" / "SOURCE.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("content", [b"", b"<html>", b"PK cut short", b"PK\x05\x06" + bytes(18)])
def test_another_file_is_refused_and_nothing_is_written(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="is not the e-shop data set"):
        eshop.prepare(tmp_path / "eshop", str(tmp_path / "other"))
    assert not (tmp_path / "eshop").exists()


def test_a_failed_or_oversized_download_says_why(tmp_path, site, monkeypatch):
    with pytest.raises(InputError, match="404"):
        eshop.prepare(tmp_path / "eshop", f"{site}/gone.zip")
    monkeypatch.setattr(eshop, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="more than 100 bytes"):
        eshop.prepare(tmp_path / "eshop", f"{site}/clicks.zip")
