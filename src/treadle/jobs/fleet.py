"""What workers tell the store about themselves."""

from dataclasses import dataclass
from datetime import datetime

from pydantic_core import from_json

from treadle.model.time import SECOND, moment
from treadle.stores import Store

STALLED_AFTER = 30.0
"""Seconds without an exchange after which a worker's claim loop counts as stuck."""


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    id: str
    host: str
    pid: int
    jobs: list[str]
    queues: list[str] | None
    """`None` when it serves them all."""
    only: str | None
    """For `treadle run`, the one job that it works on, with its steps."""
    concurrency: int
    busy: int
    paused: bool
    """Also true while it shuts down."""
    started_at: datetime
    seen_at: datetime
    claim_age: float
    """Seconds since its claim loop last heard from the store."""

    @property
    def healthy(self) -> bool:
        return self.claim_age < STALLED_AFTER

    def serves(self, queue: str, root: str | None = None) -> bool:
        """Whether it takes jobs of this queue that are, or belong to, the job `root`."""
        return self.only in (None, root) and (self.queues is None or queue in self.queues)


def live_workers(store: Store) -> list[WorkerInfo]:
    now, workers = store.now(), []
    for worker in store.workers():
        if worker.expires_at > now:
            info = from_json(worker.info)
            info["started_at"] = moment(info["started_at"])
            info["claim_age"] += max(0, now - worker.seen_at) / SECOND
            workers.append(WorkerInfo(id=worker.id, seen_at=moment(worker.seen_at), **info))
    return workers
