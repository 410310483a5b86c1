"""Fixed shapes, for compilers that need them. Padding has weight 0 and changes no gradient."""

from typing import Any, TypeVar

import numpy as np

Arrays = TypeVar("Arrays")


def pad_to(arrays: Arrays, length: int) -> Arrays:
    """An array, or each array of a NamedTuple, extended with zeros to `length` rows."""
    given: Any = arrays
    if isinstance(given, tuple):  # not through `tf.nest`, which takes longer than the padding
        return type(arrays)(*(pad_to(part, length) for part in given))
    result: Any = np.zeros((length, *given.shape[1:]), given.dtype)
    result[: len(given)] = given
    return result
