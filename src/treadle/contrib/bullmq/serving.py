"""Node adds, Treadle runs.

A worker claims a BullMQ job and writes a *receipt* into it: the id under which it then enqueues a
Treadle job. It keeps the lock while any worker runs that job, and finishes the BullMQ job with the
outcome. If it dies, the job stalls, and whoever claims it next finds the receipt and carries on.
"""

import re
import time
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from redis import RedisError

from treadle.client.calls import Call
from treadle.contrib.bullmq.connection import Connection, milliseconds, old_version_refusal
from treadle.contrib.bullmq.held import Change, Held
from treadle.contrib.bullmq.queue_loop import QueueLoop
from treadle.contrib.bullmq.routes import Route
from treadle.contrib.bullmq.ticks import next_tick
from treadle.events.bus import announce_enqueued
from treadle.events.logs import logger
from treadle.jobs.options import load_stored
from treadle.model.failures import describe, error_of
from treadle.model.ids import new_id
from treadle.model.records import NewJob, Record, StoredEvent
from treadle.model.states import FINISHED, State
from treadle.runtime.companions import Station
from treadle.runtime.registry import Registry
from treadle.serialization.codec import MAX_VALUE
from treadle.support.errors import FormatTooNew, StoreUnavailable, UsageError
from treadle.support.text import clipped, printable, suggestion
from treadle.worker.service import RETRY_PAUSE, guarded
from treadle.workflows.results import load_result

MOST_STALLS = 25
"""A stall is a death of the worker that held the lock, and seldom the job's fault. A job is failed
only if it has stalled this often without getting as far as the store."""
_BATCH = 500
_QUICK_POLL, _SLOW_POLL = 0.1, 0.5
"""Seconds between reads of the held jobs: while any is moving, and while all are queued."""


