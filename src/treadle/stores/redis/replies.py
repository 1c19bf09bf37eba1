"""Making claims and events from the compact forms in which scripts give them."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from treadle.model.exchanges import Claim, make_claim
from treadle.model.records import StoredEvent, make_event
from treadle.model.states import Kind

_RUN_AT, _PAYLOAD = map(Claim._fields.index, ("run_at", "payload"))
_ROUTINE = (["started", Kind.JOB], ["succeeded", Kind.JOB])


def claims_in(columns: list[Any], payloads: Sequence[bytes]) -> list[Claim]:
    """There is a column for each field: a list, or one value that all the claims share."""
    if not payloads:
        return []
    times = columns[_RUN_AT]
    columns[_RUN_AT] = list(map(int, times)) if type(times) is list else int(times)
    columns[_PAYLOAD] = list(map(bytes.decode, payloads))
    spread = [column if type(column) is list else repeat(column) for column in columns]
    return list(map(make_claim, zip(*spread, strict=False)))


def events_in(batches: Iterable[Sequence[Any]], *, routine: bool = True) -> list[StoredEvent]:
    """One record stands for several events if it has a list of ids and a list of names."""
    events: list[StoredEvent] = []
    for batch in batches:
        for record in batch:
            if not routine and record[:2] in _ROUTINE:
                continue
            if type(record[2]) is list:
                what, kind, ids, names, *rest = record
                fields = zip(repeat(what), repeat(kind), ids, names, *map(repeat, rest))
                events += map(make_event, fields)
            else:
                events.append(make_event(record))
    return events
