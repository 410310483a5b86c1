"""Gives every batch the same shapes, for compilers that need them. Padding has weight 0 and changes no gradient."""

from typing import Any

import numpy as np

from afra.models.layers.item_encoder import Batch


def padded(batch: Batch, lengths: dict[str, Any]) -> Batch:
    """Each array extended with zeros to its length in `lengths`, which is nested like the batch."""
    return {
        name: padded(value, lengths[name])
        if isinstance(value, dict)
        else np.pad(value, [(0, lengths[name] - len(value))] + [(0, 0)] * (value.ndim - 1))
        for name, value in batch.items()
    }
