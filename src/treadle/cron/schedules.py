"""`app.schedules`: making, reading and steering schedules."""

import builtins
from collections.abc import Callable, Sequence
from datetime import date
from itertools import compress
from typing import Any, Unpack

from treadle.client.calls import Call
from treadle.client.handle import Handle
from treadle.client.why import Why, addressed, when
from treadle.client.workers import WorkerInfo, live_workers
from treadle.cron.backfill import backfill_jobs
from treadle.cron.schedule import SCHEDULE, Definition, Entry, Schedule, ScheduleOptions
from treadle.events.bus import announce, announce_enqueued
from treadle.model.records import NewJob, Receipt
from treadle.model.states import State
from treadle.model.time import SECOND, Micros
from treadle.runtime.registry import Registry
from treadle.support import system
from treadle.support.batching import batches
from treadle.support.errors import UsageError
from treadle.support.origins import Origin
from treadle.support.text import checked_name, suggestion

_PAGE = 1000


class ScheduleNotFound(UsageError, LookupError):
    """No schedule has this name."""


def save(registry: Registry, entries: Sequence[Entry], *, remove: bool = False) -> list[bool]:
    """For each entry, whether it was stored; not if somebody else changed it first."""
    for entry in entries:
        entry.jobs = list(map(registry.stamped, entry.jobs))
    made = registry.store.change_documents([entry.change(remove=remove) for entry in entries])
    for entry in compress(entries, made):
        announce(entry.events)
        announce_enqueued(entry.jobs)
    return made


def refresh(registry: Registry, entries: Sequence[Entry]) -> None:
    """Before they enqueue, tell the entries of today's code and of their earlier jobs."""
    store = registry.store
    states: dict[str, str] = {}
    for page in batches([job for entry in entries for job in entry.watched], _PAGE):
        states |= {job.id: job.state for job in store.endings(page)}
        # A cancelled job or a timed-out run ends at once, but its code may take time to stop.
        if ended := [job for job in page if states.get(job) in (State.CANCELLED, State.FAILED)]:
            stopping = (job.id for job in store.get(ended) if job.claimed or job.pending)
            states |= dict.fromkeys(stopping, State.RUNNING)
    for entry in entries:
        entry.follow_code(registry.specs)
        entry.review(states)


def undeclared(name: str, workers: Sequence[WorkerInfo]) -> bool:
    """Whether it is certain that the code of none of these workers declares the schedule."""
    return all(w.schedules is not None and name not in w.schedules for w in workers)


