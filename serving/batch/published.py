"""The lists in the output folder, and a note of how they were asked for, so that a refresh can ask again."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import json
from upath import UPath

from afra.schemas.config.operations import Batch
from afra.schemas.dataset import Dataset
from afra.schemas.files import read_stored
from afra.storage.output import Output, publish

if TYPE_CHECKING:
    import apache_beam as beam


def publish_lists(
    output: Output,
    batch: Batch,
    model: UPath,
    dataset: Dataset,
    make_pipeline: "Callable[[], beam.Pipeline] | None" = None,
) -> None:
    """`batch.model` is the name that `model` is served under."""
    from afra.data.sequences.generate import local_pipeline  # Beam is slow to load, and most refreshes have no lists
    from afra.serving.batch.lists import write_lists

    destination = output.lists(batch.format)
    with output.scratch() as scratch:  # so that a killed run leaves its parts where the next one clears them
        write_lists(model, dataset, scratch / destination.name, batch.k, make_pipeline=make_pipeline or local_pipeline)
        publish(scratch / destination.name, destination)
    output.write(output.lists("json"), json.encode(batch))


def published_batch(output: Output, default: Batch | None = None) -> Batch | None:
    """How the folder's lists were asked for, if it has any. Format 1 left no note, so `default` stands in."""
    note = output.lists("json")
    batch = read_stored(note, Batch, "delete it") if note.exists() else default
    return batch if batch and output.lists(batch.format).exists() else None
