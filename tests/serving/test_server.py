"""`afra serve` against the requests and replies of https://www.tensorflow.org/tfx/serving/api_rest."""

import base64
import http.client
import json
import re
import runpy
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import pytest
import tensorflow as tf
import yaml
from google.protobuf import json_format
from tensorflow_serving.apis import classification_pb2, get_model_metadata_pb2, get_model_status_pb2
from tensorflow_serving.apis import prediction_service_pb2_grpc as prediction
from upath import UPath

from afra.schemas.errors import InputError
from afra.schemas.request import MAX_BATCH
from afra.serving.client.recommender import Recommender
from afra.serving.service import routes
from afra.serving.service.model_store import ModelStore
from afra.serving.service.routes import BODY_SECONDS, MAX_BODY
from afra.serving.service.server import serve
from tests.service.running import command, running
from tests.serving.echo_model import export_echo

ROOT = Path(__file__).parents[2]
MODEL = "/v1/models/shop"


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    export_echo(folder / "serving" / "shop" / "7", "old")
    export_echo(folder / "evaluated" / "shop" / "8", "new")
    return folder


@pytest.fixture(scope="module")
def address(output):
    with running(output) as server:
        yield server.address


def call(address, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)) as connection:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        reply = connection.getresponse()
        assert reply.headers["Content-Type"] == "application/json"
        return reply.status, json.load(reply)


def example(**numbers):
    features = {name: tf.train.Feature(int64_list={"value": [value]}) for name, value in numbers.items()}
    return {"b64": base64.b64encode(tf.train.Example(features={"feature": features}).SerializeToString()).decode()}


@pytest.mark.parametrize("path", [MODEL, f"{MODEL}/versions/7"])
def test_status_and_metadata_parse_as_tf_servings_messages(address, path):
    status = json_format.ParseDict(call(address, path)[1], get_model_status_pb2.GetModelStatusResponse())
    ((version, state),) = [(one.version, one.state) for one in status.model_version_status]
    assert (version, state) == (7, get_model_status_pb2.ModelVersionStatus.AVAILABLE)
    reply = call(address, f"{path}/metadata")[1]
    assert reply["model_spec"] == {"name": "shop", "signature_name": "", "version": "7"}
    signatures = json_format.ParseDict(reply["metadata"]["signature_def"], get_model_metadata_pb2.SignatureDefMap())
    signature = signatures.signature_def["serving_default"]
    assert (set(signature.inputs), set(signature.outputs)) == ({"inputs"}, {"classes", "scores"})


def test_classify_shares_the_context_and_pads_to_the_largest_k(address):
    examples = [{"item_id": ["ü", {"b64": "MDA3"}], "k": 3}, {"country": "FR", "k": 2}]
    body = {"signature_name": "serving_default", "context": {"country": "DE"}, "examples": examples}
    first, second = [["old", 0.5], ["country=DE", 0.25], ["item_id=ü,007", 0.125]], [["old", 0.5], ["country=FR", 0.25]]
    assert call(address, f"{MODEL}/versions/7:classify", body) == (200, {"results": [first, [*second, ["", 0]]]})


def test_predict_answers_in_the_form_that_it_was_asked_in(address):
    asked = [example(k=2, now=5), example(k=1)]
    rows = [{"classes": ["old", "now=5"], "scores": [0.5, 0.25]}, {"classes": ["old", ""], "scores": [0.5, 0]}]
    for instances in (asked, [{"inputs": one} for one in asked]):
        assert call(address, f"{MODEL}:predict", {"instances": instances}) == (200, {"predictions": rows})
    columns = {name: [row[name] for row in rows] for name in ("classes", "scores")}
    for inputs in (asked, {"inputs": asked}):
        assert call(address, f"{MODEL}:predict", {"inputs": inputs}) == (200, {"outputs": columns})


