"""A child process that runs many jobs at once, on threads and a loop, as its worker would."""

import time
from collections.abc import Callable
from typing import Any

from treadle.jobs.spec import Spec
from treadle.model.exchanges import ClaimOutcome
from treadle.runtime.registry import Registry
from treadle.runtime.running import RunningJob
from treadle.stores import Store
from treadle.worker.execution import Execution
from treadle.worker.processes.child import Child

_IMPORT_TIMEOUT = 60.0
"""Seconds. Nobody chose to run these jobs in a child, and importing a script may never end."""


class SharedChild(Child):
    """One thread drives it: `import_job` and `begin` for each job, and `attend` while any runs."""

    def __init__(
        self, registry: Registry, store: Store, ended: Callable[[Execution, ClaimOutcome], None]
    ) -> None:
        self.running: dict[tuple[str, int], Execution] = {}
        self._told_to_stop: set[tuple[str, int]] = set()
        self._ended = ended
        self._import_by: float | None = None
        super().__init__(registry)
        self._store = store

    def import_job(self, spec: Spec, execution: Execution | None = None) -> str | None:
        self._import_by = time.monotonic() + _IMPORT_TIMEOUT
        try:
            return super().import_job(spec, execution)
        finally:
            self._import_by = None

    def begin(self, execution: Execution) -> None:
        self.running[execution.claim[:2]] = execution
        self._order("begin", execution)

    def attend(self) -> None:
        """Pass on requests to stop, and wait a moment for the child's next message."""
        for key, execution in self.running.items():
            if execution.stopped and key not in self._told_to_stop:
                self._told_to_stop.add(key)
                self._send("stop", key)
        self._handle(self._receive(), None)

    def _job(self, key: tuple[str, int], execution: Execution | None) -> RunningJob | None:
        return super()._job(key, self.running.get(key))

    def _handle(self, message: Any, execution: Execution | None) -> None:
        if self._import_by and time.monotonic() > self._import_by:
            raise TimeoutError(f"importing it took over {_IMPORT_TIMEOUT:g} s")
        match message:
            case ("update", update):
                self.running[update[:2]].job.relay(update)
            case ("ended", outcome, packed):
                ended = self.running.pop(outcome[:2])
                self._told_to_stop.discard(outcome[:2])
                ended.error = packed and packed.unpack()
                self._ended(ended, outcome)
            case _:
                super()._handle(message, execution)
