"""The optional request fields that say what is happening now. `afra.models.live.counts` fills them in."""

WINDOWS = (16, 64, 256, 1_024, 4_096, 32_768)  # each is so many of the latest events

# Parts of the latest events that bear on this request.
GROUPS = (
    "follows_last",  # the user came from the customer's last item
    "follows_before_last",
    "neighbours",  # the user has items in common with the customer
    "same_stage",  # like this request, the event opens a visit, or it continues one
    "same_context_0",
    "same_context_1",
)
# An item's events in a group; the same with the latest weighing most; and as many as its popularity would explain.
MEASURES = ("count", "recent", "expected")
UNIT = 16  # what one event counts for in a measure, since fields hold integers
NEVER = -1  # in place of a distance in seconds or in items

# The hash of an action comes last in each.
TOTALS = (
    *(f"last_{events}" for events in WINDOWS),
    *(f"seconds_of_{events}" for events in WINDOWS),
    *(f"{group}_{measure}" for measure in MEASURES[:2] for group in GROUPS),
    *("own_events", "own_items", "own_seconds", "own_action"),
)
COLUMNS = (
    *(f"last_{events}" for events in WINDOWS),
    *(f"{group}_{measure}" for measure in MEASURES for group in GROUPS),
    *("seconds_since_first", "seconds_since_latest"),
    *("own_events", "own_items_since", "own_seconds", "own_action"),
)

MAX_LIVE_ITEMS = 256

LIVE_ITEMS = "live_item_id"  # distinct ids of the recommended entity, which the catalogue need not know
LIVE_COUNTS = "live_counts"  # the TOTALS, and then the COLUMNS of each of them, end to end

# Each field's type, and the most values that it holds.
LIVE_FIELDS: dict[str, tuple[type[str] | type[int], int]] = {
    LIVE_ITEMS: (str, MAX_LIVE_ITEMS),
    LIVE_COUNTS: (int, len(TOTALS) + MAX_LIVE_ITEMS * len(COLUMNS)),
}
