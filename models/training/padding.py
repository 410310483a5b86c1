"""Fixed shapes, for compilers that need them. Padding has weight 0 and changes no gradient."""

from typing import TypeVar

import numpy as np
import tensorflow as tf

Arrays = TypeVar("Arrays")


def pad_to(arrays: Arrays, length: int) -> Arrays:
    """An array, or each array of a NamedTuple, extended with zeros to `length` rows."""

    def extended(array: np.ndarray) -> np.ndarray:
        result = np.zeros((length, *array.shape[1:]), array.dtype)
        result[: len(array)] = array
        return result

    return tf.nest.map_structure(extended, arrays)
