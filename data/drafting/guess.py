"""Guesses, from names and a sample of rows, what each column of a table is for."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from afra.data.sources.cells import convert
from afra.data.sources.engine import connect
from afra.data.sources.names import plain_name
from afra.data.sources.sources import open_source, sources_of
from afra.schemas.config.tables import Table
from afra.schemas.errors import InputError

SAMPLE_ROWS = 100_000
FEW = 20  # distinct values: whole numbers with no more than this are taken for codes

# Likeliest first. A column matches a word by its plain name, with or without `id` at the end.
WORDS = {
    "user": "user customer person visitor client shopper member account userpseudo uid session",
    "item": "item article product content sku outfit movie book asin stockcode variant model",
    "time": "timestamp eventtimestamp eventtime datetime ts eventdate date time createdat clickedat occurredat",
    "order": "step order sequence seq",
    "action": "action eventtype eventname event interaction interactiontype behavior behaviour",
    "entity": "entity entitytype",
    "context": "country device platform store shop market premise channel",
    "name": "name title productname itemname",
    "created": "createdat created publishedat published releasedate launchdate",
    "available": "available instock isavailable",
    "vector": "embedding vector image imageembedding imagevector",
    "amount": "price cost rating weight year",
}


@dataclass(frozen=True)
class Sample:
    """The first rows of a table, with each cell as text."""

    table: pa.Table
    reading: Table

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def ask(self, query: str, *columns: str) -> list[tuple]:
        """`query` reads `rows`, in which the columns are called a, b and so on."""
        with connect() as database:
            database.register("rows", self.table.select(list(columns)).rename_columns(list("abc"[: len(columns)])))
            return database.execute(query).fetchall()

    def distinct(self, column: str) -> int:
        return self.ask("SELECT count(DISTINCT a) FROM rows", column)[0][0]

    def mostly(self, column: str, condition: str) -> bool:
        """Whether `condition` holds for nearly all of the filled cells `a`."""
        query = f"SELECT avg(coalesce({condition}, false)::INT) FROM (FROM rows WHERE a IS NOT NULL LIMIT 2000)"
        return (self.ask(query, column)[0][0] or 0) >= 0.9

    def holds(self, column: str, kind: str) -> bool:
        return self.mostly(column, f"{convert('a', 'VARCHAR', kind, self.reading)} IS NOT NULL")  # type: ignore[arg-type]

    def follows(self, column: str, key: str) -> bool:
        """Whether nearly every value of `key` comes with one value of `column`."""
        query = (
            "SELECT avg((n <= 1)::INT) FROM (SELECT count(DISTINCT a) AS n FROM rows GROUP BY b HAVING count(*) > 1)"
        )
        return (self.ask(query, column, key)[0][0] or 0) >= 0.95


def sample(table: Table, named: Iterable[str] = ()) -> Sample:
    words = [word + end for role in WORDS.values() for word in role.split() for end in ("", "id")]
    for file in sources_of(table):
        with open_source(file, ["id", *words, *named]) as source:
            if not source.columns:
                continue
            texts = ", ".join(convert(f"({cell})", stored, "text", table) for _, cell, stored in source.columns)
            rows = source.database.execute(f"SELECT {texts} FROM {source.sql} LIMIT {SAMPLE_ROWS}")
            if len(found := rows.fetch_arrow_table()):
                return Sample(found.rename_columns([name for name, _, _ in source.columns]), table)
    raise InputError(f"{table.path} has no rows")


def called(role: str, names: Iterable[str]) -> list[str]:
    """The columns named as that role's are, likeliest first."""
    names = list(names)
    return [name for word in WORDS[role].split() for name in names if plain_name(name) in (word, f"{word}id")]


def hinting(role: str, names: Iterable[str]) -> list[str]:
    """The columns whose names hold one of that role's words."""
    return [name for name in names if any(word in plain_name(name) for word in WORDS[role].split())]


def guess_id(role: str, rows: Sample, names: list[str], shared: Iterable[str] = ()) -> str | None:
    """The column named for the role; or else the most varied that hints at it, or of those `shared` with the items."""
    found = called(role, names) or sorted(hinting(role, names) or shared, key=rows.distinct, reverse=True)
    return found[0] if found else None


def guess_time(rows: Sample, names: list[str]) -> list[str]:
    by_name = {plain_name(name): name for name in names}
    named = called("time", names)
    if "date" in by_name and "time" in by_name and rows.mostly(by_name["time"], r"regexp_matches(a, '^\d\d?:')"):
        return [by_name["date"], by_name["time"]]
    if not named and {"year", "month", "day"} <= set(by_name):
        return [by_name[part] for part in ("year", "month", "day", "hour", "minute", "second") if part in by_name]
    written = [name for name in names if rows.holds(name, "time") and not rows.holds(name, "number")]
    return (named or written or [name for name in names if plain_name(name).endswith(("time", "date", "stamp"))])[:1]


def guess_features(rows: Sample, names: list[str], items: int) -> dict[str, str | list[str]]:
    """An entity's keys, for a table that names so many items."""
    keys: dict[str, str | list[str]] = {}
    for key, kind in (("name", "text"), ("created", "time"), ("available", "flag")):
        if found := [name for name in called(key, names) if rows.holds(name, kind)]:
            keys[key] = found[0]
    categorical, numeric = [], []
    for name in [name for name in names if name not in keys.values() and rows.distinct(name) > 1]:
        whole = rows.mostly(name, r"regexp_full_match(a, '-?\d+')")
        amount = name in hinting("amount", names) and (rows.distinct(name) > 2 or name in called("amount", names))
        code = whole and (rows.distinct(name) <= FEW or plain_name(name).endswith(("id", "code")))
        if rows.holds(name, "number") and (amount or not code):
            numeric.append(name)
        elif rows.holds(name, "vector") and rows.mostly(name, r"regexp_matches(a, '\..*[ ,;|].*\.')"):
            keys.setdefault("vector", name)
        elif rows.mostly(name, "starts_with(a, '[') OR contains(a, '|')") or (
            rows.distinct(name) <= max(items // 2, FEW) and rows.mostly(name, "length(a) <= 60")
        ):
            categorical.append(name)
    return keys | {key: value for key, value in (("categorical", categorical), ("numeric", numeric)) if value}
