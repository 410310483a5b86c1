"""Folders that the registry takes for models, for tests that load none."""

from afra.schemas.model_card import ModelCard, Training, write_card
from afra.storage.registry import Origin, keep_evaluated, push, write_origin


def model(output, training):
    folder = output.work / training
    card = {"entities": ["item"], "context": [], "filters": [], "settings": {}, "training": Training()}
    write_card(folder, ModelCard(name="m", kind="ltr", learned_until=5, **card))
    write_origin(folder, Origin(training=training, recipe=f"recipe of {training[0]}", export=training))
    (folder / "saved_model.pb").write_text(training)
    return folder


def release(output, training, run=""):
    """The evaluated version and the served one. Trainings with one first letter have the same events and options."""
    folder = model(output, training)
    return keep_evaluated(output, "m", folder, "NDCG@10", 0.25), push(output, "m", folder, run)
