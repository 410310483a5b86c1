"""Reads the TFRecords that SequenceGen writes."""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from afra.schemas.sequences import Sequences


def read_blocks(files: Sequence[str]) -> Iterator[Sequences]:
    """The files' blocks of users, in order."""
    if files:
        options = tf.data.Options()
        options.autotune.enabled = False  # closing the reader would wait for the tuner, which sleeps up to a minute
        for record in tf.data.TFRecordDataset(list(files)).prefetch(2).with_options(options).as_numpy_iterator():
            yield Sequences.from_bytes(record)
