"""The entries of the store's journal. Each replica reads them in order, and so comes to know the same things."""

import msgspec
from msgspec import Struct


class Event(Struct, array_like=True, gc=False):
    key: str  # of the user, or else of the session
    user_id: str | None
    session_id: str | None
    item_id: str
    entity: str
    action: str | None
    timestamp: int
    basket: str | None
    value: float | None
    context: dict[str, str]
    client: str | None  # a key too, since it may be an address


class Events(Struct, array_like=True, tag="events"):
    """One call's."""

    events: list[Event]


class StockChanged(Struct, array_like=True, tag="stock"):
    available: dict[str, bool] = {}
    retired: dict[str, bool] = {}  # removed where it still had this value


class Forgotten(Struct, array_like=True, tag="forgotten"):
    keys: list[str]  # a user's, and those of their sessions
    until: int  # the time up to which the shop's own log is forgotten too


Entry = Events | StockChanged | Forgotten

encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Entry).decode
