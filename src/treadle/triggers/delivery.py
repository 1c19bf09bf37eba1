"""Turning stored events into the jobs of the triggers that this process knows."""

from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from treadle.client.calls import Call
from treadle.client.workers import live_workers
from treadle.events.bus import announce_enqueued
from treadle.events.event import Event, event_of, type_of
from treadle.events.logs import logger
from treadle.events.selector import Selector
from treadle.jobs.aliases import aliased_by
from treadle.jobs.options import dump_stored
from treadle.jobs.spec import Spec
from treadle.model.ids import new_id
from treadle.model.records import Ending, NewJob, StoredEvent
from treadle.model.states import State
from treadle.model.time import instant, moment
from treadle.runtime.registry import Registry
from treadle.stores import Store
from treadle.support.documents import as_json
from treadle.support.errors import CursorExpired, FormatTooNew, UsageError
from treadle.triggers.matching import Matcher
from treadle.triggers.roster import Roster
from treadle.workflows.results import read_endings

_PAGE = 1000
_MOST_JOBS = 500
"""For one cursor in one commit, unless a single event starts more."""


class Standing(Enum):
    """Where a delivery has left the triggers."""

    CAUGHT_UP = auto()
    BEHIND = auto()
    OVERTAKEN = auto()
    """Another process changed the roster first, so nothing was stored."""


class _Match(NamedTuple):
    spec: Spec
    event: Event


class Delivery:
    """A process moves only the triggers whose code it has, since their keys need that code. The
    others keep their places until a process that knows them comes."""

    def __init__(self, registry: Registry, store: Store) -> None:
        self._registry = registry
        self._store = store
        self._declared: dict[str, Spec] = {}
        self._matcher = lru_cache(maxsize=8)(_matcher)
        self._own = Matcher({}, frozenset())

    def declare(self) -> None:
        """Store the app's triggers. A new one starts from now, and an old one keeps its place."""
        while (specs := dict(self._registry.triggers)) != self._declared:
            if self._deliver(specs, declaring=True) is not Standing.OVERTAKEN:
                for name in specs.keys() - self._declared.keys():
                    _warn_of_short_names(specs[name], self._registry.specs)
                self._declared = specs
                selectors = {name: spec.selector for name, spec in specs.items() if spec.selector}
                self._own = Matcher(selectors, frozenset(specs))

    def deliver(self) -> Standing:
        """Enqueue the jobs for a page of events."""
        return self._deliver(dict(self._registry.triggers), declaring=False)

    @property
    def wants_routine_events(self) -> bool:
        return self._own.wants_routine_events

    def may_start(self, events: Iterable[StoredEvent]) -> bool:
        """Whether any of these events may start a declared trigger. It is quick, not exact."""
        specs, own = self._registry.specs, self._own
        return any(
            own.covers(name, specs[name].name if name in specs else name)
            for name in own.names_in(events)
        )

    def _deliver(self, specs: dict[str, Spec], *, declaring: bool) -> Standing:
        if not specs:
            return Standing.CAUGHT_UP
        roster = Roster.load(self._store)
        before = as_json(roster)
        now = self._store.events(None, 0)[1]  # It comes second, so that no cursor is past it.
        if declaring or self._declared:
            # One may be missing later too, if it was dropped while this worker was suspended.
            missing = specs.keys() - roster.names()
            for name, spec in specs.items():
                if spec.selector and (declaring or name in missing):
                    roster.declare(name, spec.selector)
            roster.move(missing, now)
        matches, standing = self._advance(roster, specs, now)
        if as_json(roster) == before:
            return standing
        jobs = self._jobs_for(matches)
        if roster.save(self._store, jobs):
            announce_enqueued(jobs)
            return standing
        return Standing.OVERTAKEN if jobs or declaring else standing

    def _advance(
        self, roster: Roster, specs: dict[str, Spec], now: str
    ) -> tuple[list[_Match], Standing]:
        """Move each of these triggers over a page of events, and give the matches on the way."""
        matches: list[_Match] = []
        standing = Standing.CAUGHT_UP
        for cursor, group in list(roster.cursors.items()):
            known = {name: specs[name] for name in group if name in specs}
            if known and cursor != now:
                found, reached = self._read(roster, known, cursor, now)
                matches += found
                roster.move(known, reached)
                if reached != now:
                    standing = Standing.BEHIND
        return matches, standing

    def _read(
        self, roster: Roster, specs: dict[str, Spec], cursor: str, now: str
    ) -> tuple[list[_Match], str]:
        """The matches in a page of events after the cursor, and the cursor that follows them."""
        selectors = tuple((name, roster.selector(name)) for name in specs)
        matcher = self._matcher(selectors, roster.names())
        try:
            entries, end = self._store.events(cursor, _PAGE, now, matcher.clues)
        except FormatTooNew:
            raise
        except (CursorExpired, UsageError):
            logger.error(
                "%s has been restored or has lost events, so these triggers go on from now: %s",
                self._store.location, ", ".join(specs),
            )  # fmt: skip
            return [], now
        matches = []
        names = matcher.names_in(entry.event for entry in entries)
        real_names = {name: self._real_name(name) for name in names}
        for place, time, stored in entries:
            for trigger in matcher.triggers_for(stored, real_names.get(stored.name, "")):
                event = event_of(stored, type_of(stored) or "", moment(time), place)
                matches.append(_Match(specs[trigger], event))
            if len(matches) >= _MOST_JOBS:
                return matches, place
        return matches, end

    def _real_name(self, name: str) -> str:
        """For an alias, its job's name. The worker that adopted the alias may be another one."""
        if spec := self._registry.specs.get(name):
            return spec.name
        spec = aliased_by(name, self._registry.jobs.values())
        if spec and not any(name in worker.jobs for worker in live_workers(self._store)):
            return spec.name
        return name

    def _jobs_for(self, matches: Sequence[_Match]) -> list[NewJob]:
        ids = {event.job_id or "" for spec, event in matches if spec.is_callback}
        endings = read_endings(self._store, list(ids))
        return [
            _callback_job(spec, event, endings.get(event.job_id or ""))
            if spec.is_callback
            else self._trigger_job(spec, event)
            for spec, event in matches
        ]

    def _trigger_job(self, spec: Spec, event: Event) -> NewJob:
        registry = self._registry
        try:
            call: Call[object] = Call(registry, spec, spec.settings, _arguments(spec, event))
            return registry.stamped(call._new_job())
        except Exception:  # One bad event must neither be lost nor hold up those behind it.
            logger.exception(
                "%s is enqueued without its limits and stamps, for %s of %s",
                spec.name, event.type, event.name,
            )  # fmt: skip
            return _plain_job(spec, event)


