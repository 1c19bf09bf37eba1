"""The operations of the SQLite store that write. Each is one `BEGIN IMMEDIATE` transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from treadle.model.records import (
    Answer,
    Changed,
    Document,
    Exchanged,
    Fact,
    Gate,
    NewJob,
    Note,
    Outcome,
    Receipt,
    ScheduleChange,
    Scope,
    Verdict,
)
from treadle.model.states import REDRIVABLE, State
from treadle.model.time import Micros, system_clock
from treadle.stores.contract import ACTIVITY_KEPT, EVENTS_KEPT, Clock
from treadle.stores.sqlite import intake
from treadle.stores.sqlite.claims import claim
from treadle.stores.sqlite.database import Database
from treadle.stores.sqlite.doorbell import Doorbell
from treadle.stores.sqlite.ledger import BATCH, Ledger
from treadle.stores.sqlite.lifecycle import Lifecycle
from treadle.stores.sqlite.reader import SqliteReader


class SqliteStore(SqliteReader):
    def __init__(
        self, path: Path | None, namespace: str, *, create: bool = True, clock: Clock | None = None
    ) -> None:
        self._database = Database(path, namespace, create)
        self._doorbell = Doorbell(path)
        self._clock = clock or system_clock
        self.location = self._database.location

    @contextmanager
    def _change(self) -> Iterator[Lifecycle]:
        with self._database.write() as sql:
            life = Lifecycle(Ledger(sql, self._clock()))
            yield life
            life.flush()
            life.ledger.close()
        if life.ledger.news:
            self._doorbell.ring()

    def enqueue(self, jobs: Sequence[NewJob]) -> list[Receipt]:
        with self._change() as life:
            return intake.enqueue(life, jobs)

    def cancel(self, job_id: str, request: str) -> Changed:
        with self._change() as life:
            row = life.ledger.find(job_id)
            if not row:
                return Changed(Answer.MISSING)
            if life.ledger.sql.value("request_and_key", job_id) != request:
                if row.finished_at is not None:
                    return Changed(Answer.WRONG_STATE)
                life.ledger.write(row, request=request)
                life.cancel(row)
        return Changed(Answer.DONE, life.ledger.facts)

    def redrive(self, job_id: str, request: str, *, restart: bool) -> Changed:
        with self._change() as life:
            row, sql = life.ledger.find(job_id), life.ledger.sql
            if not row:
                return Changed(Answer.MISSING)
            [(last_request, key)] = sql.rows("request_and_key", job_id)
            if last_request == request:
                return Changed(Answer.DONE)
            if row.parent:
                return Changed(Answer.IS_STEP)
            if row.state not in REDRIVABLE:
                return Changed(Answer.WRONG_STATE)
            if key:
                holders = sql.json("key_holders", keys=[key], now=life.now)
                if holders and holders[key][0] != job_id:
                    return Changed(Answer.KEY_TAKEN)
                sql.run("take_keys", {key: job_id})
            life.ledger.write(row, request=request)
            life.redrive(row, restart)
        return Changed(Answer.DONE, life.ledger.facts)

    def drain(self, name: str | None, queue: str | None, limit: int) -> list[str]:
        with self._change() as life:
            rows = life.ledger.select("rows_scheduled", name, queue, limit)
            for row in rows:
                life.make_due(row, min(row.run_at, life.now))
        return [row.id for row in rows]

    def exchange(
        self,
        worker: str,
        scope: Scope,
        free: int,
        outcomes: Sequence[Outcome] = (),
        notes: Sequence[Note] = (),
        held: Sequence[tuple[str, int]] | None = None,
    ) -> Exchanged:
        with self._change() as life:
            ledger = life.ledger
            life.note(worker, notes)
            life.settle(worker, outcomes)
            life.tick()
            revoked = [] if held is None else _audit(life, worker, held)
            claims, more = claim(ledger, worker, scope, free) if free else ([], False)
            due = life.now if more else ledger.sql.value("next_timer")
        wake_in = None if due is None else max(0, due - life.now)
        return Exchanged(claims, revoked, ledger.facts, wake_in)

    def tick(self) -> Sequence[Fact]:
        with self._change() as life:
            life.tick()
        return life.ledger.facts

    def heartbeat(self, worker: str, info: Document, lease: Micros) -> Micros:
        with self._database.write() as sql:
            now = self._clock()
            sql.run("heartbeat", worker, now, now + lease, info)
        return now

    def retire(self, worker: str, *, crashed: bool) -> Sequence[Fact]:
        with self._change() as life:
            _retire(life, worker, Verdict.CRASHED if crashed else Verdict.RELEASED)
        return life.ledger.facts

    def rescue(self) -> Sequence[Fact]:
        with self._change() as life:
            for worker in life.ledger.sql.json("lost_workers", life.now):
                _retire(life, worker, Verdict.CRASHED)
        return life.ledger.facts

    def acquire(self, job_id: str, token: int, gate: Gate, holder: str) -> bool:
        with self._change() as life:
            row, sql = life.ledger.find(job_id), life.ledger.sql
            if not (row and row.claimed and row.token == token):
                return False
            holders = sql.json("holders_of", gate.key)
            if holder not in holders and len(holders) >= gate.size:
                return False
            sql.run("take_slots", [(gate.key, job_id, holder, gate.size)])
            return True

    def release(self, job_id: str, key: str, holder: str) -> None:
        with self._database.write() as sql:
            sql.run("free_slot", key, job_id, holder)

    def listen(self, wake: Callable[[], None]) -> Callable[[], None]:
        return self._doorbell.listen(wake)

    def pause_queue(self, name: str, paused: bool) -> None:
        with self._database.write() as sql:
            sql.run("pause_queue", name, paused)
        self._doorbell.ring()

    def limit_queue(self, name: str, concurrency: int | None) -> None:
        with self._database.write() as sql:
            sql.run("limit_queue", name, concurrency)
        self._doorbell.ring()

    def change_schedules(self, changes: Sequence[ScheduleChange]) -> list[bool]:
        with self._change() as life:
            return [_change_schedule(life, change) for change in changes]

    def delete(self, ids: Sequence[str]) -> int:
        return self._delete("deletable_by_id", ids=list(ids))

    def prune(self, age: Micros, states: Sequence[str], limit: int) -> int:
        return self._delete("deletable_by_age", age=age, states=list(states), most=limit)

    def _delete(self, statement: str, **values: object) -> int:
        with self._change() as life:
            ledger = life.ledger
            if jobs := ledger.sql.json(statement, now=life.now, **values):
                ledger.delete(jobs, [brood for *_, brood, _, _ in jobs if brood])
                ledger.sql.run("drop_keys", [(key, job_id) for *_, key, job_id in jobs if key])
        return len(jobs)

    def trim(self) -> int:
        with self._database.write() as sql:
            return sql.run(
                "trim", now=self._clock(), events_kept=EVENTS_KEPT, activity_kept=ACTIVITY_KEPT,
                most=BATCH,
            )  # fmt: skip

    def migrate(self) -> int:
        with self._database.read() as sql:
            return int(sql.value("version"))

    @property
    def native(self) -> Any:
        with self._database.write() as sql:
            return sql.connection

    def close(self) -> None:
        self._database.close()


def _audit(life: Lifecycle, worker: str, held: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
    """Release the claims that the worker does not know of, and return those that it has lost."""
    rows = life.ledger.select("rows_of_worker", worker)
    running = {(row.id, row.token) for row in rows if row.state == State.RUNNING}
    known = set(held)
    unknown = [(row.id, row.token) for row in rows if (row.id, row.token) not in known]
    life.settle(worker, [Outcome(job_id, token, Verdict.RELEASED) for job_id, token in unknown])
    return [claim for claim in held if claim not in running]


def _retire(life: Lifecycle, worker: str, verdict: Verdict) -> None:
    rows = life.ledger.select("rows_of_worker", worker)
    life.settle(worker, [Outcome(row.id, row.token, verdict) for row in rows])
    life.ledger.sql.run("forget_worker", worker)


def _change_schedule(life: Lifecycle, change: ScheduleChange) -> bool:
    sql = life.ledger.sql
    found = sql.value("schedule_revision", change.name)
    if found != change.expected:
        return bool(found == change.revision)
    if change.body is None:
        sql.run("drop_schedule", change.name)
    else:
        sql.run("save_schedule", change.name, change.revision, change.due_at, change.body)
    life.ledger.facts += change.facts
    if change.jobs:
        intake.enqueue(life, change.jobs)
    return True