REFUSALS = [
    ("/v1/models/other", None, 404, "version 7 of shop"),
    ("/v1/models/other:classify", {"examples": [{}]}, 404, "Servable not found for request: Latest(other)"),
    (f"{MODEL}/versions/8:predict", {"instances": [""]}, 404, "Specific(shop, 8)"),
    ("/nothing", None, 404, "Malformed request"),
    (f"{MODEL}:classify", None, 400, "Malformed request: GET"),
    (f"{MODEL}:regress", {"examples": [{}]}, 400, "Malformed request: POST"),
    (f"{MODEL}:classify", b"", 400, "JSON Parse error"),
    (f"{MODEL}:classify", b'{"examples": [{"shown": "\xff"}]}', 400, "JSON Parse error"),
    (f"{MODEL}:classify", b'{"examples": [{"shown": ' + b"[" * 100_000, 400, "JSON Parse error"),
    (f"{MODEL}:classify", {}, 400, "`examples`"),
    (f"{MODEL}:classify", {"examples": []}, 400, "1 to 1,024"),
    (f"{MODEL}:classify", {"examples": [{}] * (MAX_BATCH + 1)}, 400, "1 to 1,024"),
    (f"{MODEL}:classify", {"examples": [{}], "contxt": {}}, 400, "`contxt`"),
    (f"{MODEL}:classify", {"examples": [{}], "signature_name": "x"}, 400, "not found in signature def"),
    (f"{MODEL}:classify", {"examples": [{"contry": "DE"}]}, 400, "did you mean `country`?"),
    (f"{MODEL}:classify", {"examples": [{"k": 5.0}]}, 400, "`k` takes"),
    (f"{MODEL}:classify", {"examples": [{"k": None}]}, 400, "`k` is null"),
    (f"{MODEL}:classify", {"examples": [{}, {"k": 0}]}, 400, "`k` must be"),
    (f"{MODEL}:predict", {}, 400, "exactly one"),
    (f"{MODEL}:predict", {"instances": [""], "inputs": [""]}, 400, "exactly one"),
    (f"{MODEL}:predict", {"instances": [{"k": 5}]}, 400, "Classify call takes fields as plain JSON"),
    (f"{MODEL}:predict", {"instances": [{"b64": "!"}]}, 400, "Unable to base64 decode"),
    (f"{MODEL}:predict", {"instances": [{"b64": "//8="}]}, 400, "not a serialized tf.Example"),
    (f"{MODEL}:predict", {"inputs": [example(kk=1)]}, 400, "unknown field `kk`"),
    (f"{MODEL}:predict", {"inputs": [example(item_id=1)]}, 400, "item_id"),
]


@pytest.mark.parametrize(("path", "body", "code", "words"), REFUSALS, ids=[case[-1] for case in REFUSALS])
def test_errors_have_tf_servings_shape_and_codes(address, path, body, code, words):
    status, reply = call(address, path, body)
    assert (status, list(reply)) == (code, ["error"])
    assert words in reply["error"]


def test_a_body_past_the_limit_is_refused_whether_or_not_it_says_its_length(address):
    path, fits = f"{MODEL}:classify", b'{"examples": [{}]}'.ljust(MAX_BODY)
    assert call(address, path, fits)[0] == 200
    assert call(address, path, b"", {"Content-Length": str(MAX_BODY + 1)})[0] == 413
    assert call(address, path, iter([fits, b" "]))[0] == 413


@pytest.mark.parametrize(
    ("folder", "name"), [("serving", "shop"), ("serving/shop", "shop"), ("serving/shop/7", "echo")]
)
def test_serves_any_level_of_the_output(output, folder, name):
    assert {name: one.version for name, one in ModelStore(UPath(output / folder)).models.items()} == {name: 7}


def test_an_empty_folder_and_a_taken_port_are_refused(output, address, tmp_path):
    with pytest.raises(InputError, match="holds no model"):
        ModelStore(UPath(tmp_path))
    with pytest.raises(InputError, match="cannot listen"):
        serve(output, "127.0.0.1", int(address.rpartition(":")[2]), print)


def test_a_half_written_version_waits_until_it_is_whole(output, tmp_path):
    shutil.copytree(output / "serving" / "shop", tmp_path / "shop")
    store = ModelStore(UPath(tmp_path))
    weights = shutil.copytree(output / "evaluated/shop/8", tmp_path / "shop/8") / "variables/variables.index"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:20])
    (tmp_path / "shop" / "9").mkdir()
    store.refresh()
    assert store.models["shop"].version == 7
    weights.write_bytes(whole)
    store.refresh()
    assert store.models["shop"].version == 8
    shutil.rmtree(tmp_path / "shop")
    store.refresh()
    assert store.models["shop"].model.recommend([{}]) == [[("new", 0.5)]]


