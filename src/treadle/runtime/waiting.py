"""Waiting for something in the store, by blocking or on a loop, through any outage."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, cast

from treadle.events.bus import running_loop
from treadle.model.time import Duration, seconds, spoken
from treadle.runtime.watcher import POLL, SHORTEST_POLL, UNATTENDED, Waiter, backoff
from treadle.stores import Store
from treadle.support.errors import ResultTimeout, StoreUnavailable, UsageError
from treadle.support.interruptible import wait_in_slices
from treadle.support.offloading import offload

T = TypeVar("T")

WORKER_LOOPS: list[asyncio.AbstractEventLoop] = []
"""The event loops on which workers of this process run their jobs."""

_POLL_WITH_HINTS = 1.0
_UNATTENDED_TIMEOUT = 0.5


def refuse_on_worker_loop(call: str, instead: str) -> None:
    if running_loop() in WORKER_LOOPS:
        raise UsageError(f"{call} would block the event loop that the worker runs on; {instead}")


class Wait(Generic[T]):
    """Calls `look` until it gives something: often at first, then seldom, and at any of `hints`.

    `explain` says what is still awaited when the time runs out. With `for_ending`, the one hint is
    a job's id and `look` gives its `Ending`. The store's watcher then does the polling.
    """

    def __init__(
        self,
        look: Callable[[], T | None],
        timeout: Duration | None,
        explain: Callable[[], str],
        store: Store | None = None,
        hints: Sequence[str] = (),
        *,
        for_ending: bool = False,
        shortest: float = SHORTEST_POLL,
    ) -> None:
        self._shortest = shortest
        self._store = store
        self._hints, self._for_ending = hints, for_ending
        self._look = look
        self._explain = explain
        self._timeout = math.inf if timeout is None else seconds(timeout, "timeout")
        self._began = time.monotonic()
        self._has_looked = False

    def block(self, method: str) -> T:
        woken = threading.Event()
        with Waiter(self._store, self._hints, self._for_ending, woken) as waiter:
            while (found := self._given(waiter) or self._poll()) is None:
                refuse_on_worker_loop(f"{method}()", f"use `await ...a{method}()`")
                wait_in_slices(woken.wait, self._pause(waiter))
                woken.clear()
        return found

    async def suspend(self) -> T:
        woken, loop = asyncio.Event(), asyncio.get_running_loop()
        with Waiter(self._store, self._hints, self._for_ending, woken, loop) as waiter:
            if self._for_ending and self._timeout:  # The watcher looks, for many jobs at once.
                await _asleep(woken, self._pause(waiter))
            while (found := self._given(waiter) or await offload(self._poll)) is None:
                await _asleep(woken, self._pause(waiter))
        return found

    def _given(self, waiter: Waiter) -> T | None:
        return cast("T | None", waiter.ending)

    def _poll(self) -> T | None:
        waited = time.monotonic() - self._began
        # Under a `Harness` that is not running jobs, nothing could end the wait.
        futile = self._store in UNATTENDED and waited >= min(self._timeout, _UNATTENDED_TIMEOUT)
        try:
            found, self._has_looked = self._look(), True
            if found is not None or not (futile or waited >= self._timeout):
                return found
            reason = self._explain()
            if futile:
                raise ResultTimeout(
                    f"under a Harness nothing runs until run_until_idle() or advance(): {reason}"
                )
        except StoreUnavailable as error:
            self._has_looked = False
            if time.monotonic() - self._began < self._timeout:
                return None
            reason = str(error)
        raise ResultTimeout(f"still waiting after {spoken(self._timeout)}: {reason}")

    def _pause(self, waiter: Waiter) -> float:
        watched = waiter.attend(has_looked=self._has_looked)
        waited = time.monotonic() - self._began
        pause = self._timeout - waited
        if not (watched and self._for_ending):
            longest = _POLL_WITH_HINTS if waiter.gets_hints else POLL
            pause = min(pause, backoff(waited, self._shortest, longest))
        return max(0, pause)


async def _asleep(woken: asyncio.Event, pause: float) -> None:
    timer = asyncio.get_running_loop().call_later(pause, woken.set) if pause < math.inf else None
    try:
        await woken.wait()
    finally:
        woken.clear()
        if timer:
            timer.cancel()
