"""Words that exports and tracking scripts write where they have no id."""

import pyarrow as pa
import pyarrow.compute as pc

NO_ID = ("NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "(null)", "\\N", "None", "nil", "undefined", "(not set)", "-")
NO_ITEM = (*NO_ID, "[object Object]")
NO_USER = (*NO_ITEM, "guest", "anonymous", "anon", "unknown", "00000000-0000-0000-0000-000000000000")
DOUBTFUL_USERS = ("0", "-1", "0.0", "-1.0")  # a placeholder in some logs, and an ordinary customer in others


def spellings(words: tuple[str, ...]) -> set[str]:
    return {spelling for word in words for spelling in (word, word.lower(), word.upper(), word.title())}


def is_placeholder(ids: pa.Array | pa.ChunkedArray, words: tuple[str, ...]) -> pa.Array | pa.ChunkedArray:
    """Whether each id is one of `words`, in any usual letter case."""
    return pc.is_in(ids, value_set=pa.array(sorted(spellings(words)), pa.string()))


def without_placeholders(ids: pa.Array | pa.ChunkedArray, words: tuple[str, ...]) -> pa.Array | pa.ChunkedArray:
    """Null in place of each of `words`."""
    found = is_placeholder(ids, words)
    return pc.if_else(found, pa.scalar(None, pa.string()), ids) if pc.any(found).as_py() else ids
