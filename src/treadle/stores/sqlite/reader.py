"""The operations of the SQLite store that change nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from treadle.model.documents import DocumentRecord
from treadle.model.queries import (
    Activity,
    Backlog,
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
from treadle.model.records import (
    LEFT_OUT,
    Clue,
    Ending,
    EventEntry,
    Gate,
    LimitSettings,
    PastAttempt,
    Record,
)
from treadle.model.time import Micros
from treadle.stores.constants import BATCH
from treadle.stores.contract import Clock, Store
from treadle.stores.sqlite import finding
from treadle.stores.sqlite.database import Database
from treadle.stores.sqlite.events import read_events
from treadle.support.batching import batches


class SqliteReader(Store):
    _database: Database
    _clock: Clock

    def _rows(self, statement: str, /, *values: object, **named: object) -> list[Any]:
        with self._database.read() as sql:
            return sql.rows(statement, *values, **named)

    def _json(self, statement: str, /, *values: object) -> Any:
        return from_json(self._rows(statement, *values)[0][0])

    def now(self) -> Micros:
        return self._clock()

    def get(self, ids: Sequence[str], largest: int | None = None) -> list[Record]:
        return list(map(_record, self._rows("records", list(ids), largest, LEFT_OUT)))

    def endings(self, ids: Sequence[str], largest: int | None = None) -> list[Ending]:
        with self._database.read() as sql:
            found = [
                row
                for batch in batches(list(ids), BATCH)
                for row in sql.json("endings", batch, largest)
            ]
            return [
                ending._replace(result=sql.value("result_of", ending.id))
                if isinstance(ending.result, bool)
                else ending
                for ending in map(Ending._make, found)
            ]

    def find(self, query: Query, largest: int | None = None) -> Listing:
        with self._database.read() as sql:
            found = finding.page(sql, "matching", query, query.limit + 1)
            page = found[: query.limit]
            ids = [job_id for _, job_id in page]
            records = list(map(_record, sql.rows("records", ids, largest, LEFT_OUT)))
        return Listing(records, str(page[-1][0]) if len(found) > query.limit else None)

    def scan(self, scan: Scan) -> Scanned:
        with self._database.read() as sql:
            return finding.scan_page(sql, scan)

    def count_steps(self, expansion_id: str) -> Mapping[str, int]:
        return dict(self._json("count_steps", expansion_id))

    def find_steps(self, expansion_id: str, states: Sequence[str], limit: int) -> list[str]:
        return list(self._json("find_steps", expansion_id, states, limit))

    def ahead(self, job_id: str) -> int:
        return int(self._rows("ahead", job_id)[0][0])

    def counts(self) -> list[Count]:
        return list(map(Count._make, self._json("counts")))

    def activity(self, since: Micros = 0) -> list[Activity]:
        return list(map(Activity._make, self._json("activity", since)))

    def activity_by_name(self, since: Micros) -> list[NameActivity]:
        return list(map(NameActivity._make, self._json("activity_by_name", since)))

    def last_finished(self, state: str, limit: int) -> list[str]:
        return list(self._json("last_finished", state, limit))

    def longest_waiting(self, queue: str) -> str | None:
        return next((job_id for (job_id,) in self._rows("longest_waiting", queue)), None)

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        return list(self._json("ids_starting", prefix, limit))

    def gates(self, keys: Sequence[str] | None, limit: int) -> list[GateRecord]:
        rows = self._rows("gates", keys=keys, now=self._clock(), most=limit)
        return [GateRecord(key, size, from_json(jobs), opens) for key, size, jobs, opens in rows]

    def limit_settings(self, targets: Sequence[str] | None) -> list[LimitSettings]:
        if targets is None:
            return sorted(map(LimitSettings._make, self._json("all_limit_settings")))
        return sorted(map(LimitSettings._make, self._json("limit_settings", set(targets))))

    def backlogs(self) -> list[Backlog]:
        return [Backlog([Gate(*x) for x in gates], jobs) for gates, jobs in self._json("backlogs")]

    def first_in_line(self, key: str) -> str | None:
        job_id: str | None = self._rows("first_in_line", key)[0][0]
        return job_id

    def workers(self) -> list[WorkerRecord]:
        return list(map(WorkerRecord._make, self._rows("workers")))

    def queues(self) -> list[QueueRecord]:
        return [QueueRecord(name, bool(paused), n) for name, paused, n in self._rows("queues")]

    def documents(self, kind: str, names: Sequence[str] | None) -> list[DocumentRecord]:
        if names is None:
            return list(map(DocumentRecord._make, self._rows("all_documents", kind)))
        return list(map(DocumentRecord._make, self._rows("documents", kind, names)))

    def due_documents(
        self, kinds: Sequence[str], within: Micros, limit: int
    ) -> list[DocumentRecord]:
        latest = self._clock() + within
        with self._database.read() as sql:
            rows = [row for kind in kinds for row in sql.rows("due_documents", kind, latest, limit)]
        return list(map(DocumentRecord._make, rows))

    def listed_documents(self, kind: str, lists: Sequence[str], limit: int) -> list[DocumentRecord]:
        with self._database.read() as sql:
            rows = [row for one in lists for row in sql.rows("listed_documents", kind, one, limit)]
        return list(map(DocumentRecord._make, rows))

    def output(
        self, root: str, after: int, limit: int, *, step_id: str | None = None, last: bool = False
    ) -> list[OutputRow]:
        wanted = "{output_of_step}" if step_id else "{output_of_root}"
        with self._database.read() as sql:
            found = sql.filled(wanted=wanted, order="DESC" if last else "ASC").json(
                "output", root=root, step_id=step_id, after=after, most=limit
            )
        return list(map(OutputRow._make, found))

    def events(
        self,
        after: str | None,
        limit: int,
        until: str | None = None,
        clues: Sequence[Clue] | None = None,
    ) -> tuple[list[EventEntry], str]:
        with self._database.read() as sql:
            return read_events(sql, after, limit, until, clues)


def _record(fields: Sequence[Any]) -> Record:
    raw: Any = Record._make(fields)
    record: Record = raw._replace(
        claimed=bool(raw.claimed),
        optional=bool(raw.optional),
        ends_run=bool(raw.ends_run),
        upstreams=from_json(raw.upstreams or "[]"),
        gates=[Gate(*gate) for gate in from_json(raw.gates or "[]")],
        history=list(map(PastAttempt._make, from_json(raw.history or "[]"))),
    )
    return record
