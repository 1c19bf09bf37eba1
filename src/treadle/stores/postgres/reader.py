"""The operations of the PostgreSQL store that change nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from treadle.model.documents import DocumentRecord
from treadle.model.queries import (
    Activity,
    Backlog,
    Candidate,
    Count,
    GateRecord,
    Listing,
    NameActivity,
    OutputRow,
    Query,
    QueueRecord,
    Scan,
    Scanned,
    WorkerRecord,
)
from treadle.model.records import Clue, Ending, EventEntry, Gate, LimitSettings, PastAttempt, Record
from treadle.model.time import Micros
from treadle.stores.contract import Store
from treadle.stores.postgres.database import Database
from treadle.stores.postgres.packing import endings_in, events_in
from treadle.stores.postgres.wire import decode, decode_with_texts
from treadle.stores.support import bad_cursor, cursor_expired, entries_of, position_of
from treadle.support.errors import CursorExpired

_NUMBER = "[0-9]{1,18}"
_SNAPSHOT = f"{_NUMBER}:{_NUMBER}:(?:{_NUMBER}(?:,{_NUMBER})*)?"
_CURSOR = re.compile(f"(?:({_NUMBER})-)?({_SNAPSHOT})(?:-({_SNAPSHOT})-({_NUMBER})-({_NUMBER}))?")


class PostgresReader(Store):
    _database: Database

    def _call(self, operation: str, /, **arguments: object) -> Any:
        return decode(self._database.call(operation, arguments))

    def _records(self, reply: Any, largest: int | None) -> Iterator[Record]:
        """A reply stops at a size, and lists the ids left. Yield its rows, and ask for the rest."""
        rows, left = reply
        yield from map(_record, rows)
        while left:
            rows, left = self._call("get", ids=left, largest=largest)
            yield from map(_record, rows)

    def now(self) -> Micros:
        given = self._database.time()
        return int(self._call("now")) if given is None else given

    def get(self, ids: Sequence[str], largest: int | None = None) -> list[Record]:
        reply = self._call("get", ids=list(ids), largest=largest)
        return list(self._records(reply, largest))

    def endings(self, ids: Sequence[str], largest: int | None = None) -> list[Ending]:
        found: list[Ending] = []
        left = list(ids)
        while left:
            reply = self._database.call("endings", {"ids": left, "largest": largest})
            (rows, left), results = decode_with_texts(reply)
            found += endings_in(rows, results)
        return found

    def find(self, query: Query, largest: int | None = None) -> Listing:
        reply, cursor = self._call("find", query=_fields(query), largest=largest)
        return Listing(list(self._records(reply, largest)), cursor)

    def scan(self, scan: Scan) -> Scanned:
        found, reached = self._call("scan", **scan._asdict() | {"query": _fields(scan.query)})
        return Scanned(list(map(Candidate._make, found)), reached)

    def count_steps(self, expansion_id: str) -> Mapping[str, int]:
        return dict(self._call("count_steps", expansion_id=expansion_id))

    def find_steps(self, expansion_id: str, states: Sequence[str], limit: int) -> list[str]:
        return list(self._call("find_steps", expansion_id=expansion_id, states=states, limit=limit))

    def ahead(self, job_id: str) -> int:
        return int(self._call("ahead", id=job_id))

    def counts(self) -> list[Count]:
        return list(map(Count._make, self._call("counts")))

    def activity(self, since: Micros = 0) -> list[Activity]:
        return list(map(Activity._make, self._call("activity", since=since)))

    def activity_by_name(self, since: Micros) -> list[NameActivity]:
        return list(map(NameActivity._make, self._call("activity_by_name", since=since)))

    def last_finished(self, state: str, limit: int) -> list[str]:
        return list(self._call("last_finished", state=state, limit=limit))

    def longest_waiting(self, queue: str) -> str | None:
        return self._call("longest_waiting", queue=queue) or None

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        return list(self._call("ids_starting", prefix=prefix, limit=limit))

    def gates(self, keys: Sequence[str] | None, limit: int) -> list[GateRecord]:
        return list(map(GateRecord._make, self._call("gates", keys=keys, limit=limit)))

    def limit_settings(self, targets: Sequence[str] | None) -> list[LimitSettings]:
        return list(map(LimitSettings._make, self._call("limit_settings", targets=targets)))

    def backlogs(self) -> list[Backlog]:
        return [Backlog([Gate(*x) for x in gates], jobs) for gates, jobs in self._call("backlogs")]

    def first_in_line(self, key: str) -> str | None:
        job_id: str | None = self._call("first_in_line", key=key)[0]
        return job_id

    def workers(self) -> list[WorkerRecord]:
        return list(map(WorkerRecord._make, self._call("workers")))

    def queues(self) -> list[QueueRecord]:
        return list(map(QueueRecord._make, self._call("queues")))

    def documents(self, kind: str, names: Sequence[str] | None) -> list[DocumentRecord]:
        return list(map(DocumentRecord._make, self._call("documents", kind=kind, names=names)))

    def due_documents(
        self, kinds: Sequence[str], within: Micros, limit: int
    ) -> list[DocumentRecord]:
        found = self._call("due_documents", kinds=kinds, within=within, limit=limit)
        return list(map(DocumentRecord._make, found))

    def listed_documents(self, kind: str, lists: Sequence[str], limit: int) -> list[DocumentRecord]:
        found = self._call("listed_documents", kind=kind, lists=lists, limit=limit)
        return list(map(DocumentRecord._make, found))

    def output(
        self, root: str, after: int, limit: int, *, step_id: str | None = None, last: bool = False
    ) -> list[OutputRow]:
        rows = self._call("output", root=root, step_id=step_id, after=after, limit=limit, last=last)
        return list(map(OutputRow._make, rows))

    def events(
        self,
        after: str | None,
        limit: int,
        until: str | None = None,
        clues: Sequence[Clue] | None = None,
    ) -> tuple[list[EventEntry], str]:
        """A cursor is the origin and the last snapshot that was read in full. If a later one was
        read in part, the cursor also has that snapshot, and the batch and place of its next event.
        """
        if after is None:
            _, _, present, (origin, _) = self._call("events")
            return [], f"{origin}-{present}"
        cursor = _CURSOR.fullmatch(after)
        if not cursor or not all(map(_is_snapshot, filter(None, cursor.group(2, 3)))):
            raise bad_cursor(after)
        given, had, upto, first, skip = *cursor.group(1, 2, 3, 4), int(cursor[5] or 0)
        verdict, batches, present, (origin, origin_in_format_1) = self._call(
            "events", had=had, upto=upto, first=first, limit=limit + skip,
            until=until and origin_and_snapshot(until)[1], clues=clues,
        )  # fmt: skip
        if int(given or origin_in_format_1) != origin:
            raise CursorExpired(
                f"the cursor {after!r} is of another copy of this store, as after a restore; "
                "follow from now by leaving the cursor out"
            )
        if verdict != "good":
            raise cursor_expired(after) if verdict == "expired" else bad_cursor(after)
        found = []
        for had, upto, seq, time, events in batches:
            prefix = f"{origin}-{had}-{upto}-"
            found += entries_of(seq, time, skip, events_in(events)[skip:], prefix)
            after, skip = f"{prefix}{seq + 1}-0", 0
        return found, f"{origin}-{present}" if present else after


def origin_and_snapshot(cursor: str) -> list[str]:
    """Of a cursor that this format gave. The snapshot is the last that it has read in full."""
    return cursor.split("-")[:2]


def _fields(query: Query) -> dict[str, object]:
    return query._asdict() | {"cursor": position_of(query.cursor)}


def _is_snapshot(text: str) -> bool:
    first, end, *running = map(int, re.findall("[0-9]+", text))
    in_order = [first, *running, end]
    return first % 2**32 > 0 < end % 2**32 and in_order == sorted(in_order) and end not in running


def _record(fields: Sequence[Any]) -> Record:
    raw: Any = Record._make(fields)
    record: Record = raw._replace(
        upstreams=raw.upstreams or [],
        gates=[Gate(*gate) for gate in raw.gates or ()],
        history=list(map(PastAttempt._make, raw.history or ())),
    )
    return record
