import shutil

import pytest

from afra.schemas.model_card import GRAPH_FILE
from afra.serving.client.recommender import Recommender
from afra.serving.service import model_store
from tests.service import news, shop
from tests.service.running import RedisServer, running

_loaded = {}


@pytest.fixture(autouse=True)
def load_each_model_once(monkeypatch):
    """These tests start many services, and loading is most of a start."""

    def load(folder):
        graph = (folder / GRAPH_FILE).read_bytes()
        if graph not in _loaded:
            _loaded[graph] = Recommender(folder)
        return _loaded[graph]

    monkeypatch.setattr(model_store, "Recommender", load)


@pytest.fixture
def redis_server(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    """What --store is given."""
    return request.getfixturevalue("redis_server").url if request.param == "redis" else None


@pytest.fixture(scope="session")
def first_output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    shop.export(folder / "serving" / "afra" / "7")
    shop.write_log(folder, shop.LOG)
    return folder


@pytest.fixture
def output(first_output, tmp_path):
    return shutil.copytree(first_output, tmp_path / "out")


@pytest.fixture
def server(output, store):
    with running(output, store) as server:
        yield server


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return news.build(tmp_path_factory.mktemp("news"))


@pytest.fixture
def site_output(site, tmp_path):
    return shutil.copytree(site.output, tmp_path / "site")
