"""What a refresh and a rollback both do with a new export before it is served, using the last run's log."""

import logging

from upath import UPath

from afra.schemas.config.operations import Batch
from afra.serving.batch.published import publish_lists, published_batch
from afra.storage.logs import newest_log
from afra.storage.output import Output

log = logging.getLogger(__name__)


def check_answers(output: Output, model: UPath) -> None:
    from afra.evaluation.export_checks import check_export  # loads TensorFlow

    if dataset := newest_log(output):
        check_export(dataset, model)


def update_lists(output: Output, models: dict[str, UPath], default: Batch | None = None) -> None:
    """Writes the folder's lists again, if one of these new `models` is the one that they came from."""
    batch = published_batch(output, default)
    if not (batch and batch.model and batch.model in models):
        return
    if dataset := newest_log(output):
        publish_lists(output, batch, models[batch.model], dataset)
    else:
        log.warning("%s stays as it is until the next run: %s is gone", output.lists(batch.format), output.logs)
