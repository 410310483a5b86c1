"""The optional request fields that say what is happening now. `afra.models.live.counts` fills them in."""

MAX_LIVE_ITEMS = 256

LIVE_ITEMS = "live_item_id"  # distinct ids of the recommended entity, which the catalogue need not know
LIVE_COUNTS = "live_counts"  # a row of COLUMNS for each of them, end to end
LIVE_AVAILABLE = "live_available"  # those of them that may be recommended although the item table lacks them

# Each field's type, and the most values that it holds.
LIVE_FIELDS: dict[str, tuple[type[str] | type[int], int]] = {
    LIVE_ITEMS: (str, MAX_LIVE_ITEMS),
    LIVE_COUNTS: (int, MAX_LIVE_ITEMS * 64),
    LIVE_AVAILABLE: (str, MAX_LIVE_ITEMS),
}
