"""Writes the serving graph as a SavedModel that a stock TF Serving loads."""

import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2
from upath import UPath

from afra.models.learner import Task
from afra.models.scorer import Scorer
from afra.models.training.state_files import STATE, write_state
from afra.models.training.trainer import restore
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.root import Config
from afra.schemas.model_card import EMBEDDINGS, ModelCard, read_card, write_card
from afra.serving.client.encoding import encode_request
from afra.serving.graph.serving_graph import ServingGraph
from afra.storage.memory import release_memory

WARM_UP = "assets.extra/tf_serving_warmup_requests"


class _Export(tf.Module):
    """Holds the graph's variables and tables without its layers, whose Python side a server has no use for."""

    def __init__(self, graph: ServingGraph, function: tf.types.experimental.ConcreteFunction) -> None:
        super().__init__()
        self.tensors = list(function.variables)
        self.tables = list(graph._flatten(predicate=lambda value: isinstance(value, tf.lookup.StaticHashTable)))


def export_model(config: Config, name: str, catalogue: Catalogue, model: UPath, destination: UPath) -> ModelCard:
    """Makes a SavedModel of a trained or exported `model`, over this catalogue and with the config's rules.

    The evaluated model gets `catalogue.trained()`. A refresh is an export with today's catalogue.
    """
    release_memory()
    learner = restore(config, catalogue, model)
    task = replace(learner.task, options=config.models[name])
    card = msgspec.structs.replace(read_card(model), filters=catalogue.target.columns("categorical"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = UPath(scratch if destination.protocol else destination)
        _save_graph(learner.scorer(), task, Path(folder.path))
        write_state(folder / STATE, learner.whole_state())
        if (vectors := learner.embeddings()) is not None:
            cells = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            table = pa.table({"id": catalogue.target.ids, "embedding": cells})
            pq.write_table(table, (folder / EMBEDDINGS).path, compression="none", use_dictionary=False)
        write_card(folder, card)
        if destination.protocol:
            destination.fs.put(f"{scratch}/", destination.path, recursive=True)
    return card


def _save_graph(scorer: Scorer, task: Task, folder: Path) -> None:
    graph = ServingGraph(scorer, task)
    signature = tf.function(graph.serve, autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.string, "inputs")
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(_Export(graph, signature), str(folder), {"serving_default": signature}, options)
    _name_classify_method(folder)
    _write_warm_up(task, folder)


def _name_classify_method(folder: Path) -> None:
    """TF Serving can be told to check a signature's method name: Classify needs this one, and Predict takes it too."""
    updater = tf.compat.v1.saved_model.signature_def_utils.MethodNameUpdater(str(folder))
    updater.replace_method_name("serving_default", tf.saved_model.CLASSIFY_METHOD_NAME)
    updater.save()


def _write_warm_up(task: Task, folder: Path) -> None:
    """Requests that TF Serving runs before it takes traffic, so that no customer waits for the graph's optimiser."""
    target = task.catalogue.target
    ids = target.ids[:3].to_pylist()
    history = {"item_id": ids, "entity": [target.name] * len(ids)}
    (folder / WARM_UP).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        for request in ({}, history, {**history, "candidates": ids}, {"similar_to": ids[0], "half_life_days": 7}):
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = "serving_default"
            log.predict_log.request.inputs["inputs"].CopyFrom(tf.make_tensor_proto([encode_request(request)]))
            writer.write(log.SerializeToString())
