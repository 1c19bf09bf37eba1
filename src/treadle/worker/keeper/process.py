"""The keeper, as its worker sees it. `main` is the other side."""

import math
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from treadle.events.logs import logger
from treadle.model.time import SECOND, Micros
from treadle.stores import Store
from treadle.support import system
from treadle.worker.heartbeat import beat_interval

LONGEST_SILENCE = 600.0
"""Seconds after which a worker counts as hung, and its lease is left to run out."""
_REFRESH_EVERY = 60.0
"""Seconds between looks at the store's settings, since a password or a primary may change."""
_SHED_AFTER = 5.0
"""Seconds of timely heartbeats after which a keeper that has loaded a store is exchanged for a
fresh one, which takes a quarter of the memory."""
_LONGEST_PAUSE = 60.0
_HERE = Path(__file__).absolute()


class Keeper:
    """Has another process renew the lease whenever the worker's own heartbeat is late.

    The store's settings reach that process through a socket, so no process list shows them.
    """

    def __init__(
        self, store: Store, worker: str, lease: Micros, starved: Callable[[], bool]
    ) -> None:
        self._store = store
        self._worker = worker
        self._lease = lease
        self._late_after = 1.25 * beat_interval(lease) / SECOND
        self._starved = starved
        self._lock = threading.RLock()
        self._process: _Process | None = None
        self._start_at = self._refresh_at = self._pause = 0.0
        self._last_beat = self._shed_at = math.inf

    def beaten(self, began: float) -> None:
        """Tell it of a heartbeat that began at this time. Starts the process if there is none."""
        try:
            with self._lock:
                self._tend(began)
        except Exception as error:
            self._replace_later(f"{type(error).__name__}: {error}")

    def channel(self) -> socket.socket:
        """A new socket on which the process takes writes. Raises `OSError` if there is none."""
        if not (process := self._process):
            raise ProcessLookupError
        return process.channel()

    def close(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process:
                process.close()

    def _tend(self, began: float) -> None:
        """Pass the heartbeat on, or replace a process that has died or grown."""
        if process := self._process:
            output = process.output()
            if process.status is not None:
                self._replace_later(f"it ended with status {process.status}. {output}".strip())
            elif output and self._starved():  # If not, the worker reports the outage itself.
                logger.warning("the keeper of worker %s says: %s", self._worker, output)
        if time.monotonic() - self._last_beat >= self._late_after:
            self._shed_at = time.monotonic() + _SHED_AFTER
        self._last_beat = began
        if not (process := self._process):
            if time.monotonic() >= self._start_at:
                self._start()
        elif began >= self._shed_at and not process.takes_writes:
            self._start()  # This comes first, so that there is no moment without a keeper.
            process.close()
        elif began >= self._refresh_at:
            self._pause = 0
            process.send(self._settings())
        else:
            process.send({"last_beat": began})

    def _start(self) -> None:
        self._shed_at = math.inf
        if settings := self._settings():
            self._process = _Process(
                **settings, pid=os.getpid(), worker=self._worker, lease=self._lease,
                late_after=self._late_after, longest_silence=LONGEST_SILENCE,
            )  # fmt: skip

    def _settings(self) -> dict[str, object]:
        """Empty for a store that no other process can open."""
        self._refresh_at = self._last_beat + _REFRESH_EVERY
        opener = self._store.opener()
        return {"last_beat": self._last_beat, "opener": pickle.dumps(opener)} if opener else {}

    def _replace_later(self, cause: str) -> None:
        """The first replacement comes at once. If keepers keep failing, the pauses grow."""
        self.close()
        self._start_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause or 1, _LONGEST_PAUSE)
        logger.warning(
            "worker %s will start another keeper, the process that renews its lease while a job "
            "holds the GIL: %s", self._worker, cause,
        )  # fmt: skip


class _Process:
    def __init__(self, **settings: object) -> None:
        self.takes_writes = False
        self._control, control = system.socket_pair()
        self._door, door = system.socket_pair()
        with control, door:
            handles = (control.fileno(), door.fileno())
            arguments = ["-P", str(_HERE.with_name("main.py")), *map(str, handles)]
            self._popen = system.ProcessGroup(arguments, [control, door], tied=False)
        paths = list(map(os.path.abspath, sys.path))
        with suppress(OSError):  # It has ended already, which `status` tells.
            self.send((paths, settings))
        self._control.setblocking(False)  # A process that has stopped reading holds up nothing.

    @property
    def status(self) -> int | None:
        return self._popen.poll()

    def send(self, message: object) -> None:
        self._control.sendall(pickle.dumps(message))

    def output(self) -> str:
        """What it has printed since the last call."""
        with suppress(OSError):
            return self._control.recv(2**16).decode(errors="replace").strip()
        return ""

    def channel(self) -> socket.socket:
        self.takes_writes = True
        ours, theirs = system.socket_pair()
        with theirs, ExitStack() as undo:
            undo.callback(ours.close)
            system.send_socket(self._door, theirs, self._popen.pid)
            undo.pop_all()
        return ours

    def close(self) -> None:
        self._popen.kill()
        self._popen.wait()
        self._control.close()
        self._door.close()
