"""The SQLite store's part in a copy."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple, fields
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from treadle.model.queries import NameActivity
from treadle.model.time import Micros
from treadle.stores.contract import FORMAT, Clock
from treadle.stores.sqlite.database import Database
from treadle.stores.sqlite.events import write_events
from treadle.stores.sqlite.gates import Traffic
from treadle.stores.sqlite.ledger import Ledger, Row
from treadle.stores.sqlite.tallies import Tallies
from treadle.stores.transfer import Counters, Moment, Part, Transfer, WholeJob, paged
from treadle.support.documents import as_json

_LISTS = ("history", "unique_key", "gates", "upstreams", "dependents", "slots")
"""The fields of a job that are JSON in its tables."""
_IN_OTHER_TABLES = (
    "payload", "options", "plan", "took_key", "joined_at", "place", "has_output",
)  # fmt: skip
_AS_THEY_ARE = [x.name for x in fields(WholeJob) if x.name not in (*_LISTS, *_IN_OTHER_TABLES)]
_as_they_are = attrgetter(*_AS_THEY_ARE)


class SqliteTransfer(Transfer):
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    def identity(self) -> str:
        with self._database.read() as sql:
            path = sql.connection.filename
        if not path:
            return f"memory {id(self._database)}"
        file = Path(path).stat()
        return f"{file.st_dev} {file.st_ino} {self._database.namespace}"

    def _pages(self, part: str) -> Iterator[Sequence[Mapping[str, Any]]]:
        after = None
        while page := self._page(part, after):
            after = page[-1]["cursor"]
            yield page

    def _page(self, part: str, after: object) -> list[dict[str, Any]]:
        with self._database.read() as sql, closing(sql.stream(f"export_{part}", after)) as rows:
            if not (first := next(rows, None)):
                return []
            names = [name for name, _ in rows.get_description()]  # Only while it is at a row.
            found = next(paged(chain([first], rows), _weight))
        page = [dict(zip(names, row, strict=True)) for row in found]
        for job in page if part == WholeJob.part else ():
            job |= {name: from_json(job[name]) or None for name in _LISTS if job[name]}
        return page

    def activity_in(self, minute: Micros) -> list[NameActivity]:
        with self._database.read() as sql:
            return list(map(NameActivity._make, sql.rows("activity_in", minute)))

    def stopping_workers(self) -> list[str]:
        with self._database.read() as sql:
            return list(sql.json("stopping_workers"))

    def expect(self, ticket: int) -> None:
        self._database.expect(ticket)

    def begin(self, ticket: int) -> bool:
        with self._database.write() as sql:
            if sql.value("version") == FORMAT and sql.value("is_in_use"):
                return False
            for table in sql.json("tables_with_contents", self._database.namespace):
                sql.filled(table=table).run("empty_table")
            sql.run("set_version", ticket)
        self.expect(ticket)
        return True

    def add(self, records: Sequence[Any]) -> None:
        first: Part = records[0]
        with self._database.write() as sql:
            if isinstance(first, WholeJob):
                _add_jobs(Ledger(sql, self._clock()), records)
            elif isinstance(first, Moment):
                for moment in records:
                    write_events(sql, moment.events, moment.time)
            else:
                sql.feed(f"import_{first.part}", list(map(astuple, records)))

    def finish(self, counters: Counters) -> None:
        with self._database.write() as sql:
            sql.run("skip_positions", counters.position)  # The other numbers follow the rows.
            sql.run("set_version", FORMAT)
        self.expect(FORMAT)


def _weight(row: Sequence[object]) -> int:
    return sum([len(value) for value in row if type(value) is str])


def _add_jobs(ledger: Ledger, jobs: Sequence[WholeJob]) -> None:
    sql, traffic, tallies = ledger.sql, Traffic(ledger), Tallies(ledger.sql)
    rows, inputs = [], []
    for job in jobs:
        row = Row(
            job.seq, job.id, job.name, job.kind, job.queue, job.priority, job.state, job.phase,
            job.run_at, job.expires_in, job.gates, job.deadline, reserved_for=job.reserved_for,
        )  # fmt: skip
        traffic.join(row)
        lists = map(_json, (job.history, job.unique_key, job.gates))
        rows.append((row.lane, row.wake_at, *lists, *_as_they_are(job)))
        edges = map(_json, (job.upstreams, job.dependents or (job.parent and [])))
        inputs.append((job.seq, job.payload, job.options, job.plan, *edges))
    sql.filled(columns=", ".join(_AS_THEY_ARE)).feed("import_jobs", rows)
    sql.feed("import_inputs", inputs)
    sql.run("take_keys", {x.unique_key.key: x.id for x in jobs if x.unique_key and x.took_key})
    slots = [(key, holder, x.seq, size) for x in jobs for key, holder, size in x.slots or ()]
    sql.feed("take_slots", slots)
    lined_up = [(x.place, x.gates[0].key, x.joined_at, x.seq) for x in jobs if x.gates and x.place]
    sql.feed("import_lines", lined_up)
    tallies.add([(None, x.state, x.queue, x.name, x.reserved_for) for x in jobs])
    tallies.save_counts()
    traffic.flush()


def _json(value: object) -> str | None:
    return None if value is None else as_json(value)
