"""Training and export in one call, as the pipeline chains them."""

import tensorflow as tf

from afra.models.training import trainer
from afra.schemas.model_card import CARD
from afra.serving.client.encoding import encode_request
from afra.serving.graph.export import export_model
from afra.serving.graph.serving_graph import ServingGraph


def train(config, name, dataset, destination, **keywords):
    card = trainer.train(config, name, dataset, destination, **keywords)
    if (destination / CARD).exists():  # only the chief writes it
        export_model(config, name, dataset.catalogue.trained(), destination, destination)
    return card


def catch_up(config, name, dataset, evaluated, destination):
    trainer.catch_up(config, name, dataset, evaluated, destination)
    return refresh(config, name, dataset, destination, destination)


def refresh(config, name, dataset, served, destination):
    return export_model(config, name, dataset.catalogue, served, destination)


class Unexported:
    """A trained model's serving graph, run eagerly. It spares a test of what was learned the seconds of an export."""

    def __init__(self, config, catalogue, model):
        learner = trainer.restore(config, catalogue, model)
        self._graph = ServingGraph(learner.scorer(), learner.task)

    def recommend(self, requests):
        reply = self._graph.serve(tf.constant([encode_request(request) for request in requests]))
        rows = zip(reply["classes"].numpy(), reply["scores"].numpy().tolist(), strict=True)
        return [[(item.decode(), score) for item, score in zip(*row, strict=True) if item] for row in rows]
