"""The threads that run `def` jobs, and the event loop of a worker that has its own."""

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

from treadle.worker.shortage import Shortage

T = TypeVar("T")

_LONGEST_WAIT = 1.0
"""Seconds for which tasks wait for a busy thread when no other can be started."""


class Threads(Generic[T]):
    """Runs every task at once, on as few threads as that takes.

    At most one thread is on its way to the backlog at a time. It takes a task and, if more are
    left, first sends for the next thread. A thread that finishes goes back for more, so quick
    tasks are done by one thread with no hand-over, and slow ones each get their own.
    """

    def __init__(
        self, run: Callable[[T], None], new_context: Callable[[], contextvars.Context]
    ) -> None:
        """`run` is called with each task in a new context, and must not raise."""
        self._run = run
        self.shortage = Shortage("thread")
        self._new_context = new_context
        self._backlog: deque[T] = deque()
        self._calls: SimpleQueue[bool] = SimpleQueue()
        self._lock = threading.Lock()
        self._count = self._idle = 0
        self._coming = False
        self._closed = False
        self._first_in_line: tuple[object, float] = (None, 0)

    def submit(self, tasks: Iterable[T]) -> None:
        self._backlog.extend(tasks)
        self._send_for_thread()

    def take_stranded(self) -> list[T]:
        """Try again to start a thread, and take out the tasks if they have waited too long."""
        if not self._backlog:
            return []
        self._send_for_thread()
        stranded = []
        with suppress(IndexError):  # Threads take from the backlog meanwhile.
            first, since = self._first_in_line
            if self._coming or first is not self._backlog[0]:
                self._first_in_line = self._backlog[0], time.monotonic()
            elif time.monotonic() - since > _LONGEST_WAIT:
                while True:
                    stranded.append(self._backlog.popleft())
        return stranded

    def end_idle(self) -> None:
        with self._lock:
            for _ in range(self._idle):
                self._calls.put(False)
            self._count -= self._idle
            self._idle = 0

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.end_idle()

    def _send_for_thread(self) -> None:
        with self._lock:
            if self._coming or not self._backlog:
                return
            if self._idle:
                self._idle -= 1
                self._calls.put(True)
            else:
                try:
                    threading.Thread(target=self._work, name="treadle-job", daemon=True).start()
                except (RuntimeError, MemoryError) as error:
                    self.shortage.note(error, has=self._count)
                    return
                self._count += 1
                self.shortage.clear()
            self._coming = True

    def _work(self) -> None:
        called = True
        while called:
            with self._lock:
                self._coming = False
            self._drain()
            with self._lock:
                if self._closed:
                    return
                self._idle += 1
            called = self._calls.get()

    def _drain(self) -> None:
        while True:
            try:
                task = self._backlog.popleft()
            except IndexError:
                return
            if not self._coming:
                self._send_for_thread()
            self._new_context().run(self._run, task)


class InOrder(Generic[T]):
    """Tasks that must run one at a time, in the order in which they joined."""

    def __init__(self) -> None:
        self._tasks: deque[T] = deque()
        self._lock = threading.Lock()

    def join(self, task: T) -> bool:
        """Whether it may start now."""
        with self._lock:
            self._tasks.append(task)
            return len(self._tasks) == 1

    def leave(self, task: T) -> T | None:
        """Returns the task that may start now, if this one was first."""
        if not self._tasks:
            return None
        with self._lock:
            if not self._tasks or self._tasks[0] is not task:
                return None
            self._tasks.popleft()
            return self._tasks[0] if self._tasks else None


class LoopThread:
    def __init__(self) -> None:
        made: Future[asyncio.AbstractEventLoop] = Future()
        self._closing = False
        self._thread = threading.Thread(
            target=self._run, args=[made], name="treadle-loop", daemon=True
        )
        self._thread.start()
        self.loop = made.result()

    def close(self) -> None:
        """A job that still blocks the loop is left behind."""
        self.loop.call_soon_threadsafe(self._stop)
        self._thread.join(2)

    def _stop(self) -> None:
        self._closing = True
        self.loop.stop()

    def _run(self, made: Future[asyncio.AbstractEventLoop]) -> None:
        # Made on the main thread, Windows' loop would take Ctrl-C from the program's own loop.
        try:
            made.set_result(loop := asyncio.new_event_loop())
        except BaseException as error:
            made.set_exception(error)
            return
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            while not self._closing:
                # asyncio lets these out of the loop when a task that a job started raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()
