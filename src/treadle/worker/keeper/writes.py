"""Making a worker's writes in its keeper, for a store whose transactions run in Python.

Such a transaction gives up the GIL at every statement. If a job then kept the GIL for a minute, the
store's write lock would be held for that minute, against every other process.
"""

import os
import pickle
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from treadle.worker.keeper.process import Keeper
from treadle.worker.keeper.wire import Answer, Channel

_LOAD_TIME = 0.1
"""About the seconds that the keeper needs to load the store."""
_SLOW_WRITE, _DISTRUST_FOR = 0.25, 60.0
"""Seconds. Once a write in this process has been slow, the keeper makes them all for a while."""
_POLL = 0.001
_MOST_IDLE = 8
"""Each write under way has a socket to itself. This many are kept for later writes."""


class KeeperWrites:
    """A `Writer` that has the keeper make each write that comes while a job is running.

    Between jobs a write is made here, which is faster.
    """

    def __init__(
        self, keeper: Keeper, starting_jobs: threading.RLock, jobs_running: Callable[[], bool]
    ) -> None:
        """No job starts while `starting_jobs` is held."""
        self._keeper = keeper
        self._starting_jobs = starting_jobs
        self._jobs_running = jobs_running
        self._pid = os.getpid()
        self._local_from = 0.0
        self._idle: list[Channel] = []
        self._used = self._loaded = False
        self._loading: Channel | None = None
        """It carries the keeper's first write, which changes nothing."""

    def __call__(
        self,
        here: Callable[[], Any],
        operation: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if os.getpid() != self._pid:  # A forked process must not talk on its parent's sockets.
            return here()
        self._used = True
        if time.monotonic() >= self._local_from and self._hold_jobs_back():
            waited = _time_waited()
            try:
                return here()
            finally:
                self._starting_jobs.release()
                # The program's own threads may be competing for the GIL.
                if _time_waited() - waited > _SLOW_WRITE:
                    self._local_from = time.monotonic() + _DISTRUST_FOR
        if not (reply := self._ask(operation, args, kwargs)):
            return here()  # The keeper may have made the write, but each is safe to repeat.
        result, error = reply
        if error:
            raise error
        return result

    def warm_up(self) -> None:
        """For the claim loop to call before each exchange. It has the keeper load the store before
        any write needs that. Meanwhile it waits for running jobs, since short ones end sooner."""
        while self._used and not self._loaded and self._is_loading() and self._jobs_running():
            time.sleep(_POLL)

    def close(self) -> None:
        self._stop_loading()
        self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _hold_jobs_back(self) -> bool:
        """Take `starting_jobs` if no job is running."""
        if not self._starting_jobs.acquire(timeout=0 if self._loaded else _LOAD_TIME):
            return False
        running = True
        try:
            running = self._jobs_running()
        finally:
            if running:
                self._starting_jobs.release()
        return not running

    def _is_loading(self) -> bool:
        """Have the keeper load the store, and say whether it is still at that."""
        with suppress(OSError):
            if not self._loading:
                self._loading = Channel(self._keeper.channel())
                self._loading.send_request("wake", [[]], {})
            if not self._loading.is_readable():
                return True
        self._stop_loading()
        return False

    def _stop_loading(self) -> None:
        self._loaded = True
        if self._loading:
            self._loading.close()

    def _ask(self, operation: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Answer | None:
        """`None` if there is no keeper, or it could not be given the request."""
        with suppress(OSError, EOFError, pickle.PickleError, TypeError, AttributeError):
            channel = self._take_channel()
            try:
                channel.send_request(operation, args, kwargs)
                answer = channel.read_answer()
            except BaseException:  # After a Ctrl-C, the next caller would get this one's answer.
                channel.close()
                self._close_idle()  # If the keeper has died, the others are of no use either.
                raise
            if len(self._idle) < _MOST_IDLE:
                self._idle.append(channel)
            else:
                channel.close()
            return answer
        return None

    def _take_channel(self) -> Channel:
        try:
            return self._idle.pop()
        except IndexError:
            return Channel(self._keeper.channel())


def _time_waited() -> float:
    """A clock that runs while this thread does not."""
    return time.monotonic() - time.thread_time()