class Schedules:
    """`app.schedules`: the schedules in the store, and those that the code declares.

    A method that takes a name raises `ScheduleNotFound` if no schedule has it.
    """

    def __init__(self, registry: Registry, declared: dict[str, Definition]) -> None:
        self._registry = registry
        self._declared = declared
        self._origins: dict[str, Origin] = {}

    def _declare(self, definition: Definition) -> None:
        """Add one of the code's own, or replace what an earlier run of the same code declared."""
        name = definition.name
        origin, earlier = Origin.here(name), self._origins.get(name)
        if earlier and not origin.repeats(earlier):
            raise UsageError(f"two schedules are named {name!r}; give one another name=...")
        self._declared[name], self._origins[name] = definition, origin

    def create(self, cron: str, call: Call[Any], **options: Unpack[ScheduleOptions]) -> Schedule:
        """Store a schedule that any worker fires, or update the one of that name.

        It takes the options of `App.schedule`.

        Raises:
            UsageError: The expression or an option is wrong, or code declares this name.
        """
        definition, store = Definition.of(cron, call, options), self._registry.store
        store.require_durable()
        while True:
            now = store.now()
            if entry := self._find(definition.name, now):
                self._refuse_if_declared(entry, "changed")
                entry.redefine(definition, None, now)
            entry = entry or Entry.new(definition, None, now)
            if all(save(self._registry, [entry])):
                return entry.shown()

    def list(self) -> list[Schedule]:
        """Every schedule, by name."""
        store = self._registry.store
        now = store.now()
        entries = {record.name: Entry.load(record) for record in store.documents(SCHEDULE, None)}
        for name in self._declared.keys() - entries.keys():
            entries[name] = Entry.new(self._declared[name], "", now)
        return [entries[name].shown() for name in sorted(entries)]

    def get(self, name: str) -> Schedule:
        """The schedule of this name."""
        return self._entry(name, self._registry.store.now()).shown()

    def pause(self, name: str) -> Schedule:
        """Stop its ticks until `resume`. The pause survives a redeploy."""
        return self._update(name, lambda entry, now: entry.set_paused(True, now)).shown()

    def resume(self, name: str) -> Schedule:
        """Start its ticks again from now. Those that fell during the pause are not made up."""
        return self._update(name, lambda entry, now: entry.set_paused(False, now)).shown()

    def trigger(self, name: str) -> Handle[Any]:
        """Enqueue its job now, even while it is paused. `next_run` stays as it is."""

        def enqueue(entry: Entry, now: Micros) -> None:
            refresh(self._registry, [entry])
            entry.trigger(now)

        self._registry.store.require_durable()
        [job] = self._update(name, enqueue).jobs
        return self._handle(job, Receipt(job.id, True))

    def backfill(self, name: str, start: date, end: date) -> builtins.list[Handle[Any]]:
        """Enqueue the ticks from `start` up to, not including, `end`, and return their handles.

        Each job has its tick as `current().scheduled_for`. All are stored or none, oldest first.
        A tick that is still unfinished from an earlier backfill is not enqueued again, and one
        that is still to come is left to the schedule. With `overlap="skip"` they run one at a time.

        ```python
        app.schedules.backfill("nightly", date(2026, 3, 1), date(2026, 4, 1))  # All of March.
        ```

        Args:
            start: An aware `datetime`, or a `date` for its midnight in the schedule's zone.
            end: Likewise.

        Raises:
            UsageError: A time is naive, `start` is after `end` or in the future, or there are more
                than 10,000 ticks.
        """
        registry, store = self._registry, self._registry.store
        now = store.now()
        entry = self._entry(name, now)
        entry.follow_code(registry.specs)
        if not (jobs := backfill_jobs(entry.definition, start, end, now)):
            return []
        jobs = [registry.stamped(job) for job in jobs]
        receipts = store.enqueue(jobs)
        announce_enqueued(compress(jobs, (receipt.created for receipt in receipts)))
        if entry.definition.overlap == "skip":
            self._update(name, lambda entry, _: entry.watch([receipt.id for receipt in receipts]))
        return [*map(self._handle, jobs, receipts)]

    def _handle(self, job: NewJob, receipt: Receipt) -> Handle[Any]:
        specs = self._registry.specs
        return Handle(self._registry.store, receipt.id, specs, specs.get(job.name), receipt.created)

    def remove(self, name: str) -> None:
        """Delete it. Raises `UsageError` while code declares it."""
        self._update(name, lambda entry, _: self._refuse_if_declared(entry, "removed"), remove=True)

    def why(self, name: str) -> Why:
        """When it fires next, or why it does not."""
        return addressed(self._why(name), self._registry.store)

    def _why(self, name: str) -> Why:
        store = self._registry.store
        now = store.now()
        entry = self._entry(name, now)
        name, quoted = f"The schedule {entry.definition.name}", system.quoted(entry.definition.name)
        if entry.next_run is None:
            return Why(f"{name} is paused.", f"treadle schedules resume {quoted}", stuck=True)
        due = when(entry.next_run, now)
        if full := store.why_full():
            return Why(f"{name} is due {due}, but {full}.", stuck=True)
        if not (workers := live_workers(store)):
            text = f"{name} is due {due}, but there is no live worker to fire it."
            return Why(text, "treadle worker TARGET", stuck=True)
        overdue = entry.next_run < now - 2 * SECOND
        if entry.declared_by is not None and (
            overdue or undeclared(entry.definition.name, workers)
        ):
            text = f"{name} is fired by nobody, as no live worker's code declares it."
            return Why(text, f"treadle schedules remove {quoted}", stuck=True)
        refresh(self._registry, [entry])
        if entry.definition.overlap == "skip" and entry.unfinished:
            text = f"{name} is due {due}, but skips its ticks while one of its jobs is unfinished."
            return Why(text, f"treadle why {entry.unfinished[0]}")
        return Why(f"{name} next fires {due}.", f"treadle schedules trigger {quoted}")

    def _update(
        self, name: str, change: Callable[[Entry, Micros], None], *, remove: bool = False
    ) -> Entry:
        store = self._registry.store
        while True:
            now = store.now()
            change(entry := self._entry(name, now), now)
            if all(save(self._registry, [entry], remove=remove)):
                return entry

    def _find(self, name: str, now: Micros) -> Entry | None:
        if found := self._registry.store.documents(SCHEDULE, [name]):
            return Entry.load(found[0])
        return Entry.new(self._declared[name], "", now) if name in self._declared else None

    def _entry(self, name: str, now: Micros) -> Entry:
        if entry := self._find(checked_name(name, "name"), now):
            return entry
        known = [schedule.name for schedule in self.list()]
        raise ScheduleNotFound(f"there is no schedule {name!r}. {suggestion(name, known)}")

    def _refuse_if_declared(self, entry: Entry, verb: str) -> None:
        name = entry.definition.name
        workers = {worker.id for worker in live_workers(self._registry.store)}
        # With neither the code nor a worker to ask, the last declaration is believed.
        unknown = entry.declared_by is not None and not (workers or self._registry.jobs)
        if name in self._declared or entry.declared_by in workers or unknown:
            raise UsageError(
                f"the schedule {name!r} is declared in code, so it cannot be {verb} here; pause "
                "it, or first deploy code without it"
            )
