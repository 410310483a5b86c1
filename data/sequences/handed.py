"""The events that `afra serve` took in, as rows that follow the export's."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.negatives import RETURN
from afra.data.sequences.reader import EventReader
from afra.data.sources.engine import connect
from afra.data.sources.problems import Problems
from afra.data.sources.tables import PLACE, with_column
from afra.schemas.sequences import DAY, MICROSECONDS
from afra.storage.handover import Handover

_COLUMNS = {"user": "user_id", "item": "item_id"}  # the other roles have their own names
_LAST_IN_ORDER = 2.0**52  # larger than any `order`, and still exact when a row's number is added
SAME_MOMENT = 5  # seconds by which the service's clock and the export's may differ


def handed_events(handover: Handover, reader: EventReader) -> Iterator[pa.RecordBatch]:
    """With the roles that the export has. They always have a session, and a return stays one."""
    rows = 0
    for events in handover.events():
        row = np.arange(rows, rows + len(events))
        rows += len(events)
        columns = {
            role: events[_COLUMNS.get(role, role)]
            for role in reader.columns
            if _COLUMNS.get(role, role) in events.column_names
        }
        columns |= {"session": events["session_id"], PLACE: row + reader.first_handed_place}
        if reader.timed:
            columns["time"] = pc.multiply(events["timestamp"], MICROSECONDS)
        if "order" in reader.columns:
            columns["order"] = row + _LAST_IN_ORDER
        if "action" not in reader.columns:
            columns["action"] = pc.if_else(pc.equal(events["action"], RETURN), RETURN, pa.scalar(None, pa.string()))
        table = pa.table(columns)
        for role in ("action", *reader.contexts):
            table = table if role in columns else with_column(table, role, pa.nulls(len(table), pa.string()))
        yield from table.to_batches()


def without_overlap(events: pa.Table, clocked: bool, reader: EventReader, problems: Problems) -> pa.Table:
    """Leaves out a handed event that the export has too, and dates the others as coarsely as the export does."""
    handed = events[PLACE].to_numpy() >= reader.first_handed_place
    if not handed.any():
        return events
    if reader.timed and not clocked:
        time = events["time"].to_numpy()
        events = with_column(events, "time", time - time % (DAY * MICROSECONDS))
    roles = [role for role in ("user", "item", "entity", "action") if role in reader.columns]
    same = [f'h."{role}" IS NOT DISTINCT FROM e."{role}"' for role in roles]
    same += [f"abs(h.time - e.time) <= {SAME_MOMENT * MICROSECONDS}"] * reader.timed
    with connect() as database:
        database.register("h", events.filter(pa.array(handed)))
        database.register("e", events.filter(pa.array(~handed)))
        both = database.execute(f"SELECT {PLACE} FROM h SEMI JOIN e ON {' AND '.join(same)}").fetchnumpy()[PLACE]
    again = np.isin(events[PLACE].to_numpy(), both)
    problems.note("also_exported", events[PLACE].to_numpy()[again], events["item"].filter(pa.array(again)).__getitem__)
    return events.filter(pa.array(~again))
