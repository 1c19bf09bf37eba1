"""Taking on jobs that a producer stored under another name for the same function."""

from collections.abc import Iterable

from treadle.client.workers import live_workers
from treadle.events.logs import logger
from treadle.jobs.aliases import aliased_by
from treadle.jobs.spec import without_each
from treadle.model.queries import Count
from treadle.runtime.registry import Registry
from treadle.stores import Store
from treadle.worker.service import Service


class AliasFinder(Service):
    """Adds an alias only when stored jobs use it, since every name adds to the cost of a claim."""

    def __init__(self, registry: Registry, store: Store) -> None:
        self._registry = registry
        self._store = store

    def step(self) -> float:
        self._adopt(self._store.counts())
        return 2

    def knows(self, count: Count) -> bool:
        """Whether the worker can run these jobs, if need be under an alias that it adopts now."""
        self._adopt([count])
        return count.name in self._registry.specs

    def _adopt(self, counts: Iterable[Count]) -> None:
        registry = self._registry
        for queue, stored_name in {(count.queue, count.name) for count in counts}:
            if stored_name in registry.specs:
                continue
            name = without_each(stored_name)
            spec = aliased_by(name, registry.jobs.values())
            if spec and not self._is_served(name, queue):
                registry.add_alias(name, spec)
                logger.info("jobs named %s are run as %s", name, spec.name)

    def _is_served(self, name: str, queue: str) -> bool:
        """A worker that has a job of this very name has the better right to it."""
        workers = live_workers(self._store)
        return any(name in other.jobs and other.serves(queue) for other in workers)
