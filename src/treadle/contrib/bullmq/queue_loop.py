"""The loop of the bridge's threads: do a step, and rest until Redis or the worker has news."""

import threading
from abc import ABC, abstractmethod
from contextlib import suppress

from redis import RedisError

from treadle.contrib.bullmq.connection import BLOCK, Connection
from treadle.events.logs import logger
from treadle.model.ids import new_id
from treadle.support.errors import StoreUnavailable
from treadle.worker.service import RETRY_PAUSE, guarded


class QueueLoop(ABC):
    """BullMQ announces work in a queue by its *marker*, which only one waiting worker gets.

    A second thread waits for that, once for each call of `listen`.
    """

    def __init__(self, connection: Connection, queue: str, client_name: str | None = None) -> None:
        """`queue` is the start of the queue's keys."""
        self._connection = connection
        self._queue = queue
        self._client_name = client_name
        self._bell = f"{queue}treadle-bell-{new_id()}"
        self._woken, self._wanted, self._closing = (threading.Event() for _ in range(3))
        self._marked = self._outage = False
        self._stepper, self._listener = (
            threading.Thread(target=target, name="treadle-bullmq", daemon=True)
            for target in (self._run, self._listen)
        )

    @abstractmethod
    def step(self) -> float:
        """Do a little work, and return the seconds until the next step."""

    @abstractmethod
    def last_step(self) -> None:
        """It runs once the threads have stopped."""

    def start(self) -> None:
        self._listener.start()
        self._stepper.start()

    def wake(self) -> None:
        self._woken.set()

    def listen(self) -> None:
        self._wanted.set()

    def take_marker(self) -> bool:
        """Whether a wait for the marker has ended, in any way, since the last call."""
        if marked := self._marked:
            self._marked = False
        return marked

    def close(self) -> None:
        for event in (self._closing, self._woken, self._wanted):
            event.set()
        self._stepper.join()
        try:
            self._connection.ring(self._bell)
            self._listener.join(2 * BLOCK)
            self._connection.delete(self._bell)
            self.last_step()
        except (RedisError, StoreUnavailable) as error:
            logger.warning("the BullMQ bridge leaves its work to other workers: %s", error)

    def _run(self) -> None:
        while not self._closing.is_set():
            self._woken.clear()
            pause = guarded(self._step_through_outages, "BullMQ bridge")
            if pause is None or self._outage:
                self._closing.wait(RETRY_PAUSE)
            elif not self._closing.is_set():
                self._woken.wait(max(0, pause))

    def _step_through_outages(self) -> float:
        location = self._connection.location
        try:
            pause = self.step()
        except RedisError as error:
            if not self._outage:
                logger.warning("the BullMQ bridge waits for %s: %s", location, error)
            self._outage = True
            return RETRY_PAUSE
        if self._outage:
            logger.warning("the BullMQ bridge has reached %s again", location)
        self._outage = False
        return pause

    def _listen(self) -> None:
        with self._connection.blocking_client(self._client_name) as client:
            while not self._closing.is_set():
                with suppress(RedisError):
                    client.ping()  # Node counts workers by their connections, so keep one open.
                if not self._wanted.wait(BLOCK) or self._closing.is_set():
                    continue
                self._wanted.clear()
                try:
                    client.bzpopmin([f"{self._queue}marker", self._bell], BLOCK)
                except RedisError:
                    self._closing.wait(RETRY_PAUSE)
                self._marked = True
                self.wake()
