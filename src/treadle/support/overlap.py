"""Doing one thing on another thread, while this thread waits for something else."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue


class Overlap:
    """For one thread to use. Its own thread starts when it is first needed."""

    def __init__(self, name: str) -> None:
        self.is_under_way = False
        self._name = name
        self._has_thread = False
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._errors: SimpleQueue[BaseException | None] = SimpleQueue()

    @contextmanager
    def doing(self, work: Callable[[], None]) -> Iterator[None]:
        """The block does not end until `work` has, and raises what that raised."""
        if not self._start():
            work()
            yield
            return
        self.is_under_way = True
        self._work.put(work)
        try:
            yield
        finally:
            error = self._errors.get()
            self.is_under_way = False
            if error:
                raise error

    def close(self) -> None:
        self._work.put(None)

    def _start(self) -> bool:
        if not self._has_thread:
            with suppress(RuntimeError, MemoryError):  # The process may have no more threads.
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._has_thread = True
        return self._has_thread

    def _serve(self) -> None:
        for work in iter(self._work.get, None):
            try:
                work()
            except BaseException as error:
                self._errors.put(error)
            else:
                self._errors.put(None)
            del work  # It holds on to its arguments.
