"""The questions that the re-ranker learns to answer, from held-out events.

Every basket is asked as the next one. One with several items is also asked as a cart to complete, and as "bought
together" for a stranger. In a log without baskets, each event is one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from afra.models.objectives.labels import Labels
from afra.models.scorer import Queries
from afra.models.training.queries import queries_for
from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import Sequences

MISSING_TIMES = 0.05  # how often a history's times and actions are withheld, since a request may lack them


class Question(NamedTuple):
    event: int  # any of the basket's
    target_action: int
    cart: np.ndarray  # item numbers
    answers: np.ndarray
    with_history: bool
    with_times: bool


def draw_questions(
    chunk: Sequences, held_out: np.ndarray, labels: Labels, most: int, rng: np.random.Generator
) -> list[Question]:
    """At most so many, in random order."""
    events = np.flatnonzero(held_out & labels.choose(chunk, rng) & (chunk.item > 0))
    actions = labels.target_actions(chunk, events, rng)
    order = np.lexsort((actions, chunk.basket_start[events]))
    events, actions = events[order], actions[order]
    opens = (np.diff(chunk.basket_start[events], prepend=-1) != 0) | (np.diff(actions, prepend=-1) != 0)
    bounds = np.append(np.flatnonzero(opens), len(events))
    questions: list[Question] = []
    for basket in rng.permutation(len(bounds) - 1):
        first, end = bounds[basket : basket + 2]
        items, event, action = np.unique(chunk.item[events[first:end]]), events[first], actions[first]
        with_times = rng.random() >= MISSING_TIMES
        questions.append(Question(event, action, items[:0], items, True, with_times))
        if len(items) > 1:
            items, given = rng.permutation(items), rng.integers(1, len(items))
            questions.append(Question(event, action, items[:given], items[given:], True, with_times))
            questions.append(Question(event, action, items[-1:], items[:-1], False, False))
        if len(questions) >= most:
            break
    return questions


def in_batches(chunk: Sequences, questions: list[Question], size: int) -> Iterator[list[Question]]:
    """Batches of like history length, so that they hold little padding."""
    lengths = [chunk.position[question.event] * question.with_history for question in questions]
    ordered = [questions[index] for index in np.argsort(lengths, kind="stable")]
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


def as_queries(chunk: Sequences, questions: list[Question], window: int, catalogue: Catalogue) -> Queries:
    carts = np.zeros((len(questions), max(len(question.cart) for question in questions)), np.int32)
    for cart, question in zip(carts, questions, strict=True):
        cart[len(cart) - len(question.cart) :] = np.sort(question.cart)
    events, actions, _, _, with_history, with_times = (list(column) for column in zip(*questions, strict=True))
    queries = queries_for(chunk, np.array(events), window, catalogue, carts, np.array(with_history))
    asked = np.eye(len(catalogue.actions.values) + 1, dtype=np.float32)[actions]
    asked[:, 0] = 0
    given = np.array(with_times, np.int32)[:, None]
    return queries._replace(
        action=queries.action * given,
        time=queries.time * given,
        timed=queries.timed & tf.constant(with_times),
        target_action=tf.constant(asked),
    )
