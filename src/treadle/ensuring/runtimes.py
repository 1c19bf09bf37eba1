"""The two ways to wait: by blocking, and on an event loop.

The retry loop is one coroutine. With `Blocking` it never suspends, so `finish` can run it without
a loop.
"""

import asyncio
import contextvars
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from treadle.events.bus import running_loop
from treadle.support.errors import JobTimeout, UsageError
from treadle.support.interruptible import wait_in_slices
from treadle.support.stragglers import Stragglers

T = TypeVar("T")


class Abandoned(BaseException):
    """The caller has gone, so the retries stop."""


class Misuse(UsageError):
    """A mistake in the call to `ensure` itself, which no retry would mend."""


def start_thread(target: Callable[[], None]) -> None:
    """A daemon thread, so that a call that hangs cannot keep the process alive."""
    threading.Thread(target=target, name="treadle-ensure", daemon=True).start()


def in_thread(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    start_thread(partial(contextvars.copy_context().run, run))
    return future


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking runtime suspended")


def _wait_for(future: Future[Any], timeout: float = math.inf) -> bool:
    return wait_in_slices(lambda seconds: wait([future], seconds).done, timeout)


def _timed_out(timeout: float | None) -> JobTimeout:
    return JobTimeout(f"the call ran past its timeout of {timeout:g} s")


async def _within(awaitable: Awaitable[T], timeout: float | None) -> T:
    try:
        async with asyncio.timeout(timeout) as limit:
            value = await awaitable
    except TimeoutError:
        if not limit.expired():
            raise
    if limit.expired():
        raise _timed_out(timeout)
    return value


class Blocking:
    def __init__(self, abandoned: threading.Event | None = None) -> None:
        self._abandoned = abandoned
        self._straggler: Future[Any] | None = None

    async def sleep(self, seconds: float) -> None:
        if seconds:
            (self._abandoned.wait if self._abandoned else time.sleep)(seconds)
        if self._abandoned and self._abandoned.is_set():
            raise Abandoned

    async def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        if timeout is None:
            value = function()
        else:
            if self._straggler:
                _wait_for(self._straggler)
            self._straggler = in_thread(function)
            if not _wait_for(self._straggler, timeout):
                raise _timed_out(timeout)
            value = self._straggler.result()
        return await self.complete(value, timeout) if inspect.isawaitable(value) else value

    async def complete(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        if running_loop():
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise Misuse("ensure() cannot run a coroutine inside an event loop; await aensure()")
        return asyncio.run(_within(awaitable, timeout))


class OnLoop:
    def __init__(self) -> None:
        self._straggler: asyncio.Future[Any] | None = None
        self._threads = Stragglers()

    async def sleep(self, seconds: float) -> None:
        # A function may have swallowed the cancellation that was meant for this task.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        await self._threads.wait()  # For what a coroutine that timed out had left on threads.
        if inspect.iscoroutinefunction(function):
            return await self.complete(function(), timeout)
        if self._straggler:
            await asyncio.wait([self._straggler])
        # StopIteration cannot travel in an asyncio future, so only the ending does.
        future, ended = in_thread(function), Future[None]()
        ended.set_running_or_notify_cancel()
        future.add_done_callback(lambda _: ended.set_result(None))
        self._straggler = asyncio.wrap_future(ended)
        if not (await asyncio.wait([self._straggler], timeout=timeout))[0]:
            raise _timed_out(timeout)
        value = future.result()
        return await self.complete(value, timeout) if inspect.isawaitable(value) else value

    async def complete(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        if timeout is None:
            return await awaitable
        self._threads.begin()
        try:
            return await _within(awaitable, timeout)
        finally:
            Stragglers.end()
