"""The operations of the PostgreSQL store that write. Each is one call, and one transaction."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Event
from time import monotonic_ns
from typing import Any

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
from treadle.model.time import Micros
from treadle.stores.contract import FORMAT, Clock, Opener, Standby
from treadle.stores.listener import Hear, Listener
from treadle.stores.postgres.callers import runner_for
from treadle.stores.postgres.database import Database
from treadle.stores.postgres.packing import (
    Attachments,
    any_job,
    claims_in,
    events_in,
    names_in_scope,
    plain_jobs,
    reports,
)
from treadle.stores.postgres.reader import PostgresReader, origin_and_snapshot
from treadle.stores.postgres.schema import ORDER_HEEDED, Schema
from treadle.stores.postgres.source import Source
from treadle.stores.postgres.transfer import PostgresTransfer
from treadle.stores.postgres.wakeups import Notifications
from treadle.stores.postgres.wire import Deadline, decode, decode_with_texts, encode
from treadle.stores.support import receipts_for
from treadle.support.batching import batches
from treadle.support.errors import StoreUnavailable
from treadle.support.offloading import offload

MOST_BYTES = 64 * 2**20
"""Outcomes beyond this size go in several calls, as the server takes 256 MiB of JSON at most."""
_TRIES = count()
"""Keeps the numbers of exchanges apart where the clock ticks slowly."""
_MOST_LOCKS = 200
"""Each changed document takes a lock, and the server has room for only a few thousand."""


class PostgresStore(PostgresReader):
    def __init__(
        self, source: object, namespace: str, *, create: bool = True, clock: Clock | None = None
    ) -> None:
        self._source = Source(source)
        self._namespace, self._clock = namespace, clock
        self.location = self._source.location
        self._schema = Schema(namespace, self.location)
        self._database = Database(self._source, self._schema, create, clock)
        self._bookmarks: dict[str, object] = {}
        """By worker. `choose_alone`, in `sql/claims.sql`, explains them."""

    def enqueue(self, jobs: Sequence[NewJob]) -> list[Receipt]:
        return self._enqueue(jobs, yields=False) or []

    def enqueue_promptly(self, jobs: Sequence[NewJob]) -> list[Receipt] | None:
        return self._enqueue(jobs, yields=True)

    def _enqueue(self, jobs: Sequence[NewJob], *, yields: bool) -> list[Receipt] | None:
        if (plain := plain_jobs(jobs)) and self._database.enqueue_plain(*plain):
            return receipts_for(jobs, ())
        attachments = Attachments()
        request = encode({"jobs": [any_job(job, attachments) for job in jobs]})
        packed = attachments.packed()
        reply = self._database.repeat("enqueue", lambda: request, packed, yields=yields)
        return _receipts(jobs, decode(reply)) if reply else None

    def enqueue_within(self, connection: object, jobs: Sequence[NewJob]) -> Any:
        return self._within(connection, "enqueue", {"jobs": jobs}, partial(_receipts, jobs))

    def _within(
        self, connection: object, operation: str, given: dict[str, Any], read: Callable[[Any], Any]
    ) -> Any:
        """Call on the caller's connection, and `read` the reply. Async ones get a coroutine."""
        run, database = runner_for(connection), self._database

        def statement(arguments: str, clock: str) -> str:
            values = f"{FORMAT}, '{operation}', {arguments}::text::jsonb, {clock}::bigint"
            return f"SELECT {self._schema.name}.dispatch({values})"

        def send() -> Any:
            return run(connection, statement, encode(given).decode(), database.time())

        async def send_later() -> Any:
            if not database.prepared:
                await offload(database.prepare)
            return read(decode((await send()).encode()))

        if inspect.iscoroutinefunction(run):
            return send_later()
        database.prepare()
        return read(decode(send().encode()))

    def cancel_many(self, ids: Sequence[str], request: str, reason: str) -> ChangedMany:
        return self._request("cancel", ids, request=request, reason=reason)

    def wake(self, ids: Sequence[str]) -> None:
        self._call("wake", ids=ids)

    def redrive_many(self, ids: Sequence[str], request: str, *, restart: bool) -> ChangedMany:
        return self._request("redrive", ids, request=request, restart=restart)

    def _request(self, operation: str, ids: Sequence[str], **arguments: object) -> ChangedMany:
        """A job that was locked gets no answer among others, and is then asked for by itself."""
        answers, recorded = self._call(operation, ids=list(ids), **arguments)
        events = _events(recorded)
        for place, answer in enumerate(answers or ()):
            if answer is None:
                [answers[place]], recorded = self._call(operation, ids=[ids[place]], **arguments)
                events += _events(recorded)
        return ChangedMany(list(map(Answer, answers or ())), events)

    def reschedule(self, job_id: str, at: Micros) -> Answer:
        return Answer(self._call("reschedule", id=job_id, at=at))

    def drain(self, name: str | None, queue: str | None, limit: int) -> list[str]:
        return list(self._call("drain", name=name, queue=queue, limit=limit))

    def exchange(
        self,
        worker: str,
        scope: Scope,
        free: int,
        outcomes: Sequence[ClaimOutcome] = (),
        updates: Sequence[ProgressUpdate] = (),
        active: Sequence[tuple[str, int]] | None = None,
    ) -> Exchanged:
        attachments = Attachments()
        # A worker lists its claims several times a second, and then looks from the front again.
        bookmark = self._bookmarks.pop(worker, None)
        arguments = encode({
            "worker": worker, "free": free, "served": scope.queues, "root": scope.root,
            "turns": scope.order[-ORDER_HEEDED:], "caps": [x.most for x in scope.caps] or None,
            "routine_events": scope.routine_events, "updates": updates, "active": active,
            "last_bookmark": bookmark if active is None else None,
            "feedback": [(*x[:2], x.feedback) for x in outcomes if x.feedback],
            **reports(outcomes, attachments),
        })  # fmt: skip
        if len(arguments) + attachments.size > MOST_BYTES and (half := len(outcomes) // 2):
            first = self.exchange(worker, scope, 0, outcomes[:half], updates)
            rest = self.exchange(worker, scope, free, outcomes[half:], (), active)
            return rest._replace(events=[*first.events, *rest.events])
        names = names_in_scope(scope.names, tuple(cap.names for cap in scope.caps))
        calls: list[int] = []

        def numbered() -> bytes:
            calls.append(monotonic_ns() + next(_TRIES))
            rest = b'"names":%s,"first_call":%d,"this_call":%d}' % (names, calls[0], calls[-1])
            return b"%s,%s" % (arguments[:-1], rest)

        reply = self._database.repeat("exchange", numbered, attachments.packed())
        (claims, revoked, events, wake_in, bookmark), payloads = decode_with_texts(reply)
        if bookmark:
            self._bookmarks[worker] = bookmark
        return Exchanged(
            claims_in(claims, payloads),
            [(job_id, token) for job_id, token in revoked or ()],
            _events(events),
            wake_in,
        )

    def fire_timers(self) -> Sequence[StoredEvent]:
        return _events(self._call("fire_timers"))

    def heartbeat(self, worker: str, info: Document, lease: Micros) -> Micros:
        return int(self._call("heartbeat", worker=worker, info=info, lease=lease))

    def renew(self, worker: str, lease: Micros) -> None:
        self._call("renew", worker=worker, lease=lease)

    def opener(self) -> Opener | None:
        if self._clock:
            return None
        return partial(PostgresStore, self._source.conninfo(), self._namespace, create=False)

    def mark_stopping(self, worker: str) -> None:
        self._call("mark_stopping", worker=worker)

    def retire(self, worker: str, *, crashed: bool) -> Sequence[StoredEvent]:
        return _events(self._call("retire", worker=worker, crashed=crashed))

    def rescue(self, as_of: Micros | None = None) -> Sequence[StoredEvent]:
        return _events(self._call("rescue", as_of=as_of))

    def acquire(self, job_id: str, token: int, gate: Gate, holder: str) -> bool:
        return bool(self._call("acquire", id=job_id, token=token, gate=gate, holder=holder))

    def release(self, job_id: str, key: str, holder: str) -> None:
        self._call("release", id=job_id, key=key, holder=holder)

    def listen(self, wake: Callable[[], None], idle: Event | None = None) -> Callable[[], None]:
        connect = partial(Notifications.open, self._source, self._schema.channel)
        return Listener(connect, lambda _: wake(), idle).stop

    def standby(self) -> Standby:
        return self._database.standby()

    def watch(self, hear: Hear) -> Callable[[], None]:
        return Listener(partial(Notifications.open, self._source, self._schema.hints), hear).stop

    def pause_queue(self, name: str, paused: bool) -> None:
        self._call("pause_queue", name=name, paused=paused)

    def limit_queue(self, name: str, concurrency: int | None) -> None:
        self._call("limit_queue", name=name, concurrency=concurrency)

    def set_limits(self, changes: Sequence[LimitChange]) -> Sequence[StoredEvent]:
        return _events(self._call("set_limits", changes=changes))

    def change_documents(
        self, changes: Sequence[DocumentChange], *, together: bool = False, new_work: bool = False
    ) -> list[bool]:
        return [
            made
            for some in ([changes] if together else batches(changes, _MOST_LOCKS))
            for made in self._call("change_documents", changes=some, together=together)
        ]

    def create_documents_within(self, connection: object, changes: Sequence[DocumentChange]) -> Any:
        return self._within(connection, "create_documents", {"changes": changes}, bool)

    def delete(self, ids: Sequence[str]) -> int:
        return int(self._call("delete", ids=list(ids)))

    def prune(self, age: Micros, states: Sequence[str], limit: int) -> int:
        return int(self._call("prune", age=age, states=list(states), limit=limit))

    def trim(self, cursors: Sequence[str] = ()) -> int:
        return int(self._call("trim", places=list(map(origin_and_snapshot, cursors))))

    def migrate(self) -> int:
        self._database.migrate(Deadline())
        return FORMAT

    def migration_sql(self) -> str:
        found = 0
        # The statements that create a store can be printed with no access to its server.
        with suppress(StoreUnavailable):
            found = self._database.stored_format()
        return self._schema.sql(found)

    def transfer(self) -> PostgresTransfer:
        return PostgresTransfer(self._database)

    @property
    def native(self) -> Any:
        return self._database.native

    def close(self) -> None:
        self._database.close()


def _receipts(jobs: Sequence[NewJob], holders: dict[str, str]) -> list[Receipt]:
    return receipts_for(jobs, ((int(place), holder) for place, holder in holders.items()))


def _events(batches: list[Any] | None) -> list[StoredEvent]:
    return [event for batch in batches or () for event in events_in(batch)]