def test_sixteen_clients_lose_no_request_through_a_push_and_a_roll_back(output, tmp_path):
    shutil.copytree(output / "serving", tmp_path / "serving")
    seen, stop = [["old"] for _ in range(16)], threading.Event()

    def client(number):
        while not stop.wait(0.05):
            status, reply = call(address, f"{MODEL}:classify", {"examples": [{"now": number, "k": 2}]})
            assert status == 200
            (label, _), (echo, _) = reply["results"][0]
            assert echo == f"now={number}"
            if label != seen[number][-1]:
                seen[number].append(label)

    def wait_for(label):
        deadline = time.monotonic() + 120
        while any(labels[-1] != label for labels in seen) and time.monotonic() < deadline:
            time.sleep(0.05)

    with running(tmp_path, poll_seconds=0.05) as server, ThreadPoolExecutor(16) as pool:
        address = server.address
        clients = pool.map(client, range(16))
        shutil.copytree(output / "evaluated/shop/8", tmp_path / "serving/shop/8")
        wait_for("new")
        shutil.rmtree(tmp_path / "serving/shop/8")
        wait_for("old")
        stop.set()
        list(clients)
    assert seen == [["old", "new", "old"]] * 16


def test_the_command_serves_the_rest_example_on_loopback_and_stops_on_a_signal_despite_stalled_clients(output):
    recommend = runpy.run_path(ROOT / "examples/clients/rest_client.py")["recommend"]
    head = f"POST {MODEL}:classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n".encode()
    large = json.dumps({"examples": [{"k": 1000}] * 1000}).encode()
    stalls = [b"", b"POST /v1/mo", head % 100 + b"{", head % (MAX_BODY + 1), head % len(large) + large]
    with command(output) as (process, server), ExitStack() as sockets:
        assert server.address.startswith("http://127.0.0.1:")
        for sent in stalls:  # the last never reads its reply
            client = sockets.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect(("127.0.0.1", server.port))
            client.sendall(sent)
        client.recv(1)
        assert recommend(server.address + MODEL, [{"country": "DE"}]) == [[("old", 0.5), ("country=DE", 0.25)]]
        with pytest.raises(RuntimeError, match="400.*`k` must be"):
            recommend(server.address + MODEL, [{"k": 0}])
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=BODY_SECONDS - 1) == 0


def test_a_stalled_body_times_out_and_bodies_under_way_are_limited_together(address, monkeypatch):
    monkeypatch.setattr(routes, "BODY_SECONDS", 0.05)
    assert call(address, f"{MODEL}:classify", b"{", {"Content-Length": "100"})[0] == 408
    monkeypatch.undo()
    monkeypatch.setattr(routes, "MAX_BODIES", 100)
    assert call(address, f"{MODEL}:classify", b'{"examples": [{}]}'.ljust(101))[0] == 503
    assert call(address, f"{MODEL}:classify", b'{"examples": [{}]}'.ljust(100))[0] == 200


def test_the_grpc_example_against_a_mock_of_tf_serving(output):
    class Mock(prediction.PredictionServiceServicer):
        def Classify(self, request, context):
            model = Recommender(output / "serving" / request.model_spec.name)
            outputs = model.run([one.SerializeToString() for one in request.input.example_list.examples])
            reply = classification_pb2.ClassificationResponse()
            for row in zip(*outputs, strict=True):
                classes = [{"label": label, "score": score} for label, score in zip(*row, strict=True)]
                reply.result.classifications.add(classes=classes)
            return reply

    recommend = runpy.run_path(ROOT / "examples/clients/grpc_client.py")["recommend"]
    server = grpc.server(ThreadPoolExecutor(1))
    prediction.add_PredictionServiceServicer_to_server(Mock(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            lists = recommend(channel, "shop", [{"item_id": ["a", "ü"], "now": 3}, {}])
    finally:
        server.stop(0)
    assert lists == [[("old", 0.5), ("item_id=a,ü", 0.25), ("now=3", 0.125)], [("old", 0.5)]]


def test_the_compose_file_publishes_only_the_service_on_loopback_and_loses_no_event():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert {name: one.get("ports") for name, one in services.items()} == {
        "afra": ["127.0.0.1:8501:8501"],
        "serving": ["127.0.0.1:8500:8500"],
        "redis": None,
    }
    assert tuple(map(int, services["serving"]["image"].split(":")[1].split("."))) >= (2, 18)
    assert "batching" not in str(services["serving"])
    assert {"--appendonly yes", "--maxmemory-policy noeviction"} <= set(
        re.findall(r"--\S+ \S+", services["redis"]["command"])
    )
    flags = {word for word in services["afra"]["command"] if word.startswith("--")}
    assert flags == {"--host", "--store", "--backend"}
    assert services["afra"]["environment"]["AFRA_TOKEN"].startswith("${AFRA_TOKEN:?")
