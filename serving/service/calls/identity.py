"""Whose an event or a request is, by the rules of ingestion."""

from typing import NamedTuple

from afra.data.sources.placeholders import DOUBTFUL_USERS, NO_ITEM, NO_USER, spellings
from afra.serving.service.run_log import RunLog
from afra.storage.handover import session_key, user_key

NO_ITEM_IDS = frozenset(spellings(NO_ITEM))
_NO_USER_IDS = frozenset(["", *spellings(NO_USER)])


class Identity(NamedTuple):
    key: str  # of the user, or else of the session
    user_id: str | None
    session_id: str | None


def identify(user_id: str | None, session_id: str | None, log: RunLog) -> Identity | None:
    """None for nobody. A word such as `guest` is no user; nor, beside a session, is a `0` that the log lacks."""
    if session_id in _NO_USER_IDS:
        session_id = None
    if user_id in DOUBTFUL_USERS and session_id and user_key(user_id) not in log:
        user_id = None
    if user_id and user_id not in _NO_USER_IDS:
        return Identity(user_key(user_id), user_id, session_id)
    return Identity(session_key(session_id), None, session_id) if session_id else None
