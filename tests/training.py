"""Training and export in one call, as the pipeline chains them."""

from afra.models.training import trainer
from afra.schemas.model_card import CARD
from afra.serving.graph.export import export_model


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
