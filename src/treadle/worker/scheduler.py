"""Firing schedules. Every worker does; the store lets one of them win each tick."""

import heapq
from collections.abc import Mapping, Sequence

from treadle.cron.schedule import SCHEDULE, Definition, Entry
from treadle.cron.schedules import refresh, save
from treadle.model.time import DAY, MINUTE, SECOND, Micros
from treadle.runtime.registry import Registry
from treadle.signals.receipts import review
from treadle.signals.stored import RECEIPT
from treadle.support.batching import batches
from treadle.worker.service import Service

_POLL = SECOND // 2
_BATCH = 200


class Scheduler(Service):
    """Fires schedules. It asks the store which run-time schedules are due. For those that its code
    declares, it keeps the due times itself, and reads a schedule only when its time comes.

    The read that finds due schedules also finds the receipts of signals that are due.
    """

    def __init__(self, registry: Registry, worker: str, declared: Mapping[str, Definition]) -> None:
        self._registry = registry
        self._store = registry.store
        self._worker = worker
        self._declared = declared
        self._stored = 0
        """How many of the declared schedules it has stored. More may come as modules load."""
        self._looks: list[tuple[Micros, str]] = []
        """A heap: when to look at each declared schedule next."""
        self._since: Micros = 0
        """Ticks before this time count as missed, since no worker was there to fire them."""

    def declare(self) -> None:
        """Store this worker's definitions over any older ones."""
        now = self._store.now()
        # A tick that another worker is just about to fire has not been missed.
        others = any(w.id != self._worker and w.expires_at > now for w in self._store.workers())
        self._since = now - _POLL * others
        self._store_new(now)
        self._update_run_time_schedules()

    def _update_run_time_schedules(self) -> None:
        """Store today's options of their jobs, for whoever fires one without having that code."""
        specs, names = self._registry.specs, None
        while names != []:  # First all of them, then those that somebody else changed meanwhile.
            entries = map(Entry.load, self._store.documents(SCHEDULE, names))
            changed = [entry for entry in entries if entry.follow_code(specs)]
            made = [
                done for some in batches(changed, _BATCH) for done in save(self._registry, some)
            ]
            names = [e.definition.name for e, done in zip(changed, made, strict=True) if not done]

    def _store_new(self, now: Micros) -> None:
        new = list(self._declared)[self._stored :]
        names = new.copy()
        while batch := names[:_BATCH]:
            entries = self._read(batch, now)
            for entry in entries:
                entry.redefine(self._declared[entry.definition.name], self._worker, now)
            made = save(self._registry, entries)
            names[:_BATCH] = [name for name, done in zip(batch, made, strict=True) if not done]
        self._looks = sorted([*self._looks, *((now, name) for name in new)])
        self._stored += len(new)

    def step(self) -> float:
        if len(self._declared) > self._stored:
            self._store_new(self._store.now())
        upcoming = self.fire(_POLL)
        wait = _POLL if upcoming is None else min(_POLL, upcoming - self._store.now())
        return max(0, wait) / SECOND

    def fire(self, horizon: Micros) -> Micros | None:
        """Fire a batch of what is due, and return when more is, looking `horizon` ahead."""
        stored = self._store.due_documents([SCHEDULE, RECEIPT], horizon, _BATCH)
        if not (stored or self._looks):
            return None
        now = self._store.now()
        due = [record for record in stored if (record.due_at or 0) <= now]
        self._fire([Entry.load(record) for record in due if record.kind == SCHEDULE], now)
        if self._looks and self._looks[0][0] <= now:
            self._fire_declared(now)
        review(self._store, [record for record in due if record.kind == RECEIPT], now)
        return min([look for look, _ in self._looks[:1]] + [one.due_at or 0 for one in stored])

    def _fire_declared(self, now: Micros) -> None:
        names: list[str] = []
        while self._looks and self._looks[0][0] <= now and len(names) < _BATCH:
            names.append(heapq.heappop(self._looks)[1])
        looks = dict.fromkeys(names, now)  # Unless all goes well, look again at once.
        try:
            entries = self._read(names, now)
            due = [e for e in entries if e.revision is None or (e.next_run or now + 1) <= now]
            lost = {entry.definition.name for entry in self._fire(due, now)}
            for entry in entries:
                if (name := entry.definition.name) not in lost:
                    # While it is paused, a resume can make it due no sooner than its next tick.
                    look = entry.next_run or entry.definition.parsed.next_after(now)
                    own = self._declared[name].parsed.next_after(now)
                    looks[name] = min(time for time in (look, own, now + DAY) if time)
        finally:
            for name, look in looks.items():
                heapq.heappush(self._looks, (look, name))

    def _fire(self, entries: Sequence[Entry], now: Micros) -> list[Entry]:
        """Returns the entries that somebody else changed first."""
        if not entries:
            return []
        refresh(self._registry, entries)
        for entry in entries:
            if entry.next_run is not None and entry.next_run <= now:
                # Ticks that are very late were missed too: the store or this worker was away.
                entry.fire(now, max(self._since, now - MINUTE))
        made = save(self._registry, entries)
        return [entry for entry, done in zip(entries, made, strict=True) if not done]

    def _read(self, names: Sequence[str], now: Micros) -> list[Entry]:
        found = {
            record.name: Entry.load(record) for record in self._store.documents(SCHEDULE, names)
        }
        return [
            found.get(name) or Entry.new(self._declared[name], self._worker, now) for name in names
        ]
