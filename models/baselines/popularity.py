"""The same list for everybody: the items that were targets most often in the last days."""

import numpy as np
import tensorflow as tf

from afra.models.baselines.relatedness import Relatedness
from afra.models.features.keys import State, remap_rows
from afra.models.features.training_data import TrainingData
from afra.models.learner import Learner, Runtime, Task
from afra.models.scorer import LARGE_CATALOGUE, CandidateSet, Queries, Scorer, frozen
from afra.schemas.kinds import PopularityOptions
from afra.schemas.model_card import Training
from afra.schemas.sequences import DAY

DEFAULT_DAYS = PopularityOptions(kind="popularity").days
SHORTLISTED = 8_192


class PopularityScorer(Scorer):
    def __init__(self, shares: np.ndarray, vectors: np.ndarray) -> None:
        super().__init__()
        self.log_shares, self.vectors = frozen(np.log(shares)), frozen(vectors, tf.float16)
        large = len(shares) > LARGE_CATALOGUE
        self.leaders = frozen(np.argsort(-shares, kind="stable")[:SHORTLISTED], tf.int32) if large else None

    def lifted(self, encoded: Queries) -> tf.Tensor:
        """The item numbers that may score above their popularity, with any zeros."""
        return tf.zeros([0], tf.int32)

    def shortlist(self, encoded: Queries) -> tf.Tensor | None:
        if self.leaders is None:
            return None
        return tf.unique(tf.concat([self.leaders, tf.nn.relu(tf.reshape(self.lifted(encoded), [-1]) - 1)], 0)).y

    def score(self, encoded: Queries, columns: CandidateSet) -> tf.Tensor:
        return tf.tile(columns.take(self.log_shares)[None], [tf.size(encoded.events), 1])


class PopularityLearner(Learner):
    """Also the base of the neighbour kinds, which fall back on popularity where they have nothing to say."""

    def __init__(self, task: Task, previous: State | None, runtime: Runtime) -> None:
        super().__init__(task, previous, runtime)
        self.related = Relatedness(task, previous)
        self._recent = np.zeros(task.catalogue.size, np.int64)
        if previous:
            self._recent = remap_rows(previous["recent"], previous["usage/keys"], task.stats.keys)

    def fit(self, log: TrainingData) -> Training:
        since = (self.task.stats.last_time // DAY + 1 - getattr(self.task.options, "days", DEFAULT_DAYS)) * DAY
        recent = (chunk.item[chunk.target & (chunk.time >= since)] for chunk in log.chunks())
        self._recent = np.sum([np.bincount(items, minlength=len(self._recent)) for items in recent], axis=0)
        self.related.fit(log)
        return Training(stopped_because="every event was counted")

    def state(self) -> State:
        return {"recent": self._recent, **self.related.state()}

    def shares(self) -> np.ndarray:
        """Each recommendable item's share of recent targets. The whole log's counts break ties."""
        overall = self.task.of_targets(self.task.stats.targets) + 1
        counts = self.task.of_targets(self._recent) + overall / (overall.max() + 1)
        return counts / counts.sum()

    def scorer(self) -> Scorer:
        return PopularityScorer(self.shares(), self.related.vectors())
