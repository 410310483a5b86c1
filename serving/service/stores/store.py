"""What the service needs of a store: sets of facts by key, stock, and a journal that gives all changes one order."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from afra.schemas.errors import InputError
from afra.schemas.sequences import DAY

FORMAT_VERSION = 1
KEPT_SECONDS = 90 * DAY  # by then the runs' logs have long had an event
PAGE = 100  # journal entries in one read

# A key, a time in Unix seconds, and a JSON text that holds the time too. A key holds each text once.
Fact = tuple[str, int, str]


class StoreError(Exception):
    """The store cannot be reached, or cannot take the change. A write that fails may or may not have been made."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """Is made whole or not at all, in the order of these fields."""

    drop: Sequence[str] = ()  # keys
    add: Sequence[Fact] = ()
    limit: int = 1  # how many of its latest facts a key that is added to keeps, at least
    lasting: bool = False  # the added facts do not expire
    stock: Mapping[str, bool] = field(default_factory=dict)
    retire: Mapping[str, bool] = field(default_factory=dict)  # stock to remove, where it still has this value
    entry: bytes = b""  # for the journal, unless there are facts to add and none is new


class Store(ABC):
    """Threads may share one. Every method raises StoreError when the store fails.

    An entry's position is the time of its arrival in Unix microseconds, or one past the entry before if that is
    later. So positions rise even across a store that was emptied or replaced.
    """

    @abstractmethod
    def read(self, keys: Sequence[str], limit: int) -> tuple[bytes, int]:
        """A JSON array with an array of each key's latest facts, newest first; and the journal's last position."""

    @abstractmethod
    def write(self, change: Change) -> int:
        """Returns how many facts were new, once the change would survive a kill of this process."""

    @abstractmethod
    def stock(self) -> dict[str, bool]: ...

    @abstractmethod
    def journal_page(self, start: int) -> list[tuple[int, bytes]]:
        """Up to PAGE entries from position `start` on, each with its position."""

    @abstractmethod
    def journal_bytes(self) -> int: ...

    @abstractmethod
    def rewrite(self, position: int, entry: bytes) -> None:
        """Replaces an entry, if the journal still has it."""

    @abstractmethod
    def drop_journal(self, end: int) -> None:
        """Removes the entries before position `end`."""

    @abstractmethod
    def lease(self, owner: str, seconds: float) -> bool:
        """Whether `owner` is the one replica that does the shared chores, for this long from now. 0 gives that up."""

    @abstractmethod
    def tidy(self) -> None:
        """A small step of upkeep, about once a second."""

    @abstractmethod
    def overwrite_deleted(self) -> None:
        """Clears what the store's own files still hold of removed data, as far as a client can."""

    @abstractmethod
    def close(self) -> None: ...

    def head(self) -> int:
        """The position of the journal's last entry, or 0."""
        return self.read([], 1)[1]

    def journal(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        while True:
            page = self.journal_page(start)
            yield from page
            if len(page) < PAGE:
                return
            start = page[-1][0] + 1

    def trim_journal(self, kept_bytes: int, end: int) -> None:
        """Drops the oldest entries while it is larger than this, but none from position `end` on."""
        excess = self.journal_bytes() - kept_bytes
        while excess > 0:
            page = [(position, entry) for position, entry in self.journal_page(0) if position < end]
            if not page:
                return
            for position, entry in page:
                if excess > 0:
                    excess, first_kept = excess - len(entry), position + 1
            self.drop_journal(first_kept)


def microseconds() -> int:
    return time.time_ns() // 1_000


def check_format(version: int, name: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has format {version}, and this AFRA reads up to {FORMAT_VERSION}: upgrade it")
