"""The log that the served models were trained on, kept for the live service and for a refresh."""

import time

from upath import UPath

from afra.schemas.dataset import Dataset
from afra.schemas.model_card import versions
from afra.storage.output import Output, copy, publish, remove

_MARK = "afra-log.txt"  # written last; holds the digest of the tables that the log was read from
_KEPT = 2  # a service may still be reading the one before the newest


def newest_log(output: Output) -> Dataset | None:
    """Its folder's name is a number, which rises with each run on new tables."""
    logs = _whole_logs(output)
    return Dataset(logs[-1]) if logs else None


def keep_log(output: Output, dataset: Dataset, digest: str) -> None:
    """Makes `dataset` the newest log, unless one with this `digest` is that already."""
    logs = _whole_logs(output)
    if logs and (logs[-1] / _MARK).read_text() == digest:
        return
    number = max([int(time.time()), *(int(log.name) + 1 for log in versions(output.logs))])
    with output.scratch() as scratch:
        copy(dataset.folder, scratch / "log")
        (scratch / "log" / _MARK).write_text(digest)
        publish(scratch / "log", output.logs / str(number), last=_MARK)
    for log in logs[: 1 - _KEPT]:
        remove(log)


def _whole_logs(output: Output) -> list[UPath]:
    return [log for log in versions(output.logs) if (log / _MARK).exists()]
