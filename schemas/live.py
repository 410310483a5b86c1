"""The optional request fields that say what is happening now. `afra.models.live.counts` fills them in."""

WINDOWS = (16, 64, 256, 1_024, 4_096, 16_384)  # each is so many of the latest events

# Each counts some of the latest events: per item in a column, and over all items in a total of the same name.
COUNTS = (
    *(f"last_{events}" for events in WINDOWS),
    "follows",  # the events whose user came from the customer's last item
    "follows_lately",
    "follows_latest",
    "follows_both",
    "follows_later",
    "follows_before_last",
    "precedes",
    "context_0",
    "context_0_latest",
    "context_1",
    "context_1_latest",
)
TOTALS = (
    *COUNTS,
    *(f"seconds_of_{events}" for events in WINDOWS),
    "own_events",
    "own_items",
    "own_seconds",
    "own_action",
)
COLUMNS = (
    *COUNTS,
    "seconds_since_first",
    "seconds_since_latest",
    "own_events",
    "own_items_since",
    "own_seconds",
    "own_action",
)

MAX_LIVE_ITEMS = 256

LIVE_ITEMS = "live_item_id"  # distinct ids of the recommended entity, which the catalogue need not know
LIVE_COUNTS = "live_counts"  # the TOTALS, and then the COLUMNS of each of them, end to end
LIVE_AVAILABLE = "live_available"  # those of them that may be recommended although the item table lacks them

# Each field's type, and the most values that it holds.
LIVE_FIELDS: dict[str, tuple[type[str] | type[int], int]] = {
    LIVE_ITEMS: (str, MAX_LIVE_ITEMS),
    LIVE_COUNTS: (int, len(TOTALS) + MAX_LIVE_ITEMS * len(COLUMNS)),
    LIVE_AVAILABLE: (str, MAX_LIVE_ITEMS),
}
