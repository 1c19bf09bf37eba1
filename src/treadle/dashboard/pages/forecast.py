"""How fast one key's jobs go, and when its backlog should clear."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from statistics import fmean
from typing import NamedTuple

from treadle.admin.limit_usage import Limit
from treadle.jobs.keys import as_typed
from treadle.model.gates import GateKey
from treadle.model.queries import Query
from treadle.model.states import State
from treadle.model.time import LONGEST, SECOND
from treadle.stores import Store

_SAMPLED = 50


class Forecast(NamedTuple):
    rate: float | None
    """In jobs a second. `None` for a key with no throttle, until one of its jobs has ended."""
    clears_in: timedelta | None
    """`None` if there is no backlog, or no telling."""


class Durations:
    """How long jobs under limits have lately taken. Each job name is read once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_job: dict[str, Mapping[tuple[str, str | None], list[float]]] = {}

    def mean(self, limit: Limit, jobs: Iterable[str]) -> float | None:
        """In seconds: of the key's own jobs, or if none has ended, of the limit's."""
        for job in (jobs := set(jobs)) - self._by_job.keys():
            self._by_job[job] = self._read(job)
        for key in (limit.key_text, None):
            if seconds := [x for job in jobs for x in self._by_job[job].get((limit.name, key), ())]:
                return fmean(seconds)
        return None

    def _read(self, name: str) -> Mapping[tuple[str, str | None], list[float]]:
        found = defaultdict[tuple[str, str | None], list[float]](list)
        ended = Query([State.SUCCEEDED, State.FAILED], (name,), limit=_SAMPLED)
        for job in self._store.find(ended, largest=0).records:
            if job.started_at is not None and job.finished_at is not None:
                gates = [GateKey.parse(gate.key) for gate in job.gates]
                keys = {(x.name, as_typed(x.value)) for x in gates if x.value}
                for key in keys | {(x.name, None) for x in gates}:
                    found[key].append((job.finished_at - job.started_at) / SECOND)
        return found


def forecast(limit: Limit, duration: float | None, now: datetime) -> Forecast:
    """From the sizes in force rather than from the past, so that it follows a change at once."""
    rates = [SECOND / limit.throttle.interval] if limit.throttle else []
    slots = limit.concurrency or 0
    if limit.waiting and limit.running and not limit.throttle:
        # With slots to spare, something else holds its jobs back, such as busy workers.
        slots = min(slots or limit.running, limit.running)
    if slots and duration is not None:
        rates.append(slots / max(duration, 0.001))
    rate = min(rates, default=None)
    if not (rate and limit.waiting) or limit.reason == "breaker":
        return Forecast(rate, None)
    pause = (limit.paused_until - now).total_seconds() if limit.paused_until else 0
    seconds = max(0, pause) + limit.waiting / rate
    return Forecast(rate, timedelta(seconds=seconds) if seconds < LONGEST else None)
