"""What a request rule implements. To add one, subclass `Rule` and name it in `afra.schemas.request.RULES`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from afra.models.learner import Task
from afra.models.scorer import Scorer
from afra.serving.graph.choices import Choices
from afra.serving.graph.conditions import Conditions
from afra.serving.graph.requests import Requests


@dataclass(frozen=True)
class Sources:
    """What a rule can build its tables from, when the model is exported."""

    task: Task
    scorer: Scorer
    conditions: Conditions
    release_times: np.ndarray | None  # of the recommendable items; None where nothing dates any


class Rule(tf.Module):
    """Adds to the log-scores of every kind of model, before the best are taken. So the rules' order does not matter."""

    applies = True  # False leaves it out of this model's graph
    by_default = False  # whether it also acts on requests that have none of its fields

    def __init__(self, sources: Sources, fields: tuple[str, ...]) -> None:
        super().__init__()
        self._fields = fields
        self.build(sources)

    def build(self, sources: Sources) -> None:
        """Makes the rule's tables, with `frozen`."""

    def asked(self, requests: Requests) -> tf.Tensor:
        """Whether any request of the batch needs the rule."""
        return tf.constant(True) if self.by_default else requests.fields.given(*self._fields)

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        """[batch, choices.width] log-scores. Those of a request that does not ask for the rule must stay the same."""
        raise NotImplementedError

    def lifted(self, requests: Requests) -> tf.Tensor:
        """The rows that the rule may bring into a list, which a large catalogue scores besides its shortlist.

        By default that is all of them. A rule that only lowers some scores returns `no_rows()`.
        """
        return tf.range(requests.items.count)

    def confines(self, requests: Requests) -> tf.Tensor | None:
        """[batch] whether only the `lifted` rows stay eligible, so that no others need be scored; None for never."""
        return None


def rules_for(requests: Requests, rules: Sequence[Rule]) -> list[Rule]:
    return [rule for rule in rules if rule.by_default or not requests.plain]


def no_rows() -> tf.Tensor:
    return tf.zeros([0], tf.int32)
