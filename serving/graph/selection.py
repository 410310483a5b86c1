"""Which of the catalogue's items are scored at all. A subset is a vector of distinct rows; an empty one means all."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from afra.models.learner import Task
from afra.models.scorer import Scorer, frozen
from afra.schemas.live import LIVE_ITEMS
from afra.serving.graph.conditions import Conditions
from afra.serving.graph.control_flow import either, rarely
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, no_rows, rules_for

FILTERED = 16_384  # of the items that pass a filter, this many of the most popular are scored


def confined_subset(rules: Sequence[Rule], requests: Requests) -> tf.Tensor:
    """The rows that the requests name, if a rule such as `candidates` confines every one of them."""
    confined, confining = _confinement(rules, requests)

    def named() -> tf.Tensor:
        rows = _distinct([rule.lifted(requests) for rule in confining], requests)
        return tf.sort(rows)  # so that ties break as they do in the whole catalogue

    # The live head weighs an item against the whole catalogue.
    return rarely(confined & ~_is_live(requests), named, no_rows())


class Shortlisting(tf.Module):
    """For one request to a large catalogue: the scorer's shortlist, and whatever the request's fields may bring in."""

    def __init__(self, task: Task, scorer: Scorer, rules: Sequence[Rule], conditions: Conditions) -> None:
        super().__init__()
        self.scorer, self.rules, self.conditions = scorer, rules, conditions
        popularity = np.where(task.catalogue.target.available, task.of_targets(task.stats.targets), -1)
        self.by_popularity = frozen(np.argsort(-popularity, kind="stable"), tf.int32)

    def __call__(self, requests: Requests, encoded: Any, passing: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The subset, and whether it is sure to hold every eligible item."""
        if requests.plain:
            return self._shortlist_and([], self._lifted(requests), requests, encoded), tf.constant(False)
        confined, confining = _confinement(self.rules, requests)
        has_filter = requests.fields.given("filter")
        filtered = rarely(has_filter & ~confined, lambda: self._passing_rows(passing), no_rows())
        complete = confined | (has_filter & (tf.size(filtered) <= FILTERED))
        named = rarely(confined, lambda: tf.concat([rule.lifted(requests) for rule in confining], 0), no_rows())
        own = [named, filtered[:FILTERED]]

        def with_shortlist() -> tf.Tensor:
            asked_for = [requests.rows(name).values for name in ("chance_of", LIVE_ITEMS) if name in requests.fields]
            lifted = rarely(~complete, lambda: self._lifted(requests), no_rows())
            return self._shortlist_and(own + asked_for, lifted, requests, encoded)

        subset = either(complete & ~_is_live(requests), lambda: tf.sort(_distinct(own, requests)), with_shortlist)
        return subset, complete

    def _shortlist_and(self, rows: list[tf.Tensor], lifted: tf.Tensor, requests: Requests, encoded: Any) -> tf.Tensor:
        def joined() -> tf.Tensor:
            if (shortlist := self.scorer.shortlist(encoded)) is None:
                return no_rows()
            others = tf.concat([*rows, lifted], 0)
            return tf.cond(tf.size(others) > 0, lambda: _distinct([shortlist, others], requests), lambda: shortlist)

        # Picking rows out of a table is several times slower than reading all of it.
        return tf.cond(tf.size(lifted) > requests.items.count // 4, no_rows, joined)

    def _passing_rows(self, passing: tf.Tensor) -> tf.Tensor:
        """The most popular first, and one more than FILTERED at most."""
        places = tf.where(tf.gather(passing[0], tf.convert_to_tensor(self.by_popularity)))[: FILTERED + 1, 0]
        return tf.gather(tf.convert_to_tensor(self.by_popularity), places)

    def _lifted(self, requests: Requests) -> tf.Tensor:
        def by(rule: Rule) -> tf.Tensor:
            return tf.cond(rule.asked(requests), lambda: rule.lifted(requests), no_rows)

        rows = [no_rows(), *map(by, rules_for(requests, self.rules))]
        if not requests.plain:
            promoted = partial(self.conditions.rows_matching_any, "promote", requests)
            rows.append(rarely(requests.fields.given("promote"), promoted, no_rows()))
        return tf.concat(rows, 0)


def _confinement(rules: Sequence[Rule], requests: Requests) -> tuple[tf.Tensor, list[Rule]]:
    """Whether every request is confined by some rule, and the rules that can confine."""
    confines = {rule: flags for rule in rules if (flags := rule.confines(requests)) is not None}
    return tf.reduce_all(tf.reduce_any(tf.stack(list(confines.values())), 0)), list(confines)


def _is_live(requests: Requests) -> tf.Tensor:
    return tf.constant(False) if requests.new_ids is None else requests.fields.given(LIVE_ITEMS)


def _distinct(parts: list[tf.Tensor], requests: Requests) -> tf.Tensor:
    """The catalogue's rows among these. Row 0 stands in for any other, and keeps the subset from being empty."""
    rows = tf.concat([*parts, [0]], 0)
    return tf.unique(tf.where((rows >= 0) & (rows < requests.items.count), rows, 0)).y
