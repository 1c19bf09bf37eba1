"""`job.run()`: one job and its steps on a real worker, with a private store in memory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from treadle.admin.jobs import BATCH
from treadle.client.calls import Call
from treadle.client.handle import Handle
from treadle.client.runs import is_held
from treadle.client.why import explain
from treadle.events.bus import announce_enqueued
from treadle.model.states import FINISHED
from treadle.runtime.waiting import Wait, refuse_on_worker_loop
from treadle.signals.borrowing import borrow_all, lending
from treadle.stores import open_store
from treadle.support.errors import UsageError
from treadle.triggers.delivery import Delivery, Standing
from treadle.worker.worker import Worker

R = TypeVar("R")

_LOOK_EVERY = 0.25


class LocalRun(Generic[R]):
    def __init__(self, call: Call[R]) -> None:
        self._store = open_store("memory://")
        self._delivery = Delivery(call._registry, self._store)
        self._delivery.declare()
        self._has_triggers = bool(call._registry.triggers)
        job = call._registry.stamped(call._new_job(merged=False))
        self._store.enqueue([job])
        announce_enqueued([job])
        self._handle: Handle[R] = Handle(
            self._store, job.id, call._registry.specs, call._spec, True
        )
        self._worker = Worker(call._registry, {}, only=job.id, store=self._store)
        self._sends = lending(call._registry.store, self._store)
        self._look_at = time.monotonic() + _LOOK_EVERY
        self._wait = Wait(self._ended, None, str)

    def finish(self) -> Handle[R]:
        refuse_on_worker_loop("run()", "use `await job.arun(...)`")
        with self._sends, self._worker, self._abandoned_on_error():
            self._wait.block("run")
        return self._handle

    async def afinish(self) -> Handle[R]:
        with self._sends:
            async with self._worker:
                with self._abandoned_on_error():
                    await self._wait.suspend()
        return self._handle

    @contextmanager
    def _abandoned_on_error(self) -> Iterator[None]:
        """After Ctrl-C or a cancellation nobody wants the result, so there is no grace period."""
        try:
            yield
        except BaseException:
            self._worker.shut_down(now=True)
            raise

    def _ended(self) -> bool | None:
        borrow_all(self._store)
        self._refuse_if_held()
        ended = self._store.endings([self._handle.id])[0].state in FINISHED
        return (ended and (not self._has_triggers or self._triggered_jobs_ended())) or None

    def _refuse_if_held(self) -> None:
        """A held run waits for a deploy, which cannot come while this process runs it."""
        if time.monotonic() > self._look_at:
            if is_held(self._store, run := self._store.get([self._handle.id])[0]):
                raise UsageError(explain(self._store, run).text)
            self._look_at = time.monotonic() + _LOOK_EVERY

    def _triggered_jobs_ended(self) -> bool:
        """The store ends with the run, so a debounced trigger is not left to wait."""
        self._store.drain(None, None, BATCH)
        before = set(self._store.counts())
        return (
            all(count.state in FINISHED for count in before)
            and self._delivery.deliver() is Standing.CAUGHT_UP
            and set(self._store.counts()) == before
        )
