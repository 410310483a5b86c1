"""A model that another server runs: TF Serving, or anything else that answers its REST Predict call."""

import base64
import copy
from collections.abc import Sequence
from urllib.parse import quote

import msgspec
import numpy as np
import urllib3
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from upath import UPath

from afra.schemas.errors import InputError
from afra.schemas.model_card import GRAPH_FILE, read_card
from afra.serving.client.recommender import SIGNATURE, Recommender

TIMEOUT_SECONDS = 10


class BackendError(Exception):
    """The backend gave no list, through no fault of the request."""


class _Outputs(msgspec.Struct):
    classes: list[list[str]]
    scores: list[list[float]]


class _Reply(msgspec.Struct):
    outputs: _Outputs


class Backend:
    def __init__(self, url: str) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host or parts.auth or parts.query:
            raise InputError("--backend: expected the address of TF Serving's REST port, such as http://localhost:8501")
        self._prefix = (parts.path or "").partition("/v1/models")[0].rstrip("/")
        # One retry is for a kept connection that the other side has just closed. A prediction changes nothing.
        retries = urllib3.Retry(total=1, allowed_methods=None, redirect=False)
        self._pool = urllib3.connection_from_url(url, maxsize=32, timeout=TIMEOUT_SECONDS, retries=retries)

    def predict(self, name: str, serialized: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Asks whichever version it serves, since it follows the same folder at its own pace."""
        body = msgspec.json.encode({"inputs": [{"b64": base64.b64encode(one).decode()} for one in serialized]})
        path = f"{self._prefix}/v1/models/{quote(name, safe='')}:predict"
        try:
            reply = self._pool.urlopen("POST", path, body, {"Content-Type": "application/json"}, redirect=False)
            if reply.status == 400:
                raise InputError(str(msgspec.json.decode(reply.data, type=dict).get("error"))[:500])
            if reply.status != 200:
                raise BackendError(f"the backend answered {reply.status}: {reply.data[:300].decode(errors='replace')}")
            outputs = msgspec.json.decode(reply.data, type=_Reply).outputs
        except (urllib3.exceptions.HTTPError, msgspec.DecodeError) as error:
            raise BackendError(f"the backend gave no list: {getattr(error, 'reason', error)}") from None
        classes = [[item.encode() for item in row] for row in outputs.classes]
        return np.array(classes, object), np.array(outputs.scores, np.float32)


class RemoteRecommender(Recommender):
    """Reads the card and the signature from the folder, and no weights."""

    def __init__(self, folder: UPath, name: str, backend: Backend) -> None:
        self.folder, self.card, self._name, self._backend = folder, read_card(folder), name, backend
        graph = SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs[0]
        self.signature = copy.deepcopy(graph.signature_def[SIGNATURE])  # or it would keep the whole graph alive

    def run(self, serialized: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        return self._backend.predict(self._name, serialized)
