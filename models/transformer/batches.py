"""Turns rows of events into the arrays of one step: numbers only, and only the items that the step touches."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from afra.models.layers.item_encoder import Batch, Numbering
from afra.models.learner import Runtime, Task
from afra.models.objectives.negative_sampler import Negatives
from afra.models.scorer import MAX_AGE
from afra.models.training.packing import MAX_POSITIONS, Rows, by_history, packed, spans, windows
from afra.models.training.padding import padded
from afra.models.transformer.age_curve import SLOT
from afra.models.transformer.blocks import HIDDEN
from afra.models.transformer.events import WEEK
from afra.models.transformer.network import TransformerNetwork
from afra.models.transformer.prior import Prior
from afra.models.transformer.settings import Settings
from afra.schemas.sequences import DAY, Sequences

MASKED_SHARE = 0.3
MAX_SKIPPED = 512  # of a user's latest items
VALIDATION_ITEMS = 20_000
VALIDATION_ROWS = 512


class Batcher:
    def __init__(self, settings: Settings, task: Task, network: TransformerNetwork, prior: Prior, runtime: Runtime):
        self._settings, self._task, self._network, self._prior = settings, task, network, prior
        self._fixed, self._targets = runtime.compiled, settings.targets_per_step // runtime.shards
        self._sequences = (settings.sequences_per_step or 0) // runtime.shards
        self.allowed = np.ones(task.catalogue.size, bool)
        if settings.skip_unavailable:
            task.of_targets(self.allowed)[:] = task.catalogue.target.available
        self._negatives = Negatives(task, settings.negatives_from, self.allowed)
        self._born = np.append(0, task.stats.release_times(task.catalogue))
        self._outputs, self._inputs = Numbering(task.catalogue.size), Numbering(task.catalogue.size)
        self._max_rows = self._sequences or min(MAX_POSITIONS, 3 * self._targets) // settings.length + 1

    def training(self, chunk: Sequences, wanted: np.ndarray, rng: np.random.Generator) -> Iterator[Batch]:
        settings = self._settings
        if settings.shuffle:
            order = np.argsort(chunk.user + rng.random(len(chunk)))
            chunk = replace(chunk, item=chunk.item[order], action=chunk.action[order], context=chunk.context[order])
            wanted = wanted[order]
        for rows in self._rows(chunk, wanted, rng):
            if settings.training == "masked":
                rows = rows._replace(wanted=rows.wanted & (rng.random(rows.wanted.shape) < MASKED_SHARE))
            parts = range(0, len(rows.event), self._max_rows) if self._fixed else [None]
            for part in (rows if at is None else Rows(*(a[at : at + self._max_rows] for a in rows)) for at in parts):
                if part.wanted.any():
                    yield self._training_batch(chunk, part, rng)

    def validation(self, chunk: Sequences, cases: np.ndarray) -> Iterator[tuple[Batch, Numbering]]:
        """Each batch, and the numbering of its items, which holds until the next is drawn."""
        items = self._negatives.items
        shared = np.sort(items[np.argsort(-self._task.stats.targets[items], kind="stable")[:VALIDATION_ITEMS]])
        for group in by_history(chunk, cases, VALIDATION_ROWS):
            rows = windows(chunk, group, self._settings.length)
            yield self._described(self._batch(chunk, rows, shared, 1, None), None), self._outputs

    def _rows(self, chunk: Sequences, wanted: np.ndarray, rng: np.random.Generator) -> Iterator[Rows]:
        settings = self._settings
        if not self._sequences:
            yield from packed(chunk, wanted, settings.length, settings.overlap, self._targets, rng)
            return
        ends = chunk.starts + chunk.lengths - 1
        latest = wanted & (ends[chunk.user] - np.arange(len(chunk)) < settings.length)
        groups = by_history(chunk, rng.permutation(ends[np.unique(chunk.user[latest])]), self._sequences)
        for index in rng.permutation(len(groups)):
            rows = windows(chunk, groups[index], settings.length, wanted)
            margin = [(0, 0), (settings.length + 1 - rows.event.shape[1] if self._fixed else 0, 0)]
            yield Rows(np.pad(rows.event, margin, constant_values=-1), *(np.pad(array, margin) for array in rows[1:]))

    def _training_batch(self, chunk: Sequences, rows: Rows, rng: np.random.Generator) -> Batch:
        settings, negatives = self._settings, self._negatives
        shared, stands_for = negatives.items[:0], np.zeros(1, np.float32)
        if settings.loss == "softmax":
            shared = negatives.items
        elif settings.shares_negatives:
            shared, stands_for = negatives.shared(settings.negatives, rng)
        batch = self._batch(chunk, rows, shared, self._network.training_tail, rng)
        batch["bias"] += stands_for
        if self._sequences:
            # Batches are of like length, and a prediction should weigh the same in each.
            batch["weight"][:] = self._task.stats.sequences / self._task.stats.targets.sum() / self._sequences
        if not settings.shares_negatives:
            labels = self._outputs.items[batch["label"]]
            choices = np.column_stack([labels, negatives.for_each(labels, settings.negatives, rng)])
            batch |= {"choices": self._outputs.add(choices), "chance": negatives.chance[choices]}
        batch = self._described(batch, rng)
        return self._padded(batch) if self._fixed else batch

    def _batch(
        self, chunk: Sequences, rows: Rows, shared: np.ndarray, tail: int | None, rng: np.random.Generator | None
    ) -> Batch:
        settings, stats = self._settings, self._task.stats

        def given(*shape: int) -> np.ndarray:
            return np.ones(shape, bool) if rng is None else rng.random(shape) >= settings.missing_inputs

        length = rows.event.shape[1] - 1
        row, column = np.nonzero(rows.wanted)
        event, real = rows.event[row, column], rows.event >= 0
        items = np.where(real, chunk.item[rows.event], 0)
        context = chunk.context[rows.event[:, -1] if settings.context == "prefix" else event]
        reference = np.maximum(chunk.time[rows.event[:, -1]], stats.last_time)  # a validation case may lie later
        self._outputs.restart(shared)
        events = {
            "item": self._outputs.add(items),
            "action": np.where(given(len(items), 1), chunk.action[rows.event], 0),
            "time": np.clip(chunk.time[rows.event] - reference[:, None], -MAX_AGE, 0),
            "reach": rows.reach,
            "position": chunk.position[rows.event],
            "week_second": reference % WEEK,
            "predicted": row * (tail or length) + column - 1 - (length - (tail or length)),
            "context": np.where(given(*context.shape), context, 0),
            "age": (chunk.time[event] - self._born[chunk.item[event]]) // DAY,
        }
        # How far back a prediction's own items are hidden among the shared ones.
        back = np.zeros_like(event)
        if settings.skip_seen:
            back = np.minimum(chunk.position[event], MAX_SKIPPED)
        elif settings.repeats:
            back = np.minimum(rows.reach[row, column], column)
        places = self._outputs.find(chunk.item[spans(event - back, back + 1)])
        owners, among = (
            np.repeat(np.arange(len(event), dtype=np.int32), back + 1),
            (places >= 0) & (places < len(shared)),
        )
        skip = np.column_stack([owners[among], places[among]])
        batch = {
            "events": {name: array.astype(np.int32) for name, array in events.items()} | {"timed": given(len(items))},
            "label": self._outputs.find(chunk.item[event]),
            "weight": np.full(len(event), 1 / len(event), np.float32),
            "bias": self._prior.popularity[shared],
            "skip": skip,
        }
        if settings.age_curve:
            slots, moment = np.unique(chunk.time[event] // SLOT, return_inverse=True)
            batch |= {"curve": self._prior.curve, "slots": slots.astype(np.int32), "moment": moment.astype(np.int32)}
        if self._network.inputs is not None:
            self._inputs.restart(shared[:0])
            batch["input_item"] = self._inputs.add(items[:, self._network.encoder.inputs_cut])
        return batch

    def _described(self, batch: Batch, rng: np.random.Generator | None) -> Batch:
        items, dropout = self._outputs.items, self._settings.id_dropout
        without_id = rng.random(len(items)) < dropout if rng is not None and dropout else None
        batch |= {"prior": self._prior.popularity[items], "outputs": self._network.outputs.describe(items, without_id)}
        if self._settings.age_curve:
            batch["born"] = self._prior.born[items]
        if self._network.inputs is not None:
            batch["inputs"] = self._network.inputs.describe(self._inputs.items)
        return batch

    def _padded(self, batch: Batch) -> Batch:
        """Pads to the most that any batch can hold."""
        settings, rows, network = self._settings, self._max_rows, self._network
        predictions, positions = rows * settings.length, rows * (settings.length + 1)
        listed = 0 if settings.shares_negatives else predictions * settings.negatives
        shared = len(self._negatives.items) if settings.loss == "softmax" else settings.negatives * (not listed)
        items = min(shared + listed + positions, self._task.catalogue.size + shared)
        skips = predictions * (1 + (MAX_SKIPPED if settings.skip_seen else settings.length * settings.repeats))
        batch["bias"] = np.pad(batch["bias"], (0, shared - len(batch["bias"])), constant_values=HIDDEN)
        # A pair may be skipped twice, so the list is filled up with copies.
        batch["skip"] = np.resize(batch["skip"], (skips if shared else 0, 2))
        per_prediction = ["predicted", "age", *(["context"] if settings.context != "prefix" else [])]
        lengths = {
            **dict.fromkeys(("label", "weight", "choices", "chance", "slots", "moment"), predictions),
            "skip": len(batch["skip"]),
            "events": dict.fromkeys(batch["events"], rows) | dict.fromkeys(per_prediction, predictions),
            "bias": shared,
            "prior": items,
            "born": items,
            "curve": len(self._prior.curve),
            "outputs": network.outputs.largest(items),
            "input_item": rows,
            "inputs": network.inputs and network.inputs.largest(positions),
        }
        return padded(batch, lengths)
