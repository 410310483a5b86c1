"""A pushed model, asked from Python."""

import time
from collections.abc import Iterable
from typing import Any

import pandas as pd

from afra.data.sequences.negatives import RETURN
from afra.schemas.errors import InputError
from afra.schemas.files import Location
from afra.schemas.request import HISTORY_FIELDS, MAX_HISTORY
from afra.serving.client.reasons import Reason, explain
from afra.serving.client.recommender import Recommender

USER = "user_id"


def load(model_dir: Location) -> "Model":
    """The newest version in a folder such as out/serving/afra, or one version of it."""
    return Model(model_dir)


class Model:
    def __init__(self, model_dir: Location) -> None:
        self._client = Recommender(model_dir)
        self.card = self._client.card

    def recommend(self, item_id: Iterable[str] = (), **fields: Any) -> list[tuple[str, float]]:
        """(item id, score) pairs, best first, for a history of ids, oldest first. `fields` are a request's."""
        return self._client.recommend([_request(item_id, fields)])[0]

    def explain(self, item_id: Iterable[str] = (), **fields: Any) -> list[tuple[str, float, Reason]]:
        """The same list, with the reason why each item is in it."""
        request = _request(item_id, {"now": int(time.time()), **fields})
        (listed,) = self._client.recommend([request])
        reasons = explain(self._client, request, [item for item, _ in listed])
        return [(item, score, reason) for (item, score), reason in zip(listed, reasons, strict=True)]

    def recommend_for(self, events: pd.DataFrame, **fields: Any) -> pd.DataFrame:
        """A list for each user of a table of events, as rows of user_id, rank, item_id and score.

        Columns are named like a request's fields. A user's context is that of their last event. `basket`, `value`
        and `quantity` are read as a run reads them.
        """
        events = self._in_order(events)
        context = [column for column in self.card.context if column in events]
        columns = {name: events[name].to_numpy() for name in (*HISTORY_FIELDS, *context) if name in events}
        users = events.groupby(USER, sort=False, observed=True).indices
        requests = [
            {name: values[rows[-1] if name in context else rows[-MAX_HISTORY:]] for name, values in columns.items()}
            | fields
            for rows in users.values()
        ]
        lists = zip(users, self._client.recommend(requests), strict=True)
        rows = [(user, rank, *pair) for user, found in lists for rank, pair in enumerate(found, 1)]
        return pd.DataFrame(rows, columns=[USER, "rank", "item_id", "score"])

    def _in_order(self, events: pd.DataFrame) -> pd.DataFrame:
        """Sorted by time, with times as Unix seconds and the other fields as text."""
        for name in (USER, "item_id", *(["timestamp"] if "timestamp" in events else [])):
            if name not in events or events[name].isna().any():
                raise InputError(f"the events need a column `{name}` without empty cells")
        texts = [name for name in ("item_id", "entity", "action", *self.card.context) if name in events]
        # Integers turn into floats beside an empty cell, and `7.0` is not `7`.
        events = events.assign(**events[texts].convert_dtypes().astype("string").fillna("").astype(object))
        events = self._with_returns(events)
        if "timestamp" not in events:
            return events
        times = events["timestamp"]
        if not pd.api.types.is_numeric_dtype(times):
            try:
                times = pd.to_datetime(times.astype(object), utc=True, format="%Y-%m-%d %H:%M:%S").view("int64") / 1e9
            except ValueError as error:
                raise InputError(f"`timestamp` takes datetimes, ISO text or Unix seconds: {error}") from None
        events = events.assign(timestamp=times.to_numpy(float)).reset_index(drop=True)
        if "basket" in events:
            # A basket has its first line's time. A return that carries its order's number keeps its own.
            negative = events.get("action", pd.Series("", events.index)).isin(self.card.signature.negative_actions)
            lines = events[events["basket"].notna() & ~negative]
            events.loc[lines.index, "timestamp"] = lines.groupby([USER, "basket"], observed=True)[
                "timestamp"
            ].transform("min")
        return events.sort_values("timestamp", kind="stable").astype({"timestamp": "int64"})

    def _with_returns(self, events: pd.DataFrame) -> pd.DataFrame:
        """A line with a negative value or quantity is a return, if the model knows of returns."""
        amounts = [name for name in ("value", "quantity") if name in events]
        if not amounts or RETURN not in self.card.signature.negative_actions:
            return events
        below_zero = (events[amounts].apply(pd.to_numeric, errors="coerce") < 0).any(axis=1)
        actions = events.get("action", pd.Series("", events.index))
        return events.assign(
            action=actions.mask(below_zero & ~actions.isin(self.card.signature.negative_actions), RETURN)
        )


def _request(item_id: Iterable[str], fields: dict[str, Any]) -> dict[str, Any]:
    return {"item_id": [item_id] if isinstance(item_id, str) else list(item_id), **fields}
