"""Merging the enqueues of concurrent callers, whether threads or coroutines, into one commit.

A thread of Treadle's makes that commit, and callers only wait for it. They hold no lock
meanwhile, so one that is cancelled or interrupted does not keep the others from their commit.
"""

import asyncio
import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import NamedTuple, TypeAlias

from treadle.model.records import NewJob, Receipt
from treadle.stores import Store
from treadle.support.errors import StoreUnavailable
from treadle.support.green import green_library
from treadle.support.offloading import offload

_FEW = 4
"""Up to this many threads write by themselves, as a server takes that many writes side by side."""
_MOST_JOBS = 2000
_MOST_BYTES = 16 * 2**20
_MOST_MERGED = 2**20
"""A request of more bytes goes by itself. It gains nothing here, and could hold up the others."""
_LULL = 0.01
_LINGER = 2.0
"""Seconds without a request, after which the thread ends."""
_OUTAGE = 3.0
"""Seconds. A slower failure is taken for an outage, since stores retry those for longer."""
_THREAD_NAME = "treadle-group-commit"

_Reply: TypeAlias = list[Receipt] | Exception | None
"""`None` tells a caller to enqueue by itself."""
_Future: TypeAlias = "asyncio.Future[_Reply]"


class _Request(NamedTuple):
    store: Store
    jobs: Sequence[NewJob]
    size: int
    reply_to: "_Future | SimpleQueue[_Reply]"


class GroupCommit:
    def __init__(self) -> None:
        self._committers: dict[int, _Committer] = {}
        """By process, since a fork leaves the thread and its callers behind."""

    def _committer(self) -> "_Committer":
        process = os.getpid()
        return self._committers.get(process) or self._committers.setdefault(process, _Committer())

    def enqueue(self, store: Store, jobs: Sequence[NewJob]) -> list[Receipt]:
        committer, reply = self._committer(), None
        callers = committer.blocked_callers
        try:
            callers[id(jobs)] = None
            if len(callers) > _FEW and _can_wait_for_a_thread(store):
                mailbox: SimpleQueue[_Reply] = SimpleQueue()
                if committer.take(store, jobs, mailbox):
                    reply = mailbox.get()
                    committer.wake_next()
            return _receipts(reply) or store.enqueue(jobs)
        finally:
            callers.pop(id(jobs), None)

    async def aenqueue(self, store: Store, jobs: Sequence[NewJob]) -> list[Receipt]:
        future: _Future = asyncio.get_running_loop().create_future()
        reply = await future if self._committer().take(store, jobs, future) else None
        return _receipts(reply) or await offload(store.enqueue, jobs)


def _receipts(reply: _Reply) -> list[Receipt] | None:
    if isinstance(reply, Exception):
        raise reply
    return reply


def _can_wait_for_a_thread(store: Store) -> bool:
    """A signal handler or a `__del__` may be running on top of what that thread would wait for."""
    return not (
        threading.current_thread().name == _THREAD_NAME
        or store.is_held_by_this_thread()
        or sys.is_finalizing()
        or green_library()
    )


class _Committer:
    """The queue of requests, and the thread that serves it for as long as more come."""

    def __init__(self) -> None:
        self.blocked_callers: dict[int, None] = {}
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._to_wake: deque[tuple[SimpleQueue[_Reply], _Reply]] = deque()
        self._serving = threading.Lock()

    def take(
        self, store: Store, jobs: Sequence[NewJob], reply_to: "_Future | SimpleQueue[_Reply]"
    ) -> bool:
        """Whether it has taken the jobs on, and so will reply."""
        size = sum([len(job.payload) for job in jobs])
        if size > _MOST_MERGED or len(jobs) > _MOST_JOBS:
            return False
        try:
            self._start()
        except RuntimeError:  # No thread can start, as at a limit or while Python exits.
            return False
        self._requests.put(_Request(store, jobs, size, reply_to))
        self._start()  # The thread may have ended just before the request came.
        return True

    def _start(self) -> None:
        if not self._serving.locked():
            threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True).start()

    def _serve(self) -> None:
        """Of several threads that were started at once, all but one end here."""
        while self._serving.acquire(blocking=False):
            try:
                while batch := self._next_batch():
                    by_store: defaultdict[Store, list[_Request]] = defaultdict(list)
                    for request in batch:
                        by_store[request.store].append(request)
                    for store, requests in by_store.items():
                        self._send(self._commit(store, requests))
            finally:
                self._serving.release()
            if self._requests.empty():
                return

    def _next_request(self) -> _Request:
        """Raises `Empty`."""
        with suppress(Empty):
            return self._requests.get(timeout=_LULL)
        while self.wake_next():  # A caller that was interrupted has not woken the next.
            pass
        return self._requests.get(timeout=_LINGER)

    def _next_batch(self) -> list[_Request]:
        """Empty when no request has come for a while."""
        try:
            batch = [self._next_request()]
        except Empty:
            return []
        jobs = size = 0
        while True:
            jobs += len(batch[-1].jobs)
            size += batch[-1].size
            if jobs >= _MOST_JOBS or size >= _MOST_BYTES or self._requests.empty():
                return batch
            batch.append(self._requests.get())

    def _commit(self, store: Store, requests: list[_Request]) -> list[tuple[_Request, _Reply]]:
        began = time.monotonic()
        try:
            # Waiting here for one caller's key would hold up, and in the end fail, all the others.
            receipts = iter(store.enqueue_promptly([job for r in requests for job in r.jobs]) or ())
            return [(r, list(islice(receipts, len(r.jobs))) or None) for r in requests]
        except Exception as error:
            is_outage = isinstance(error, StoreUnavailable) and time.monotonic() - began > _OUTAGE
            # Requests that came meanwhile fail too, rather than each wait for the same outage.
            while is_outage and not self._requests.empty():
                requests.append(self._requests.get())
            # Any other error may be one caller's, so each tries alone. A repeat adds no job.
            return [(r, error if is_outage and r.store is store else None) for r in requests]

    def _send(self, replies: list[tuple[_Request, _Reply]]) -> None:
        """An event loop is woken once for all its callers."""
        by_loop: defaultdict[asyncio.AbstractEventLoop, list[tuple[_Future, _Reply]]]
        by_loop = defaultdict(list)
        for request, reply in replies:
            if isinstance(caller := request.reply_to, asyncio.Future):
                by_loop[caller.get_loop()].append((caller, reply))
            else:
                self._to_wake.append((caller, reply))
        self.wake_next()
        for loop, its_replies in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_resolve, its_replies)

    def wake_next(self) -> bool:
        """Each thread wakes the next. Woken all at once, they would only fight for the GIL."""
        try:
            mailbox, reply = self._to_wake.popleft()
        except IndexError:
            return False
        mailbox.put(reply)
        return True


def _resolve(replies: list[tuple[_Future, _Reply]]) -> None:
    for future, reply in replies:
        if not future.done():
            future.set_result(reply)
