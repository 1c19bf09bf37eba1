"""Passing the events that the store has just recorded to logs, subscribers and end listeners."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from treadle.events.bus import events_of, publish, subscribed_types, wanted_types
from treadle.events.callbacks import Listener
from treadle.events.event import ROUTINE, Event
from treadle.events.logs import Errors, log_failure
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.failures import load_error
from treadle.model.records import StoredEvent
from treadle.model.states import Kind
from treadle.model.time import SECOND
from treadle.runtime.registry import Registry
from treadle.stores import Store
from treadle.support.errors import TreadleError
from treadle.worker.executors import Executors
from treadle.workflows.results import load_result

_ENDS = frozenset({"job.succeeded", "job.failed"})


class EventPublisher:
    def __init__(
        self, registry: Registry, store: Store, executors: Executors, wake: Callable[[], None]
    ) -> None:
        self.calls: set[object] = set()
        """The unfinished calls of end listeners. Each takes a slot, so that they cannot pile up."""
        self._end_listeners = registry.end_listeners
        self._wake = wake
        self._specs = registry.specs
        self._store = store
        self._executors = executors

    def wants_routine_events(self) -> bool:
        return bool(self._end_listeners) or not ROUTINE.isdisjoint(wanted_types())

    def publish(
        self, stored_events: Sequence[StoredEvent], outcomes: Sequence[ClaimOutcome] = ()
    ) -> None:
        self._tell_subscribers(stored_events, outcomes)
        for event in events_of(stored_events, _ENDS) if self._end_listeners else ():
            spec = self._specs.get(event.name)  # The event may have an alias of the job.
            if spec and (listener := self._end_listeners.get(spec.name)):
                self.calls.add(call := object())
                self._executors.call(partial(self._tell_listener, listener, event, call))

    def _tell_listener(self, listener: Listener, event: Event, call: object) -> None:
        try:
            listener.notify(event)
        finally:
            self.calls.remove(call)
            self._wake()

    def _tell_subscribers(
        self, stored_events: Sequence[StoredEvent], outcomes: Sequence[ClaimOutcome]
    ) -> None:
        errors = self._take_errors(stored_events, outcomes)
        if not stored_events or not (events := events_of(stored_events, wanted_types())):
            return
        heard = subscribed_types()
        by_id = {x.id: x for x in outcomes if heard or x.verdict is Verdict.RETRY}
        for event in events if by_id else ():
            if outcome := by_id.get(event.job_id or ""):
                self._add_details(event, outcome, heard)
        publish(events, errors=errors)

    def _take_errors(
        self, stored_events: Sequence[StoredEvent], outcomes: Sequence[ClaimOutcome]
    ) -> Errors:
        if not (waiting := self._executors.errors):
            return {}
        errors: Errors = {x.id: waiting.pop(x[:2]) for x in outcomes if x[:2] in waiting}
        for stored in stored_events:
            # An `each` has no events, and its run leaves the reporting to the step that failed.
            if stored.kind == Kind.EACH and stored.data and (raised := errors.get(stored.job_id)):
                log_failure(f"{stored.name} {stored.job_id}", load_error(stored.data), raised)
        return errors

    def _add_details(self, event: Event, outcome: ClaimOutcome, heard: frozenset[str]) -> None:
        if event.type == "job.retrying":
            event.data["delay"] = outcome.delay / SECOND
        elif outcome.result and event.type in heard and event.type.endswith(".succeeded"):
            spec, specs = self._specs[event.name], self._specs
            with suppress(TreadleError):
                result = load_result(outcome.result, spec, spec.kind, self._store, specs)
                event.data["result"] = result
