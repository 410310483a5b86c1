"""Whose history an event joins: its user's, or where it has none, its session's."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.reader import EventReader
from afra.data.sequences.spills import Bucket, Spill, read_bucket, stable_hash, write_spill
from afra.data.sources.placeholders import DOUBTFUL_USERS, is_placeholder, without_placeholders
from afra.data.sources.tables import mask, with_column
from afra.storage.handover import session_user

SKETCH_BINS = 2**16
# A doubtful id is a placeholder if it has this many events, this share of the log, and this many times a heavy user's.
MIN_EVENTS, MIN_SHARE, TIMES_HEAVY = 20, 0.005, 3


@dataclass
class UserSizes:
    """Tells whether the user `0` is a customer like the others, or stands for everybody who is not logged in.

    The others are counted by hash in a fixed number of bins, as in one row of a count-min sketch.
    """

    doubtful: Counter[str] = field(default_factory=Counter)
    others: np.ndarray = field(default_factory=lambda: np.zeros(SKETCH_BINS, np.int64))

    def count(self, users: pa.ChunkedArray, hashes: np.ndarray) -> None:
        doubtful = is_placeholder(users, DOUBTFUL_USERS)
        for row in pc.value_counts(users.filter(doubtful)).to_pylist():
            self.doubtful[row["values"]] += row["counts"]
        others = mask(pc.and_not(users.is_valid(), doubtful))
        self.others += np.bincount(hashes[others] % SKETCH_BINS, minlength=SKETCH_BINS)

    def __add__(self, other: "UserSizes") -> "UserSizes":
        return UserSizes(self.doubtful + other.doubtful, self.others + other.others)

    def placeholders(self) -> tuple[str, ...]:
        heavy = np.quantile(self.others[self.others > 0], 0.99) if self.others.any() else 0
        least = max(MIN_EVENTS, MIN_SHARE * self.others.sum(), TIMES_HEAVY * heavy)
        return tuple(sorted(user for user, events in self.doubtful.items() if events > least))


def join_sessions(bucket: Bucket, placeholders: tuple[str, ...], reader: EventReader) -> Spill:
    """Gives the events of a bucket of sessions their owners, and spills them again by owner.

    An event without a user joins the one user who logged in during its session. If none did, or several, it stays with
    the session.
    """
    events = read_bucket(bucket, reader)
    users, sessions = without_placeholders(events["user"], placeholders), events["session"]
    logins = pa.table({"session": sessions, "user": users}).drop_null()
    logins = logins.group_by("session").aggregate([("user", "min"), ("user", "max")])
    logins = logins.filter(pc.equal(logins["user_min"], logins["user_max"]))
    logged_in = logins["user_min"].take(pc.index_in(sessions, value_set=logins["session"].combine_chunks()))
    # A placeholder with no session is kept for the next step to count.
    owner = pc.coalesce(users, logged_in, pc.binary_join_element_wise(session_user(""), sessions, ""), events["user"])
    events = with_column(events.drop(["session"]), "user", owner)
    events = with_column(events, "hash", stable_hash(events.select(["user"])))
    return write_spill(events, f"owned-{bucket.number:07}", reader)
