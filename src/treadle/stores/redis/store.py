"""The operations of the Redis store that write.

Each is decided by one script. Where that leaves a backlog of sweeps, the method works it off
before it returns; if the process dies first, any worker does.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from operator import attrgetter
from threading import Event
from typing import Any

from treadle.events.logs import logger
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
from treadle.model.time import MINUTE, Micros
from treadle.stores.contract import FORMAT, Clock, Opener, Standby
from treadle.stores.listener import Hear, Listener
from treadle.stores.redis import uploads, wakeups
from treadle.stores.redis.reader import RedisReader
from treadle.stores.redis.refusals import Denied, OutOfMemory
from treadle.stores.redis.replies import claims_in, events_in
from treadle.stores.redis.scopes import Scopes
from treadle.stores.redis.server import REPLY_TIMEOUT, Server
from treadle.stores.redis.settings import client_with, plain_settings
from treadle.stores.redis.transfer import RedisTransfer
from treadle.stores.redis.uploads import chunks
from treadle.stores.support import batch_of, receipts_for
from treadle.support.batching import batches

STAGES_KEPT = 10 * MINUTE
"""How long after its last write an upload counts as abandoned."""

_requests = count()


def _next_request() -> str:
    """A serial number, padded so that a later one also sorts later as text.

    The clock orders it after those of earlier processes. The count makes it rise between two ticks.
    """
    return f"{time.monotonic_ns() + next(_requests):020}"


def _open_with(settings: dict[str, Any], namespace: str) -> "RedisStore":
    return RedisStore(client_with(settings, REPLY_TIMEOUT), namespace, create=False)


class RedisStore(RedisReader):
    """`batch` is about how many jobs one script deals with, while Redis serves nobody else.

    `volatile` lets it enqueue on a server that does not persist its writes.
    """

    def __init__(
        self,
        source: object,
        namespace: str,
        *,
        create: bool = True,
        clock: Clock | None = None,
        batch: int = 1000,
        volatile: bool = False,
    ) -> None:
        self._server = Server(source, namespace, create, clock, batch)
        self._source, self._namespace, self._clock = source, namespace, clock
        self._batch = batch
        self._scopes = Scopes()
        self._volatile = volatile or None
        self._stopped: set[str] = set()
        """The workers that get no claims for lack of memory."""
        self.location = self._server.location

    def _sweep(self, roots: list[str]) -> list[StoredEvent]:
        events = []
        while roots:
            (roots, _), *recorded = self._server.run("sweep", roots=roots)
            events += events_in(recorded)
        return events

    def _change(self, script: str, /, **args: Any) -> tuple[Any, list[StoredEvent]]:
        (value, begun), *recorded = self._server.run(script, **args)
        return value, events_in(recorded) + self._sweep(begun)

    def enqueue(self, jobs: Sequence[NewJob]) -> list[Receipt]:
        self._server.review_settings()
        if len(jobs) == 1 and (job := uploads.ordinary(jobs[0])):
            self._server.run("enqueue_one", job=job, volatile=self._volatile)
            merged = []
        elif len(pieces := chunks(jobs, self._batch, uploads.job_bytes)) == 1:
            listed, attached = uploads.detached(jobs)
            merged = self._server.run("enqueue", *attached, jobs=listed, volatile=self._volatile)
        else:
            merged = self._bulk(pieces)
        return receipts_for(jobs, merged)

    def _bulk(self, pieces: Sequence[Sequence[NewJob]]) -> list[tuple[int, str]]:
        staged = uploads.stage(
            self._server, "stage_jobs", map(uploads.detached, pieces), volatile=self._volatile
        )
        stage = staged["stage"]
        try:
            self._server.run("publish", list=staged, volatile=self._volatile)
        except OutOfMemory:
            self._server.run("abandon", stage=stage)
            raise
        while self._server.run("sweep", roots=[stage], quiet=True)[0][0]:
            pass
        if not any(job.unique for piece in pieces for job in piece):
            return []
        return [pair for chunk in self._server.run("receipts", stage=stage) for pair in chunk]

    def require_durable(self) -> None:
        self._server.review_settings()
        self._server.run("durability", volatile=self._volatile)

    def cancel_many(self, ids: Sequence[str], request: str, reason: str) -> ChangedMany:
        answers, events = self._change("cancel", ids=ids, request=request, reason=reason)
        return ChangedMany(list(map(Answer, answers)), events)

    def wake(self, ids: Sequence[str]) -> None:
        for some in batches(ids, self._batch):
            self._change("wake", ids=some)

    def redrive_many(self, ids: Sequence[str], request: str, *, restart: bool) -> ChangedMany:
        answers, events = self._change("redrive", ids=ids, request=request, restart=restart)
        return ChangedMany(list(map(Answer, answers)), events)

    def reschedule(self, job_id: str, at: Micros) -> Answer:
        return Answer(self._change("reschedule", id=job_id, at=at)[0])

    def drain(self, name: str | None, queue: str | None, limit: int) -> list[str]:
        ids: list[str] = []
        while (wanted := min(limit - len(ids), self._batch)) > 0:
            drained, _ = self._change("drain", name=name, queue=queue, limit=wanted)
            ids += drained
            if len(drained) < wanted:
                break
        return ids

    def exchange(
        self,
        worker: str,
        scope: Scope,
        free: int,
        outcomes: Sequence[ClaimOutcome] = (),
        updates: Sequence[ProgressUpdate] = (),
        active: Sequence[tuple[str, int]] | None = None,
    ) -> Exchanged:
        events: list[StoredEvent] = []
        parts = chunks(outcomes, len(outcomes), attrgetter("rough_size"))
        while True:
            batch = parts.pop(0) if parts else ()
            last = not parts
            reports, attached = uploads.reports(self._server, batch)
            attempt = partial(
                self._server.run, "exchange", *attached, worker=worker, request=_next_request(),
                outcomes=reports, scope=self._scopes.encode(worker, scope),
                updates=updates, active=active if last else None,
            )  # fmt: skip
            # Redis checks its memory before every script anyway, so asking this way costs nothing.
            try:
                answer, full = attempt(free=free if last else 0, needs_room=True), None
            except OutOfMemory:  # Outcomes are stored all the same: the work has been done.
                full = self._server.lack_of_room(sum(outcome.rough_size for outcome in batch))
                answer = attempt(free=free if last and not full else 0)
            (reply, begun), payloads, *recorded = answer
            events += events_in(recorded, routine=scope.routine_events)
            if reply["lacks_names"]:
                self._scopes.forget(worker)
            elif last and not reply["deferred"]:
                break
            events += self._sweep(begun)
            updates = ()
        if full or self._stopped:
            self._log_change(worker, full)
        return Exchanged(
            claims=claims_in(reply["claims"], payloads),
            revoked=list(map(tuple, reply["revoked"])),
            events=events,
            wake_in=int(reply["wake_in"]) if "wake_in" in reply else None,
        )

    def _log_change(self, worker: str, full: str | None) -> None:
        if full and worker not in self._stopped:
            self._stopped.add(worker)
            logger.warning("worker %s has stopped claiming jobs: %s", worker, full)
        elif not full and worker in self._stopped:
            self._stopped.remove(worker)
            logger.warning("worker %s claims jobs again, as Redis has room", worker)

    def why_full(self) -> str | None:
        return self._server.lack_of_room(0)

    def fire_timers(self) -> Sequence[StoredEvent]:
        try:
            return self._change("fire_timers")[1]
        except Denied:  # Readers fire timers in passing, and their user may be read-only.
            return ()

    def heartbeat(self, worker: str, info: Document, lease: Micros) -> Micros:
        return int(self._server.run("heartbeat", worker=worker, info=info, lease=lease))

    def renew(self, worker: str, lease: Micros) -> None:
        self._server.run("renew", worker=worker, lease=lease)

    def opener(self) -> Opener | None:
        if self._clock:
            return None
        if isinstance(self._source, str):
            return partial(RedisStore, self._source, self._namespace, create=False)
        settings = plain_settings(self._source, self._server.prefix)
        return partial(_open_with, settings, self._namespace)

    def mark_stopping(self, worker: str) -> None:
        self._server.run("mark_stopping", worker=worker)

    def retire(self, worker: str, *, crashed: bool) -> Sequence[StoredEvent]:
        self._scopes.forget(worker)
        return self._change("retire", worker=worker, crashed=crashed)[1]

    def rescue(self, as_of: Micros | None = None) -> Sequence[StoredEvent]:
        more, events = self._change("rescue", as_of=as_of)
        while more:
            more, others = self._change("rescue", as_of=as_of)
            events += others
        return events

    def acquire(self, job_id: str, token: int, gate: Gate, holder: str) -> bool:
        return bool(self._server.run("acquire", id=job_id, token=token, gate=gate, holder=holder))

    def release(self, job_id: str, key: str, holder: str) -> None:
        self._server.run("release", id=job_id, key=key, holder=holder)

    def listen(self, wake: Callable[[], None], idle: Event | None = None) -> Callable[[], None]:
        connect = partial(wakeups.Channel, self._server.client, f"{self._server.prefix}wakeups")
        return Listener(connect, lambda _: wake(), idle).stop

    def standby(self) -> Standby | None:
        return self._server.standby()

    def watch(self, hear: Hear) -> Callable[[], None]:
        connect = partial(wakeups.Channel, self._server.client, f"{self._server.prefix}hints")
        return Listener(connect, hear).stop

    def pause_queue(self, name: str, paused: bool) -> None:
        self._server.run("set_queue", name=name, setting="paused", value=paused)

    def limit_queue(self, name: str, concurrency: int | None) -> None:
        self._server.run("set_queue", name=name, setting="concurrency", value=concurrency)

    def set_limits(self, changes: Sequence[LimitChange]) -> Sequence[StoredEvent]:
        return self._change("set_limits", changes=changes)[1]

    def change_documents(
        self, changes: Sequence[DocumentChange], *, together: bool = False, new_work: bool = False
    ) -> list[bool]:
        # On a full server, a worker can still declare schedules and an operator can pause them.
        needs_room = new_work or any(change.jobs for change in changes)
        if new_work:
            self._server.review_settings()
        run = partial(
            self._change, "change_documents", together=together, needs_room=needs_room,
            new_work=new_work, volatile=self._volatile,
        )  # fmt: skip
        pieces = chunks(changes, self._batch, lambda change: len(change.jobs), self._batch)
        return [
            made for some in ([changes] if together else pieces) for made in run(changes=some)[0]
        ]

    def delete(self, ids: Sequence[str]) -> int:
        return sum(self._change("delete", ids=some)[0] for some in batches(ids, self._batch))

    def prune(self, age: Micros, states: Sequence[str], limit: int) -> int:
        total = 0
        for state in states:
            passed = 0
            while total < limit:
                (deleted, spared), _ = self._change(
                    "prune", state=state, age=age, spared=passed, limit=limit - total
                )
                total, passed = total + deleted, passed + spared
                if deleted + spared < self._batch:
                    break
        return total

    def trim(self, cursors: Sequence[str] = ()) -> int:
        kept_from = min(map(batch_of, cursors), default=None)
        return int(self._server.run("trim", stages_kept=STAGES_KEPT, kept_from=kept_from))

    def migrate(self) -> int:
        self._server.check()
        return FORMAT

    def transfer(self) -> RedisTransfer:
        return RedisTransfer(self._server, self._read, self._sweep, self._volatile)

    @property
    def native(self) -> Any:
        return self._server.client

    def close(self) -> None:
        self._server.close()
