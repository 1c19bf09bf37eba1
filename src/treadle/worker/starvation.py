"""Noticing that the worker's own threads wait too long for the GIL."""

import math
import time
from collections import Counter
from collections.abc import Callable

from treadle.client.workers import GIL_ADVICE
from treadle.events.logs import logger
from treadle.model.exchanges import Scope
from treadle.model.states import Kind
from treadle.model.time import spoken
from treadle.runtime.registry import Registry
from treadle.worker.execution import Execution
from treadle.worker.service import Service

_EVERY = 0.5
_TOO_LONG = 1.0
"""Seconds of waiting for the GIL. Dozens of threads that run plain Python cause far less."""
_STILL_LONG, _RECOVERY = 0.15, 2.0
"""The GIL is handed on unfairly, so a starved worker has some lucky waits. It has recovered only
when no wait has reached `_STILL_LONG` for `_RECOVERY` seconds."""


class Starvation(Service):
    """Sleeps, and takes the time by which it wakes late as its wait for the GIL."""

    def __init__(self, worker: str, running: Callable[[], list[Execution]]) -> None:
        self._worker = worker
        self._running = running
        self._due = math.inf
        self._until = -math.inf
        self._starved = False
        self._last_seen: list[str] = []

    def starved(self) -> bool:
        """Whether the worker is starved now. An overdue step counts, because the claim loop may get
        the GIL back before this service does."""
        due, now = self._due, time.monotonic()
        return now - due >= _TOO_LONG or self._starved

    def step(self) -> float:
        now = time.monotonic()
        names = [execution.spec.name for execution in self._running()]
        if (waited := now - self._due) >= (_STILL_LONG if self._starved else _TOO_LONG):
            self._until = now + _RECOVERY
            if not self._starved:
                self._starved = True
                self._report(waited, names or self._last_seen)
        elif self._starved and now >= self._until:
            self._starved = False
            logger.warning("worker %s gets the GIL again, and takes thread jobs", self._worker)
        self._last_seen = names
        self._due = time.monotonic() + _EVERY
        return _EVERY

    def _report(self, waited: float, names: list[str]) -> None:
        running = ", ".join(f"{count} of {name}" for name, count in Counter(names).most_common(3))
        logger.warning(
            "worker %s could not run for %s%s. Unless it was suspended, it is starved of the GIL, "
            "and it takes no more thread jobs while that lasts; %s",
            self._worker, spoken(waited), running and f", with {running} running", GIL_ADVICE,
        )  # fmt: skip


def without_thread_jobs(scope: Scope, registry: Registry) -> Scope:
    """Runs and `each` nodes stay: they are quick, and other workers may wait for their steps."""
    names = (*registry.jobs, *registry.aliases, *registry.triggers)
    specs = ((name, registry.specs[name]) for name in names)
    on_threads = {
        name for name, spec in specs if spec.kind is Kind.JOB and spec.placement({})[0] == "thread"
    }
    return scope._replace(names=scope.names - on_threads)
