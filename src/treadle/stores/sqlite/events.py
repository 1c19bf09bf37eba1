"""The stored events. They are written in batches, each of them one JSON value."""

import re
from collections.abc import Sequence

from pydantic_core import SchemaSerializer, core_schema, from_json

from treadle.model.records import Clue, EventEntry, StoredEvent
from treadle.model.states import Kind
from treadle.model.time import Micros
from treadle.stores.constants import BATCH
from treadle.stores.sqlite.statements import Session
from treadle.stores.support import bad_cursor, batch_of, cursor_expired, entries_of
from treadle.support.batching import batches

_BATCH_BYTES = 8 * 2**20
_ROUTINE = frozenset({"started", "succeeded"})

# Without a schema, pydantic takes over a microsecond to serialize a named tuple or an enum.
_text = core_schema.nullable_schema(core_schema.str_schema())
_event = core_schema.tuple_schema([*[_text] * 4, core_schema.int_schema(), *[_text] * 3])
_as_json = SchemaSerializer(core_schema.list_schema(_event)).to_json


def write_events(sql: Session, events: Sequence[StoredEvent], now: Micros) -> None:
    size = BATCH
    if 0 < len(events) <= BATCH:
        text = _as_json(events)
        if len(text) <= _BATCH_BYTES or len(events) == 1:
            sql.rows("add_events", text.decode(), now)
            return
        size = max(1, len(events) * _BATCH_BYTES // len(text))
    for batch in batches(events, size):
        write_events(sql, batch, now)


def without_routine(events: Sequence[StoredEvent]) -> list[StoredEvent]:
    """Those that a worker is told of even if it declines `Scope.routine_events`."""
    job = str(Kind.JOB)
    return [event for event in events if event.what not in _ROUTINE or event.kind != job]


def read_events(
    sql: Session, after: str | None, limit: int, until: str | None, clues: Sequence[Clue] | None
) -> tuple[list[EventEntry], str]:
    """A cursor is the batch, and the place in it, of the next event to read."""
    [(trimmed, last)] = sql.rows("event_bounds")
    if after is None:
        return [], f"{last + 1}-0"
    cursor = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,9})", after)
    if not cursor or int(cursor[1]) > last + 1:
        raise bad_cursor(after)
    seq, skip = int(cursor[1]), int(cursor[2])
    if seq <= trimmed:
        raise cursor_expired(after)
    if until:
        last = min(last, batch_of(until) - 1)
    found: list[EventEntry] = []
    while seq <= last and limit > 0:
        farthest = min(last, seq + limit - 1)
        if not (rows := sql.rows("events", seq, farthest, clues)):
            return found, f"{farthest + 1}-0"
        [(batch, time, text)] = rows
        skip = skip if batch == seq else 0
        entries = entries_of(batch, time, skip, map(StoredEvent._make, from_json(text)[skip:]))
        found += entries
        limit -= batch - seq + len(entries)
        seq, skip = batch + 1, 0
    return found, f"{seq}-{skip}"