def _matcher(selectors: Iterable[tuple[str, Selector]], all_triggers: frozenset[str]) -> Matcher:
    return Matcher(dict(selectors), all_triggers)


def _warn_of_short_names(trigger: Spec, jobs: Collection[str]) -> None:
    """It is no error, since the name may be that of a schedule, or of another app's job."""
    for name in (trigger.selector and trigger.selector.of) or ():
        if name not in jobs and (meant := [job for job in jobs if job.endswith(f".{name}")]):
            logger.warning(
                "the trigger %s has of=%r, which does not match the job %r; give that full name, "
                "or the job itself", trigger.name, name, meant[0],
            )  # fmt: skip


def _arguments(spec: Spec, event: Event) -> dict[str, Event]:
    return dict.fromkeys(list(spec.signature.parameters)[:1], event)


def _plain_job(spec: Spec, event: Event) -> NewJob:
    settings, payload = spec.settings, as_json(_arguments(spec, event))
    return NewJob(new_id(), spec.name, settings.queue, settings.priority or 0, payload)


def _callback_job(spec: Spec, event: Event, ending: Ending | None) -> NewJob:
    """It is due as of its event, which tells the pruner since when results are still needed."""
    job = _plain_job(spec, event)._replace(at=instant(event.time, "the event's time"))
    if not ending:
        return job
    has_result = event.type.endswith(".succeeded") and ending.state == State.SUCCEEDED
    options = {"result": ending.result} if has_result and ending.result else {}
    return job._replace(queue=ending.queue, options=dump_stored(options))
