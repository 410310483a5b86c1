"""`carousel`: a name in the config that stands for a set of request fields."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from afra.schemas.request import ADDED_TO_CAROUSEL, REQUEST_FIELDS
from afra.serving.client.encoding import encode_request
from afra.serving.graph.control_flow import rarely
from afra.serving.graph.fields import Listed, code_among, parse


def with_carousels(lists: dict[str, Listed], carousels: Mapping[str, Mapping[str, Any]]) -> dict[str, Listed]:
    """The requests' fields, with those of each one's carousel filled in."""
    named = lists["carousel"]
    used = {name: REQUEST_FIELDS[name] for fields in carousels.values() for name in fields}
    if not used:
        return lists

    def merged() -> dict[str, Listed]:
        codes = code_among(named.values, list(carousels))
        code_of_request = tf.maximum(tf.math.unsorted_segment_max(codes, named.requests, tf.size(named.lengths)), 0)
        serialized = tf.gather([b"", *map(encode_request, carousels.values())], code_of_request)
        preset = parse(serialized, used)
        return {name: _merge(preset[name], lists[name], name in ADDED_TO_CAROUSEL) for name in used}

    return lists | rarely(tf.size(named.values) > 0, merged, {name: lists[name] for name in used})


def _merge(preset: Listed, own: Listed, adds: bool) -> Listed:
    """Each request's values of its carousel, and then its own. Unless they add up, its own replace the others."""
    lengths = preset.lengths if adds else tf.where(own.lengths > 0, 0, preset.lengths)
    starts = tf.stack([preset.splits[:-1], tf.size(preset.values) + own.splits[:-1]], 1)  # in the two lists, joined
    ends = starts + tf.stack([lengths, own.lengths], 1)
    places = tf.ragged.range(tf.reshape(starts, [-1]), tf.reshape(ends, [-1]), row_splits_dtype=tf.int32)
    return Listed(tf.gather(tf.concat([preset.values, own.values], 0), places.values), places.row_splits[::2])
