"""Which events a model is trained to predict, and for which `target_action` each stands."""

import numpy as np
import tensorflow as tf

from afra.models.learner import Task
from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import Sequences

DEFAULT_ACTION = 0  # the code of a request without `target_action`, which asks for any of `recommend.actions`
NAMED_SHARE = 0.3  # of the default targets, which are predicted under their own action's name
OTHER_SHARE = 0.3  # other actions add at most so many labels for each default target


class Labels:
    """Without `by_action`, the labels are the config's targets.

    With it, any other positive action on a recommendable item is a label too, and the model is told which action it
    is predicting. One model then ranks for a click or for a purchase.
    """

    def __init__(self, catalogue: Catalogue, by_action: bool = False, available_only: bool = False) -> None:
        self._by_action = by_action
        self._is_positive = np.array(
            [False, *(name not in catalogue.negative_actions for name in catalogue.actions.values)]
        )
        self.allowed = np.zeros(catalogue.size, bool)  # per item number
        self.allowed[1 : len(catalogue.target) + 1] = catalogue.target.available if available_only else True

    def choose(self, chunk: Sequences, rng: np.random.Generator) -> np.ndarray:
        """[events] whether each is a label in this pass."""
        labels = chunk.target
        if self._by_action:
            other = ~chunk.target & (chunk.entity == 0) & self._is_positive[chunk.action]
            kept_share = OTHER_SHARE * chunk.target.sum() / max(other.sum(), 1)
            labels = labels | (other & (rng.random(len(chunk)) < kept_share))
        return labels & self.allowed[chunk.item]

    def target_actions(self, chunk: Sequences, events: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """[events] the action code that each label is predicted under. Without `rng`, it is always the default."""
        if rng is None or not self._by_action:
            return np.full(len(events), DEFAULT_ACTION, np.int32)
        named = ~chunk.target[events] | (rng.random(len(events)) < NAMED_SHARE)
        return np.where(named, chunk.action[events], DEFAULT_ACTION).astype(np.int32)


def positive_actions(catalogue: Catalogue) -> list[str]:
    return [name for name in catalogue.actions.values if name not in catalogue.negative_actions]


def default_actions(task: Task) -> np.ndarray:
    """[actions + 1]: 1 at the code of each action that a request without `target_action` asks for."""
    wanted = task.recommend.actions or positive_actions(task.catalogue)
    return np.array([0, *(name in wanted for name in task.catalogue.actions.values)], np.float32)


def asked_actions(target_action: tf.Tensor, default: np.ndarray) -> tf.Tensor:
    """[batch, actions + 1] codes among zeros, from `Queries.target_action`. Naming the default is not asking at all."""
    differs = tf.reduce_any(tf.not_equal(target_action, default), 1, keepdims=True)
    return tf.where(differs & (target_action > 0), np.arange(len(default), dtype=np.int32), DEFAULT_ACTION)
