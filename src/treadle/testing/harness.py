"""An app on a store in memory, where time moves and jobs run only when a test says so."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from typing import Any, Self

from treadle.admin.feed import Subscription
from treadle.app.app import App
from treadle.app.job import Job
from treadle.client.status import Status, status_of
from treadle.events import bus
from treadle.model.queries import Query
from treadle.model.states import State
from treadle.model.time import Duration, instant, micros, moment, system_clock
from treadle.runtime.watcher import UNATTENDED, release
from treadle.stores import Store, open_store
from treadle.support.errors import UsageError
from treadle.support.offloading import offload
from treadle.support.text import checked_count
from treadle.testing.runner import Runner, VirtualClock, register_worker
from treadle.testing.transactions import follow
from treadle.triggers.delivery import Delivery
from treadle.worker.threads import LoopThread


class Harness:
    """Puts an app on an empty store in memory, where jobs run and time moves only when told to.

    ```python
    with Harness(app) as harness:
        handle = remind.using(delay=3600).enqueue("ada")
        harness.advance(3600)
        assert handle.status().state == "succeeded"
    ```

    Args:
        app: The app to test. It gets its own store back when the block ends.
        start: Where the virtual clock starts; by default at the real time.
        concurrency: How many jobs run at once.
    """

    def __init__(self, app: App, *, start: datetime | None = None, concurrency: int = 32) -> None:
        if not isinstance(app, App):
            raise UsageError(f"Harness needs a treadle.App, not {app!r}")
        self.app = app
        self._clock = VirtualClock(system_clock() if start is None else instant(start, "start"))
        self._concurrency = checked_count(concurrency, "concurrency")
        self._store: Store | None = None
        self._open = False
        self._answers: dict[str, Callable[..., Any]] = {}
        self._working = threading.Lock()

    def __enter__(self) -> Self:
        if self._store:
            raise UsageError("a Harness is entered once; make another with Harness(app)")
        self._replaced = self.app.store
        self._earlier_subscriptions = set(self.app._subscriptions)
        self._store = self.app._registry.store = open_store("memory://", clock=self._clock)
        self._replaced_follower = self.app._registry.follow_in_test
        self.app._registry.follow_in_test = follow
        register_worker(self.app, self._concurrency)
        self._replaced_declarer = self.app._registry.declare_in_test
        self.app._registry.declare_in_test = Delivery(self.app._registry, self._store).declare
        self.app._registry.declare_in_test()
        self._replaced_answers = self.app._registry.answers_in_test
        self.app._registry.answers_in_test = self._answers
        UNATTENDED.add(self._store)
        self._open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        UNATTENDED.discard(self._entered())
        release(self._entered())
        self.app._registry.store = self._replaced
        self.app._registry.follow_in_test = self._replaced_follower
        self.app._registry.declare_in_test = self._replaced_declarer
        self.app._registry.answers_in_test = self._replaced_answers
        self._flush()
        for subscription in self._subscriptions():
            self.app._subscriptions.discard(subscription)
            subscription.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await offload(self.__exit__)  # Async subscribers need the loop to catch up.

    @property
    def now(self) -> datetime:
        """The time on the virtual clock."""
        return moment(self._clock.now)

    def run_until_idle(self) -> None:
        """Run all that is due now, and all that this makes due. The clock stands still."""
        self.advance(0)

    async def arun_until_idle(self) -> None:
        """As `run_until_idle`, with async jobs on the caller's event loop."""
        await self.aadvance(0)

    def advance(self, duration: Duration) -> None:
        """Move the clock on, stopping to run whatever falls due on the way."""
        length = micros(duration, "duration")
        with closing(LoopThread()) as own, self._runner(own.loop) as runner:
            runner.work(length)

    async def aadvance(self, duration: Duration) -> None:
        """As `advance`, with async jobs on the caller's event loop."""
        length = micros(duration, "duration")
        with self._runner(asyncio.get_running_loop()) as runner:
            working = offload(runner.work, length, slow=True)
            try:
                await asyncio.shield(working)
            except asyncio.CancelledError:
                runner.interrupt()
                await asyncio.wait([working])
                raise

    def enqueued(self, job: Job[..., Any]) -> list[Status]:
        """Each call of the job, oldest first and in any state, steps and ticks included."""
        if not isinstance(job, Job) or job._registry is not self.app._registry:
            raise UsageError(f"{job!r} is not a job of this app; give the decorated function")
        store = self._entered()
        everything = sum(count.jobs for count in store.counts()) + 1
        found = store.find(Query(names=(job.name,), oldest_first=True, limit=everything))
        return [status_of(record, store, job._registry.specs) for record in found.records]

    def answer(self, job: Job[..., Any], answer: object) -> None:
        """Give the answer to a remote job's calls: those that wait, and all later ones.

        Under a harness nothing is sent to the other system. A call waits for this, or times out.

        ```python
        harness.answer(resize, lambda image_key: Thumb(key=image_key, width=200))
        harness.run_until_idle()
        ```

        Args:
            answer: The result, an exception to fail the attempt with, or a function of the job's
                parameters that returns or raises.
        """
        calls = self.enqueued(job)
        if not job._spec.is_remote:
            raise UsageError(f"{job.name} is not a remote job, so its own function answers it")

        def constant(*_: object, **__: object) -> object:
            if isinstance(answer, Exception):
                raise answer
            return answer

        self._answers[job.name] = answer if callable(answer) else constant
        waiting = [call.id for call in calls if call.state is State.WAITING]
        self._entered().wake(waiting)

    def _entered(self) -> Store:
        if not self._store:
            raise UsageError("the Harness is not in use; write `with Harness(app) as harness:`")
        return self._store

    @contextmanager
    def _runner(self, loop: asyncio.AbstractEventLoop) -> Iterator[Runner]:
        store = self._entered()
        if not self._open:
            raise UsageError("the Harness has ended; run jobs inside its `with` block")
        if not self._working.acquire(blocking=False):
            raise UsageError("the Harness is already running jobs; wait for that call to return")
        with ExitStack() as stack:
            stack.callback(self._working.release)
            UNATTENDED.discard(store)
            stack.callback(UNATTENDED.add, store)
            register_worker(self.app, self._concurrency)
            stack.callback(register_worker, self.app, self._concurrency)  # At the new time.
            framework = self.app._registry.framework
            concurrency = 1 if framework and framework.lends_connection else self._concurrency
            yield Runner(self.app, self._clock, concurrency, loop, self._flush)

    def _subscriptions(self) -> set[Subscription]:
        return self.app._subscriptions - self._earlier_subscriptions

    def _flush(self) -> None:
        bus.flush()
        for subscription in self._subscriptions():
            subscription.flush()
