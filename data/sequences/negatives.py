"""Negative events, such as returns: they stay in the history, and are never targets."""

import numpy as np
import pyarrow as pa

from afra.data.sequences.columns import EventColumns
from afra.data.sources.names import plain_name
from afra.schemas.config.recommend import Recommend

RETURN = "return"  # the action of an event whose quantity or value is negative
_VERBS = "return returns returned refund refunds refunded cancel canceled cancelled cancellation dislike disliked"
NEGATIVE_NAMES = {
    *(name for verb in _VERBS.split() for of in ("", "order", "product", "item") for name in (of + verb, verb + of)),
    *("thumbsdown", "downvote", "notinterested", "removefromcart", "productremoved"),
}


def is_negative(action: str, recommend: Recommend) -> bool:
    if action in (recommend.actions or ()):
        return False
    if recommend.negative_actions is None:
        return plain_name(action) in NEGATIVE_NAMES
    return action in recommend.negative_actions or (action == RETURN and bool(recommend.negative_actions))


def mark_negatives(events: EventColumns, recommend: Recommend) -> None:
    """Sets `negative`. An event with a negative quantity or value, and no negative action, gets the action RETURN."""
    actions = events.values["action"].to_pylist()
    negative = np.array([*(is_negative(action, recommend) for action in actions), False])[events["action"]]
    below_zero = (events["value"] < 0) | (events["quantity"] < 0 if "quantity" in events else False)
    if below_zero.any() and is_negative(RETURN, recommend):
        actions += [RETURN] * (RETURN not in actions)
        events.values["action"] = pa.array(actions, pa.string())
        events["action"] = np.where(below_zero & ~negative, np.int32(actions.index(RETURN)), events["action"])
        negative |= below_zero
    events["negative"] = negative