class Server(QueueLoop):
    """Serves one queue in one worker."""

    def __init__(
        self, connection: Connection, route: Route, registry: Registry, station: Station
    ) -> None:
        self._worker = f"treadle-{station.worker}"
        # Node's `getWorkers()` knows a worker by this name.
        name = f"{route.prefix}:{b64encode(route.name.encode()).decode()}:w:{self._worker}"
        super().__init__(connection, route.keys, _as_client_name(name))
        self._route, self._registry, self._station = route, registry, station
        self._store = station.store
        self._held: dict[str, Held] = {}
        """By BullMQ id. Each is also in one of the next two."""
        self._unstored: list[tuple[Held, NewJob]] = []
        self._following: dict[str, list[Held]] = {}
        """By Treadle id. A debounce merges several into one job."""
        self._ended: deque[str] = deque()
        self._changes: list[Change] = []
        """They are kept until an exchange with them has succeeded."""
        self._claim_at = self._poll_at = self._renew_at = 0.0
        self._old_version: str | None = None

    def refuse_old_version(self) -> None:
        """If Redis is away, the check is left to each exchange."""
        try:
            version = self._connection.run("inspect", queue=self._queue).get("old_version")
        except RedisError:
            return
        if version:
            raise old_version_refusal(self._route.name, version)

    def notice(self, events: Sequence[StoredEvent]) -> None:
        following = self._following
        if ended := [x.job_id for x in events if x.what in FINISHED and x.job_id in following]:
            self._ended.extend(ended)
            self.wake()

    def is_idle(self) -> bool:
        if self._old_version or not self._station.claiming() or not self._runs_here():
            return True
        try:
            return not self._connection.run("inspect", queue=self._queue)["has_work"]
        except RedisError:
            return False

    def _runs_here(self) -> bool:
        queues, served = self._station.queues, self._route.served.values()
        return queues is None or any(x.job._settings.queue in queues for x in served)

    def step(self) -> float:
        # The locks must be renewed even while the store is away, so its errors end no step.
        if not self._changes:
            guarded(self._follow, "BullMQ bridge")
        self._exchange()
        stored = guarded(self._enqueue, "BullMQ bridge") is not None
        if self._changes or self._ended:
            return 0
        deadlines = [self._renew_at]
        if self._following:
            deadlines.append(self._poll_at)
        if self._room():
            deadlines.append(self._claim_at)
        pause = min(deadlines) - time.monotonic()
        return pause if stored and self._station.claiming() else min(pause, RETRY_PAUSE)

    def last_step(self) -> None:
        self._poll_at = 0
        guarded(self._follow, "BullMQ bridge")
        self._changes += [held.change(hand_back=True) for held in self._held.values()]
        if self._changes:
            self._run_exchange(new_id(), [])

    # With BullMQ

    def _room(self) -> int:
        open_ = self._station.claiming() and not self._unstored
        return min(self._route.window - len(self._held), _BATCH) if open_ else 0

    def _exchange(self) -> None:
        now, room, marked = time.monotonic(), self._room(), self.take_marker()
        if marked:
            self._claim_at = 0
        upkeep = now >= self._renew_at
        if not (self._changes or upkeep or marked or (room and now >= self._claim_at)):
            return
        renewals = [held.change(renew=True) for held in self._held.values()] if upkeep else []
        token, interval = new_id(), self._station.lease / 3
        reply = self._run_exchange(
            token, [f"{token}{n:03x}" for n in range(room)], renewals,
            stall_check=str(int(interval * 900) + 1) if upkeep else None,
            pass_on=marked and not room,  # The marker was meant for a worker that has room.
        )  # fmt: skip
        if upkeep:
            self._renew_at = now + interval
        for job_id, lost_token, *errors in reply["lost"]:
            for error in errors:
                logger.error("BullMQ refused a change, so job %r will stall: %s", job_id, error)
            if (held := self._held.get(job_id)) and held.token == lost_token:
                self._drop(held)
        for fields in reply["claimed"]:
            self._admit(Held.claimed(token, fields))
        if len(reply["claimed"]) < room:
            due = reply.get("due", float("inf"))
            self._claim_at = time.monotonic() + (due - milliseconds()) / 1000
            self.listen()
        else:
            self._claim_at = 0

    def _run_exchange(
        self, token: str, receipts: list[str], renewals: Iterable[Change] = (), **more: object
    ) -> Any:
        reply = self._connection.run(
            "exchange", queue=self._queue, changes=[*self._changes, *renewals], token=token,
            receipts=receipts, lock=str(int(self._station.lease * 1000) + 1), worker=self._worker,
            most_stalls=MOST_STALLS, enqiu=self._route.dialect.is_enqiu, **more,
        )  # fmt: skip
        self._changes = []
        if (version := reply.get("old_version")) and version != self._old_version:
            logger.error("serving has stopped: %s", old_version_refusal(self._route.name, version))
        self._old_version = version
        return reply

    def _admit(self, held: Held) -> None:
        if earlier := self._held.get(held.id):  # It stalled while this worker was held up.
            self._drop(earlier)
        self._held[held.id] = held
        try:
            if held.scheduler and (tick := next_tick(held.scheduler, held.options, milliseconds())):
                self._changes.append(held.change(tick=tick))
            if held.verdict:
                self._end(held, held.failed(held.verdict))
            else:
                self._unstored.append((held, self._new_job(held)))
        except Exception as error:  # Users' validators, keys and stamps have run too.
            self._refuse(held, str(describe(error, "")))

    def _new_job(self, held: Held) -> NewJob:
        route = self._route
        if not (served := route.served.get(held.name)):
            name = clipped(held.name, 100)
            hint = suggestion(name, route.served)
            raise UsageError(f"the queue {route.name!r} serves no job named {name!r}. {hint}")
        job, arguments = served.job, served.wire.read_data(held.data)
        held.data = ""
        new = Call(self._registry, job._spec, job._settings, arguments)._new_job()
        priority = route.dialect.read_priority(held.priority)
        new = new._replace(id=held.receipt, priority=new.priority if priority is None else priority)
        return self._registry.stamped(new)

    def _refuse(self, held: Held, reason: str) -> None:
        where = f"{held.id} in the BullMQ queue {self._route.name!r}"
        logger.warning("%s", printable(f"job {where} was failed: {reason}"))
        self._end(held, held.failed(reason))

    def _end(self, held: Held, change: Change) -> None:
        self._changes.append(held.change(**change))
        self._drop(held)

    def _drop(self, held: Held) -> None:
        del self._held[held.id]
        if self._unstored:
            self._unstored = [pair for pair in self._unstored if pair[0] is not held]
        self._unfollow(held)

    def _unfollow(self, held: Held) -> None:
        if others := [x for x in self._following.pop(held.receipt, ()) if x is not held]:
            self._following[held.receipt] = others

    # With the store

    def _enqueue(self) -> float:
        if resumed := [held.receipt for held, _ in self._unstored if held.resumed or held.stalls]:
            self._resume({ending.id for ending in self._store.endings(resumed, 0)})
        while self._unstored:
            batch = _first_batch(self._unstored)
            jobs = [job for _, job in batch]
            for held, _ in batch:  # First, as a job may end before its enqueue has returned.
                self._following[held.receipt] = [held]
            try:
                with self._registry.around_write(jobs):
                    receipts = self._store.enqueue(jobs)
            except BaseException:
                for held, _ in batch:
                    self._unfollow(held)
                raise
            del self._unstored[: len(batch)]
            announce_enqueued(compress(jobs, (receipt.created for receipt in receipts)))
            for (held, _), receipt in zip(batch, receipts, strict=True):
                if receipt.id != held.receipt:  # It was merged into an earlier job.
                    self._unfollow(held)
                    held.receipt = receipt.id
                    self._following.setdefault(receipt.id, []).append(held)
                    self._changes.append(held.change(receipt=receipt.id))
            self._poll_at = min(self._poll_at, time.monotonic() + _QUICK_POLL)
        return 0

    def _resume(self, stored: set[str]) -> None:
        unstored, self._unstored = self._unstored, []
        for held, job in unstored:
            if held.receipt in stored:
                self._following.setdefault(held.receipt, []).append(held)
                self._poll_at = 0
            elif held.stalls > MOST_STALLS:
                self._refuse(held, f"job stalled more than allowable limit ({held.stalls} times)")
            else:
                self._unstored.append((held, job))

    def _follow(self) -> float:
        """Read the held jobs: at once those that this worker has ended, and the rest at a poll."""
        ids = {self._ended.popleft() for _ in range(len(self._ended))}
        if self._following and (began := time.monotonic()) >= self._poll_at:
            self._poll_at = began + RETRY_PAUSE
            moving = self._moving()
            self._read(ids | moving)
            # Large jobs take long to read, and must not take the worker's time.
            pause = max(_QUICK_POLL if moving else _SLOW_POLL, 5 * (time.monotonic() - began))
            self._poll_at = began + min(pause, 10 * _SLOW_POLL)
        elif ids:
            self._read(ids)
        return 0

    def _moving(self) -> set[str]:
        states = {x.id: x.state for x in self._store.endings(list(self._following), 0)}
        return {
            job_id
            for job_id, (held, *_) in self._following.items()
            if (state := states.get(job_id)) != State.QUEUED
            and (state != held.state or state in (State.RUNNING, State.WAITING, None))
        }

    def _read(self, ids: set[str]) -> None:
        wanted = sorted(ids & self._following.keys())  # Ids sort in the order of their claims.
        records: Mapping[str, Record] = {x.id: x for x in self._store.get(wanted)} if wanted else {}
        for job_id in wanted:
            for held in self._following[job_id]:
                if not (record := records.get(job_id)):
                    reason = f"its Treadle job {job_id} was deleted before its outcome was read"
                    self._refuse(held, f"{reason}; give the App a longer retention")
                    continue
                ending = self._ending(held, record) if record.state in FINISHED else None
                held.state, news = record.state, held.news(record, self._route.dialect)
                if ending:
                    self._end(held, news | ending)
                elif news:
                    self._changes.append(held.change(**news))

    def _ending(self, held: Held, record: Record) -> Change:
        (job, wire), dialect = self._route.served[held.name], self._route.dialect
        if not (error := error_of(record.state, record.reason, record.error)):
            try:
                stored, specs = record.result or "null", self._registry.specs
                result = load_result(stored, job._spec, record.kind, self._store, specs)
                return held.completed(wire.write_result(result))
            except (StoreUnavailable, FormatTooNew):
                raise
            except Exception as unfit:
                error = describe(unfit, "")
                logger.warning("the result of job %s cannot go to Node: %s", record.id, unfit)
        timeout = job._spec.timeout_for(load_stored(record.options))
        change = held.failed(dialect.write_failure(error, held.id, timeout), error.traceback)
        if dialect.is_enqiu and record.state == State.CANCELLED:
            change["cancelled"] = error.message
        return change


def _as_client_name(name: str) -> str:
    """Redis refuses a name with a space, or that is not ASCII."""
    return re.sub("[^!-~]", "_", name)


def _first_batch(unstored: Sequence[tuple[Held, NewJob]]) -> Sequence[tuple[Held, NewJob]]:
    """As many as a store takes in one write."""
    size = 0
    for count, (_, job) in enumerate(unstored, 1):
        size += len(job.payload)
        if size > MAX_VALUE:
            return unstored[:count]
    return unstored[:]
