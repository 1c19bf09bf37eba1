"""Looking at queues, steering them, and waiting until they are idle."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from treadle.admin.limit_usage import paused_jobs
from treadle.events.bus import announce
from treadle.model.queries import Count
from treadle.model.states import RETRYING, State, shown_state
from treadle.model.time import Duration
from treadle.runtime.context import Context
from treadle.runtime.registry import Registry
from treadle.runtime.running import running
from treadle.runtime.waiting import Wait
from treadle.signals.receipts import review_due
from treadle.stores import Store
from treadle.support.errors import StoreUnavailable, UsageError
from treadle.support.text import checked_count, checked_name
from treadle.triggers.delivery import Delivery, Standing


class Queue:
    """A queue, from `app.queue(name)`. Its settings are in the store, so all workers obey them."""

    def __init__(self, registry: Registry, name: str) -> None:
        self._registry = registry
        self.name = checked_name(name, "queue")

    def __repr__(self) -> str:
        return f"<Queue {self.name!r}>"

    @property
    def paused(self) -> bool:
        """Whether the queue is paused."""
        return any(q.name == self.name and q.paused for q in self._registry.store.queues())

    @property
    def concurrency(self) -> int | None:
        """The most of its jobs that may run at once, or `None` for no limit."""
        limits = (q.concurrency for q in self._registry.store.queues() if q.name == self.name)
        return next(limits, None)

    def pause(self) -> None:
        """No worker starts another job of this queue. Running jobs finish."""
        self._registry.store.pause_queue(self.name, True)

    def resume(self) -> None:
        """Let workers start its jobs again."""
        self._registry.store.pause_queue(self.name, False)

    def set_concurrency(self, n: int | None) -> None:
        """At most `n` of its jobs run at once across all workers. `None` lifts the limit."""
        self._registry.store.limit_queue(self.name, None if n is None else checked_count(n, "n"))

    def stats(self) -> dict[str, int]:
        """How many jobs are in each `State`."""
        stats: dict[str, int] = dict.fromkeys(State, 0)
        for count in self._registry.store.counts():
            if count.queue == self.name:
                stats[shown_state(count.state)] += count.jobs
        return stats

    def wait_idle(self, timeout: Duration | None = None) -> None:
        """Wait until none of its jobs is running, due or waiting to retry.

        Raises:
            ResultTimeout: `timeout` passed first.
        """
        self._idle(timeout).block("wait_idle")

    async def await_idle(self, timeout: Duration | None = None) -> None:
        """As `wait_idle`, without blocking the event loop."""
        await self._idle(timeout).suspend()

    def _idle(self, timeout: Duration | None) -> Wait[bool]:
        registry = self._registry
        return idle_wait(registry, registry.store, lambda count: count.queue == self.name, timeout)


def idle_wait(
    registry: Registry,
    store: Store,
    matters: Callable[[Count], bool],
    timeout: Duration | None,
    settled: Callable[[], bool] = lambda: True,
    *,
    skips_paused: bool = False,
) -> Wait[bool]:
    """Waits until no job that `matters` is active, and no event has yet to start one."""
    delivery = Delivery(registry, store)

    def that_matter(counts: Iterable[Count]) -> list[Count]:
        found = list(filter(matters, counts))
        queues = store.queues() if skips_paused and found else []
        paused = {queue.name for queue in queues if queue.paused}
        return [count for count in found if count.queue not in paused]

    def busy() -> list[Count]:
        announce(store.fire_timers())
        with suppress(StoreUnavailable):  # The caller may have no right to write.
            review_due(store)
        active = (State.QUEUED, State.RUNNING, RETRYING)
        counts = store.counts()
        found = that_matter(count for count in counts if count.state in active)
        job = Context(running.get())
        if any((count.name, count.queue) == (job.name, job.queue) for count in found):
            raise UsageError(f"{job.name} would wait for itself in wait_idle(); use a workflow")
        if skips_paused and found and all(count.state == State.QUEUED for count in found):
            queued = sum(count.jobs for count in counts if count.state == State.QUEUED)
            return [] if queued == paused_jobs(store) else found
        return found

    def explain() -> str:
        counts = [f"{count.jobs:,} {count.state} of {count.name}" for count in busy()]
        return ", ".join(counts[:5]) or "a job has not returned, or a trigger is behind"

    def idle() -> bool:
        return not busy() and settled()

    def idle_and_delivered() -> bool:
        before = set(store.counts())
        if not (idle() and delivery.deliver() is Standing.CAUGHT_UP):
            return False
        # Any job that was enqueued or ran meanwhile, here or elsewhere, has changed a count.
        return not that_matter(before.symmetric_difference(store.counts()))

    look = idle_and_delivered if registry.triggers else idle
    return Wait(lambda: look() or None, timeout, explain, store)


def queue_names(registry: Registry) -> list[str]:
    store = registry.store
    names = {count.queue for count in store.counts()} | {queue.name for queue in store.queues()}
    return sorted(names | {spec.settings.queue for spec in registry.jobs.values()})
