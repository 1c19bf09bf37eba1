"""The operations of the SQLite store that write. Each is one `BEGIN IMMEDIATE` transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from threading import Event
from typing import Any, TypeVar, cast

from treadle.model.documents import DocumentChange
from treadle.model.exchanges import ClaimOutcome, Exchanged, ProgressUpdate, Scope
from treadle.model.records import (
    Answer,
    ChangedMany,
    Document,
    Gate,
    LimitChange,
    NewJob,
    Receipt,
    StoredEvent,
)
from treadle.model.time import Micros, system_clock
from treadle.stores.contract import FORMAT, Clock, Opener, Writer
from treadle.stores.listener import Hear
from treadle.stores.sqlite import cleanup, documents, enqueue, limits, requests, workers
from treadle.stores.sqlite.claims import claim
from treadle.stores.sqlite.database import Database
from treadle.stores.sqlite.events import without_routine
from treadle.stores.sqlite.ledger import Ledger
from treadle.stores.sqlite.lifecycle import Lifecycle
from treadle.stores.sqlite.reader import SqliteReader
from treadle.stores.sqlite.transfer import SqliteTransfer
from treadle.stores.sqlite.wakeups import HINTS, WORK, Wakeups
from treadle.stores.support import batch_of

F = TypeVar("F", bound=Callable[..., Any])


def _writes(operation: F) -> F:
    """Marks a method that takes the write lock, which `writing_through` hands to its writer."""

    @wraps(operation)
    def write(self: "SqliteStore", *args: object, **kwargs: object) -> Any:
        if not self._writers:
            return operation(self, *args, **kwargs)
        here = partial(operation, self, *args, **kwargs)
        for writer in self._writers[:]:  # Each writer makes the write, or passes it on.
            here = partial(writer, here, operation.__name__, args, kwargs)
        return here()

    return cast(F, write)


class SqliteStore(SqliteReader):
    def __init__(
        self, path: Path | None, namespace: str, *, create: bool = True, clock: Clock | None = None
    ) -> None:
        self._database = Database(path, namespace, create)
        self._wakeups = Wakeups(path)
        self._clock = clock or system_clock
        self._writers: list[Writer] = []
        self._opener = (
            partial(SqliteStore, path, namespace, create=False) if path and not clock else None
        )
        self.location = self._database.location

    def is_held_by_this_thread(self) -> bool:
        return self._database.is_held_by_this_thread()

    def opener(self) -> Opener | None:
        return self._opener

    @contextmanager
    def writing_through(self, writer: Writer) -> Iterator[None]:
        if not self._opener:  # No other process could make the write.
            yield
            return
        self._writers.append(writer)
        try:
            yield
        finally:
            self._writers.remove(writer)

    @contextmanager
    def _change(self) -> Iterator[Lifecycle]:
        with self._database.write() as sql:
            life = Lifecycle(Ledger(sql, self._clock()))
            yield life
            life.flush()
            life.ledger.close()
        if life.ledger.wake_workers or life.ledger.queued:
            self._wakeups.wake_workers()
        if life.ledger.hints:
            self._wakeups.tell_waiters(life.ledger.hints)

    @_writes
    def enqueue(self, jobs: Sequence[NewJob]) -> list[Receipt]:
        if not enqueue.are_ordinary(jobs):
            with self._change() as life:
                return enqueue.enqueue(life, jobs)
        with self._database.write() as sql:
            receipts = enqueue.enqueue_ordinary(sql, jobs, self._clock())
        self._wakeups.wake_workers()
        return receipts

    @_writes
    def cancel_many(self, ids: Sequence[str], request: str, reason: str) -> ChangedMany:
        with self._change() as life:
            answers = requests.cancel(life, ids, request, reason)
        return ChangedMany(answers, life.ledger.events)

    @_writes
    def wake(self, ids: Sequence[str]) -> None:
        with self._change() as life:
            life.ledger.load(ids)
            for row in filter(None, map(life.ledger.find, ids)):
                life.wake(row)

    @_writes
    def redrive_many(self, ids: Sequence[str], request: str, *, restart: bool) -> ChangedMany:
        with self._change() as life:
            answers = requests.redrive(life, ids, request, restart)
        return ChangedMany(answers, life.ledger.events)

    @_writes
    def reschedule(self, job_id: str, at: Micros) -> Answer:
        with self._change() as life:
            return requests.reschedule(life, job_id, at)

    @_writes
    def drain(self, name: str | None, queue: str | None, limit: int) -> list[str]:
        with self._change() as life:
            rows = life.ledger.select("rows_scheduled", name, queue, limit)
            for row in rows:
                life.make_due(row, min(row.run_at, life.now))
        return [row.id for row in rows]

    @_writes
    def exchange(
        self,
        worker: str,
        scope: Scope,
        free: int,
        outcomes: Sequence[ClaimOutcome] = (),
        updates: Sequence[ProgressUpdate] = (),
        active: Sequence[tuple[str, int]] | None = None,
    ) -> Exchanged:
        asked_at = self._clock()
        with self._change() as life:
            ledger = life.ledger
            if updates:
                life.save_updates(worker, updates)
            life.settle(worker, outcomes)
            if active is not None:
                workers.release_strays(life, worker, active)
            life.fire_timers()
            revoked = workers.revoked(life, worker, active) if active else []
            claims, more = claim(ledger, worker, scope, free) if free else ([], False)
            due = life.now if more else ledger.sql.value("next_timer")
        wake_in = None if due is None else max(0, due - life.now)
        events = ledger.events if scope.routine_events else without_routine(ledger.events)
        # Jobs are claimed in order of arrival, so the last tells whether any came during the wait.
        crowded = bool(claims) and asked_at < claims[-1].run_at < life.now
        return Exchanged(claims, revoked, events, wake_in, crowded)

    @_writes
    def fire_timers(self) -> Sequence[StoredEvent]:
        with self._change() as life:
            life.fire_timers()
        return life.ledger.events

    @_writes
    def heartbeat(self, worker: str, info: Document, lease: Micros) -> Micros:
        with self._database.write() as sql:
            now = self._clock()
            sql.run("heartbeat", worker, now, now + lease, info)
        return now

    @_writes
    def renew(self, worker: str, lease: Micros) -> None:
        with self._database.write() as sql:
            sql.run("renew", worker=worker, now=self._clock(), lease=lease)

    @_writes
    def mark_stopping(self, worker: str) -> None:
        with self._database.write() as sql:
            sql.run("mark_stopping", worker)

    @_writes
    def retire(self, worker: str, *, crashed: bool) -> Sequence[StoredEvent]:
        with self._change() as life:
            workers.retire(life, worker, crashed=crashed)
        return life.ledger.events

    @_writes
    def rescue(self, as_of: Micros | None = None) -> Sequence[StoredEvent]:
        with self._change() as life:
            as_of = min(as_of or life.now, life.now)  # The clock may have stepped back.
            for worker in life.ledger.sql.json("lost_workers", as_of):
                workers.retire(life, worker, crashed=True)
        return life.ledger.events

    @_writes
    def acquire(self, job_id: str, token: int, gate: Gate, holder: str) -> bool:
        with self._change() as life:
            row, sql = life.ledger.find(job_id), life.ledger.sql
            if not (row and row.claimed and row.token == token):
                return False
            holders = sql.json("holders_of", gate.key)
            if holder not in holders and len(holders) >= gate.size:
                return False
            sql.feed("take_slots", [(gate.key, holder, row.seq, gate.size)])
            return True

    @_writes
    def release(self, job_id: str, key: str, holder: str) -> None:
        with self._database.write() as sql:
            sql.run("free_slot", key, job_id, holder)

    def listen(self, wake: Callable[[], None], idle: Event | None = None) -> Callable[[], None]:
        return self._wakeups.listen(WORK, lambda _: wake(), idle)

    def watch(self, hear: Hear) -> Callable[[], None]:
        return self._wakeups.listen(HINTS, hear)

    @_writes
    def pause_queue(self, name: str, paused: bool) -> None:
        with self._database.write() as sql:
            sql.run("pause_queue", name, paused)
        self._wakeups.wake_workers()

    @_writes
    def limit_queue(self, name: str, concurrency: int | None) -> None:
        with self._database.write() as sql:
            sql.run("limit_queue", name, concurrency)
        self._wakeups.wake_workers()

    @_writes
    def set_limits(self, changes: Sequence[LimitChange]) -> Sequence[StoredEvent]:
        with self._change() as life:
            limits.set_limits(life.ledger, changes)
        return life.ledger.events

    @_writes
    def change_documents(
        self, changes: Sequence[DocumentChange], *, together: bool = False, new_work: bool = False
    ) -> list[bool]:
        with self._change() as life:
            return documents.change_all(life, changes, together)

    @_writes
    def delete(self, ids: Sequence[str]) -> int:
        with self._change() as life:
            deleted = cleanup.delete(life.ledger, ids)
        self._database.erase_deleted()
        return deleted

    @_writes
    def prune(self, age: Micros, states: Sequence[str], limit: int) -> int:
        with self._change() as life:
            deleted = cleanup.prune(life.ledger, age, states, limit)
        if not deleted:  # Callers repeat until then, so a long cleanup pays for this once.
            self._database.erase_deleted()
        return deleted

    @_writes
    def trim(self, cursors: Sequence[str] = ()) -> int:
        kept_from = min(map(batch_of, cursors), default=None)
        with self._database.write() as sql:
            return sql.run("trim", now=self._clock(), kept_from=kept_from)

    def migrate(self) -> int:
        with self._database.read():
            return FORMAT

    def transfer(self) -> SqliteTransfer:
        return SqliteTransfer(self._database, self._clock)

    @property
    def native(self) -> Any:
        with self._database.write() as sql:
            return sql.connection

    def close(self) -> None:
        self._database.close()
        self._wakeups.close()
