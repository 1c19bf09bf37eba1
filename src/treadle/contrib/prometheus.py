"""Prometheus: metrics of a whole store, read from it at each scrape. Workers do nothing extra."""

import hashlib
import os
import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from pathlib import Path

from treadle import App, CursorExpired, Event, State, StoreUnavailable, UsageError
from treadle.admin.backlog import counts_when_due, longest_waiter
from treadle.events.logs import logger
from treadle.model.states import shown_state
from treadle.model.time import SECOND, Micros, moment
from treadle.support import system
from treadle.support.documents import as_json, load_document
from treadle.support.extras import require

require("prometheus", "Exporting metrics", "prometheus_client")

from prometheus_client import REGISTRY, CollectorRegistry  # noqa: E402
from prometheus_client.core import (  # noqa: E402
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector  # noqa: E402

__all__ = ["instrument"]

MOST_LABELS = 200
"""Job names beyond this many share the label `other`, and so do queues."""
_BUCKETS = (0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0)
_OUTCOMES = (
    "succeeded", "failed", "retrying", "snoozed", "released", "cancelled", "expired", "skipped",
)  # fmt: skip
_EVENTS = ("*.started", *(f"[jw]*.{outcome}" for outcome in _OUTCOMES))


def instrument(app: App, *, registry: CollectorRegistry = REGISTRY) -> Collector:
    """Add the app's metrics to a registry. Returns what `registry.unregister` takes."""
    collector = _Collector(app)
    registry.register(collector)
    return collector


def _label(value: str, seen: set[str]) -> str:
    if len(seen) < MOST_LABELS:
        seen.add(value)
    return value if value in seen else "other"


class _Gauges:
    def __init__(self) -> None:
        gauge = GaugeMetricFamily
        self.up = gauge("treadle_store_up", "Whether the store answered this scrape.")
        self.workers = gauge("treadle_workers", "Workers that hold their leases.")
        self.jobs = gauge("treadle_jobs", "Jobs in the store.", labels=["queue", "state"])
        self.age = gauge(
            "treadle_oldest_queued_seconds", "How long the oldest queued job has been due.",
            labels=["queue"],
        )  # fmt: skip

    def __iter__(self) -> Iterator[Metric]:
        return iter(vars(self).values())


@dataclass
class _Totals:
    """What the store's events add up to, as far as `cursor`.

    The client's own `Counter` will not do: in multi-process mode it writes to files that are
    exported too, and summed over the processes, each of which would count every event.
    """

    cursor: str | None = None
    names: set[str] = field(default_factory=set)
    queues: set[str] = field(default_factory=set)
    started: dict[str, datetime] = field(default_factory=dict)
    outcomes: dict[str, dict[str, int]] = field(default_factory=dict)
    buckets: dict[str, list[int]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, name: str, outcome: str, count: int) -> None:
        counts = self.outcomes.setdefault(_label(name, self.names), {})
        counts[outcome] = counts.get(outcome, 0) + count

    def count(self, event: Event) -> None:
        what, job_id = event.type.partition(".")[2], event.job_id or ""
        if what == "started":
            self.started[job_id] = event.time
            return
        self.add(event.name, what, 1)
        if started := self.started.pop(job_id, None):
            name = _label(event.name, self.names)
            seconds = max(0, (event.time - started).total_seconds())  # A clock can step back.
            buckets = self.buckets.setdefault(name, [0] * (len(_BUCKETS) + 1))
            buckets[bisect_left(_BUCKETS, seconds)] += 1
            self.seconds[name] = self.seconds.get(name, 0) + seconds

    def __iter__(self) -> Iterator[Metric]:
        outcomes = CounterMetricFamily(
            "treadle_outcomes", "How jobs and their attempts ended.", labels=["name", "outcome"]
        )
        durations = HistogramMetricFamily(
            "treadle_attempt_duration_seconds", "From an attempt's claim to its outcome.",
            labels=["name"],
        )  # fmt: skip
        for name, counts in self.outcomes.items():
            for outcome, count in counts.items():
                outcomes.add_metric([name, outcome], count)
        for name, buckets in self.buckets.items():
            below = zip([*map(str, _BUCKETS), "+Inf"], accumulate(buckets), strict=True)
            durations.add_metric([name], list(below), self.seconds[name])
        return iter((outcomes, durations))


class _Collector(Collector):
    def __init__(self, app: App) -> None:
        self._app = app
        self._scraping = threading.Lock()
        self._own_totals = _Totals()

    def describe(self) -> list[Metric]:
        """Without this, registering would scrape."""
        return [*_Gauges(), *_Totals()]

    def collect(self) -> list[Metric]:
        with self._scraping, self._totals() as totals:
            try:
                gauges = self._read(totals)
            except StoreUnavailable as error:
                logger.warning("metrics are missing from this scrape: %s", error)
                gauges = _Gauges()
                gauges.up.add_metric([], 0)
            return [*gauges, *totals]

    @contextmanager
    def _totals(self) -> Iterator[_Totals]:
        """In multi-process mode any process may get a scrape, so they all go on from one file."""
        if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
            yield self._own_totals
            return
        store = as_json([self._app._registry.location, self._app._registry.namespace])
        file = Path(folder, f"treadle-{hashlib.sha256(store.encode()).hexdigest()[:16]}.json")
        with file.with_suffix(".lock").open("w") as lock:
            while not system.try_lock(lock.fileno()):
                time.sleep(0.005)
            totals = load_document(_Totals, file.read_text("utf-8")) if file.exists() else _Totals()
            yield totals
            (draft := file.with_suffix(".new")).write_text(as_json(totals), "utf-8")
            draft.replace(file)

    def _read(self, totals: _Totals) -> _Gauges:
        store, gauges = self._app.store, _Gauges()
        if totals.cursor is None:
            self._start(totals)
        counts, now = counts_when_due(store), store.now()
        self._catch_up(totals, moment(now))

        jobs: Counter[tuple[str, State]] = Counter()
        queues = {count.queue for count in counts}
        queues |= {spec.settings.queue for spec in self._app._registry.jobs.values()}
        labels = {queue: _label(queue, totals.queues) for queue in sorted(queues)}
        ages = dict.fromkeys(labels.values(), 0.0)
        for count in counts:
            jobs[labels[count.queue], shown_state(count.state)] += count.jobs
        for queue in {count.queue for count in counts if count.state == State.QUEUED}:
            ages[labels[queue]] = max(ages[labels[queue]], self._age(queue, now))
        for label, age in ages.items():
            gauges.age.add_metric([label], age)
            for state in State:
                gauges.jobs.add_metric([label, state.value], jobs[label, state])
        gauges.workers.add_metric([], len(self._app.workers()))
        gauges.up.add_metric([], 1)
        return gauges

    def _age(self, queue: str, now: Micros) -> float:
        waiter = longest_waiter(self._app.store, queue)
        return max(0, now - waiter.since) / SECOND if waiter else 0

    def _start(self, totals: _Totals) -> None:
        totals.cursor = self._app.events(*_EVENTS).cursor
        totals.started.clear()
        # A series that first appears at 1 hides that first failure from `rate()`.
        for name in sorted(self._app._registry.jobs):
            for outcome in ("succeeded", "failed"):
                totals.add(name, outcome, 0)

    def _catch_up(self, totals: _Totals, now: datetime) -> None:
        try:
            feed = self._app.events(*_EVENTS, after=totals.cursor)
            while True:
                for event in (events := feed.poll()):
                    totals.count(event)
                totals.cursor = feed.cursor
                if not events or events[-1].time > now:  # On a busy store the feed never runs dry.
                    return
        except (CursorExpired, UsageError) as error:  # The store was replaced, or an hour passed.
            logger.warning("metrics miss the outcomes since the last scrape: %s", error)
            self._start(totals)
