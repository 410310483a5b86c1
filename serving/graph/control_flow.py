"""Branches and checks inside the graph."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import tensorflow as tf

T = TypeVar("T")


def either(asked: tf.Tensor, branch: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`tf.cond` for large branches.

    TensorFlow inlines a plain `tf.cond`, and then visits every operation of the skipped branch to mark it as dead.
    Skipping a branch that stays a function of its own is one step, which takes as long as visiting about a hundred.
    """
    with _not_inlined():
        return tf.cond(asked, _as_usual(branch), _as_usual(otherwise))


def rarely(asked: tf.Tensor, branch: Callable[[], T], otherwise: T) -> T:
    """The same, where most calls go on with a value that is already there."""
    return either(asked, branch, lambda: otherwise)


def repeat(goes_on: Callable[[T], tf.Tensor], step: Callable[[T], T], start: T) -> T:
    """`tf.while_loop` over a state whose tensors may change their sizes. Its body stays a function of its own.

    With `rarely` inside two inlined loops, TensorFlow 2.15's dependency optimiser made a graph that gave no output.
    """
    start = tf.nest.map_structure(tf.convert_to_tensor, start)
    shapes = tf.nest.map_structure(lambda tensor: tf.TensorShape([None] * tensor.shape.rank), start)
    with _not_inlined():
        return tf.while_loop(goes_on, _as_usual(lambda state: [step(state)]), [start], [shapes])[0]


def for_each(function: Callable[[tf.Tensor], T], elements: tf.Tensor, specs: T) -> T:
    """`tf.map_fn`, one element at a time, and likewise not inlined. `specs` describe the function's results."""
    with _not_inlined():
        return tf.map_fn(_as_usual(function), elements, fn_output_signature=specs, parallel_iterations=1)


def _not_inlined() -> AbstractContextManager[None]:
    """Control flow that is traced for this executor is not inlined, whichever executor runs it."""
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def _as_usual(function: Callable[..., T]) -> Callable[..., T]:
    def traced(*arguments: object) -> T:
        with tf.experimental.function_executor_type(""):
            return function(*arguments)

    return traced


def require(faults: dict[str, tf.Tensor]) -> tf.Operation:
    """Fails the call with the message of the first entry that holds a True."""
    return require_none(list(faults), tf.stack([tf.reduce_any(fault) for fault in faults.values()]))


def require_none(messages: list[str], found: tf.Tensor) -> tf.Operation:
    """The same for a vector with one boolean per message."""
    message = tf.gather(messages, tf.argmax(tf.cast(found, tf.int32)))
    return tf.raw_ops.Assert(condition=~tf.reduce_any(found), data=[message])


def after(check: tf.Operation, value: T) -> T:
    """The value, once the check has passed: what reads it cannot fail first, with a message that explains nothing."""
    with tf.control_dependencies([check]):
        return tf.nest.pack_sequence_as(value, tf.identity_n(tf.nest.flatten(value)))
