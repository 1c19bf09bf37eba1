"""A step of the claim loop: report what has ended, claim what there is room for, and start it."""

import asyncio
import math
import os
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from treadle.model.exchanges import Claim, ClaimOutcome, Exchanged, Scope, Verdict
from treadle.model.records import StoredEvent
from treadle.model.states import ATTEMPT_PHASES
from treadle.model.time import SECOND
from treadle.runtime.companions import Companion
from treadle.runtime.registry import Registry
from treadle.runtime.running import RunningJob
from treadle.stores import Store
from treadle.support.errors import FormatTooNew
from treadle.support.overlap import Overlap
from treadle.triggers.delivery import Delivery
from treadle.worker.batching import Batcher
from treadle.worker.capacity import Capacity, only
from treadle.worker.declaring import Declarer
from treadle.worker.deliverer import Deliverer
from treadle.worker.execution import Execution
from treadle.worker.executors import Executors
from treadle.worker.outbox import Outbox, Report
from treadle.worker.output import PendingOutput
from treadle.worker.pace import IDLE_POLL, Pace
from treadle.worker.processes.pool import ProcessPool
from treadle.worker.publisher import EventPublisher
from treadle.worker.quarantine import Quarantine
from treadle.worker.starvation import without_thread_jobs
from treadle.workflows.cache import Cache
from treadle.workflows.inputs import Inputs

POLL = 0.1
"""Seconds between looks at the store while jobs run; also between audits and progress updates."""
_QUEUES_KEPT = 1000
UNWIND_TIMEOUT = 2.0
"""Seconds that stopped jobs get to unwind before they are handed back regardless."""
_FLOWING = 32
"""The fewest jobs that are handed to another thread to start, as handing over has a cost too."""


class _Request(NamedTuple):
    report: Report
    ending: set[tuple[str, int]]
    """The claims whose outcomes are in the report."""
    scope: Scope
    free: int
    active: Sequence[tuple[str, int]] | None


class Dispatcher:
    """One thread calls `step` and `wait` in turn. Other threads only put things in its inbox,
    or use it as their jobs' `Host`."""

    def __init__(
        self,
        worker: str,
        registry: Registry,
        store: Store,
        scope: Scope,
        concurrency: int,
        loop: asyncio.AbstractEventLoop,
        pool: ProcessPool | None,
    ) -> None:
        self.claiming = True
        self.only_callbacks = False
        """Whether it claims nothing else, as while its worker closes."""
        self.exhausted = False
        """Whether the last exchange gave fewer jobs than it asked for."""
        self.has_producers = True
        """Whether jobs may come that none of its own make. If not, no batch waits for them."""
        self.burst = False
        """Whether its worker exits when idle. A batch then waits only for jobs that it knows of."""
        self.stopping = False
        self.pid = os.getpid()
        self.starved = False
        """Whether the worker is starved of the GIL, and so claims no thread jobs."""
        self.executions: dict[tuple[str, int], Execution] = {}
        """Every claim from its arrival until its outcome is stored."""
        self.companions: list[Companion] = []
        self.last_exchange = time.monotonic()
        self.last_reply = Exchanged((), (), (), None)
        self._worker = worker
        self._registry = registry
        self._store = store
        self._scope = scope
        self._revision: int | None = None
        self._declarer = None if scope.root else Declarer(registry, store)
        self._marked_stopping = self._woken = False
        self._overlap = Overlap("treadle-acceptor")
        self._inbox: SimpleQueue[ClaimOutcome | None] = SimpleQueue()
        self.outbox = Outbox()
        self.pace = Pace(store.standby())
        self.output = PendingOutput(self.wake)
        self._changed: dict[RunningJob, None] = {}
        self._next_audit = 0.0
        self._cache = Cache()
        self.executors = Executors(loop, pool, self._inbox.put)
        self._publisher = EventPublisher(registry, store, self.executors, self.wake)
        self.deliverer = Deliverer(Delivery(registry, store))
        self._capacity = Capacity(concurrency, registry, self.executors)
        self._batcher = Batcher(registry)
        self._quarantine = pool and Quarantine(registry, store, pool, self.executors)

    def close(self) -> None:
        if self._quarantine:
            self._quarantine.close()
        self.pace.close()
        self._overlap.close()
        self.executors.close()

    def mark_stopping(self) -> None:
        """From here on, the death of this worker or of its children counts against no job."""
        if self.executors.pool:
            self.executors.pool.stopping.set()
        if self.executions and not self._marked_stopping:
            self._store.mark_stopping(self._worker)
            self._marked_stopping = True

    def wake(self) -> None:
        """Safe in a signal handler."""
        self._woken = True
        self._inbox.put(None)
        self.pace.cut_short()

    @property
    def idle(self) -> bool:
        return not (self.executions or self.calling_listeners)

    def busy(self, ending: Collection[tuple[str, int]] = ()) -> Iterable[Execution]:
        """What takes each slot, if these claims have ended. Safe from any thread."""

        def staying() -> Iterable[Execution]:
            yield from [x for key, x in self.executions.copy().items() if key not in ending]

        return self._batcher.one_per_slot(staying())

    @property
    def starting_jobs(self) -> bool:
        """Whether another thread is starting jobs during the exchange that is under way."""
        return self._overlap.is_under_way

    @property
    def calling_listeners(self) -> int:
        return len(self._publisher.calls)

    def publish(self, events: Sequence[StoredEvent], outcomes: Sequence[ClaimOutcome] = ()) -> None:
        """Pass on the events that this worker has recorded, from any thread."""
        if self._registry.triggers:
            self.deliverer.notice(events)
        for companion in self.companions:
            companion.notice(events)
        self._publisher.publish(events, outcomes)

    def wait(self, seconds: float) -> None:
        if self.exhausted and (least := self.pace.make_way(self.last_reply)):
            time.sleep(least)
            seconds -= least
        with suppress(Empty):
            if outcome := self._inbox.get(timeout=max(seconds, 0)):
                self.outbox.outcomes += self.output.hold_back([outcome])

    def step(self) -> float:
        """One exchange, or more while jobs flow. Returns how long to wait for the next step.

        If it raises, nothing is lost: the outbox keeps what was not stored.
        """
        began = time.monotonic()
        self.executors.relieve_shortage()
        self._woken = False
        if self._registry.revision != self._revision:
            self.learn_new_jobs()
        self.deliverer.step()
        audit, topping_up = began >= self._next_audit, self._batcher.has_grown
        request = self._next_request(audit=audit)
        stands_by = request.free and not self.stopping and self.pace.stand_by()
        reply = self._exchange(request)
        if stands_by:
            began = time.monotonic()
        if audit and reply:
            self._next_audit = began + POLL
        while reply and self._is_flowing(request, reply):
            request, reply = self._exchange_while_accepting(request, reply)
        if not reply:
            return 0
        self._accept(request, reply)
        if self._batcher.filling:
            self._batcher.has_grown &= not topping_up
            self._start_calls()
        if not request.report.claims:
            return 0
        self.last_exchange = time.monotonic()
        self.exhausted = len(reply.claims) < request.free
        return self._pause_after(reply, request.free, began, topping_up)

    def _pause_after(self, reply: Exchanged, free: int, began: float, topping_up: bool) -> float:
        """The seconds until the next step, after an exchange that asked for `free` jobs."""
        ask_again = (topping_up or len(reply.claims) == free > 0) and self._free_slots() > 0
        timer = math.inf if reply.wake_in is None else reply.wake_in / SECOND
        duty = min(self.deliverer.due_in(), self._batcher.due_in())
        spare = min(timer, duty) if self.idle and not self.stopping else 0
        look_again = self.pace.note(free, reply.claims, spare)
        if self.outbox.outcomes or ask_again or self._batcher.has_grown:
            return 0
        due = min(POLL if self.executions else IDLE_POLL, look_again, timer)
        return min(due - (time.monotonic() - began), duty)

    def _next_request(self, *, audit: bool = False, unaccepted: int = 0) -> _Request:
        """`unaccepted` is how many more slots will be taken once the last reply is accepted."""
        arrived = filter(None, [self._inbox.get() for _ in range(self._inbox.qsize())])
        self.outbox.outcomes += self.output.hold_back(list(arrived))
        self._collect_updates(everything=audit)
        report, executions = self.outbox.take(), self.executions
        ending = {outcome[:2] for outcome in report.outcomes}
        # The event of a step's success lets the next step take its result without a read.
        ends_steps = any(executions[key].claim.parent for key in ending)
        if self._scope.routine_events != (ends_steps or self._wants_routine_events()):
            self._scope = self._scope._replace(routine_events=not self._scope.routine_events)
        scope, free = self._wanted(ending, unaccepted) if report.claims else (self._scope, 0)
        active = [key for key in executions if key not in ending] if audit else None
        return _Request(report, ending, scope, free, active)

    def _is_flowing(self, request: _Request, reply: Exchanged) -> bool:
        """Whether jobs come and end in such numbers that the store should not wait for `_accept`.

        The next request must then depend on nothing in this reply but its size.
        """
        if min(len(reply.claims), self._inbox.qsize()) < _FLOWING or reply.revoked:
            return False
        has_duties = self._woken or self.deliverer.behind or time.monotonic() >= self._next_audit
        return not (has_duties or self._batcher.in_use or self._capacity.is_capped(reply.claims))

    def _exchange_while_accepting(
        self, request: _Request, reply: Exchanged
    ) -> tuple[_Request, Exchanged | None]:
        try:
            following = self._next_request(unaccepted=len(reply.claims) - len(request.ending))
        except BaseException:
            self._accept(request, reply)
            raise
        with self._overlap.doing(partial(self._accept, request, reply)):
            return following, self._exchange(following)

    def _exchange(self, request: _Request) -> Exchanged | None:
        """`None` if the report may be why it failed. The next exchange then carries nothing."""
        report, _, scope, free, active = request
        rows = self.output.take() if report.claims else ()
        updates = [*report.updates, *rows] if rows else report.updates
        try:
            self.last_reply = self._store.exchange(
                self._worker, scope, free, report.outcomes, updates, active
            )
        except BaseException as error:
            self._next_audit = 0  # The store may have made claims that never arrived.
            if not isinstance(error, Exception) or isinstance(error, FormatTooNew):
                raise
            self.outbox.failed(report, error)
            self.output.failed(rows, error)
            if report.outcomes or updates:
                return None
            raise
        self.outbox.sent(report)
        if rows:
            self.outbox.outcomes += self.output.sent(rows)
        if self.last_reply.revoked:
            self.outbox.outcomes += self.output.abandon(self.last_reply.revoked)
        self._note_turns(self.last_reply, free)
        return self.last_reply

    def _accept(self, request: _Request, reply: Exchanged) -> None:
        outcomes = request.report.outcomes
        inputs = Inputs(self._store, self._cache, reply.claims, outcomes, reply.events)
        executions = [
            Execution(claim, self._registry, self._store, inputs, self)
            for claim in reply.claims
            # A server that has lost its last writes may give out a claim that is still held here.
            # Either the outcome of that attempt settles it, or an audit hands it back.
            if (claim.id, claim.token) not in self.executions
        ]
        self.executions.update({(a.claim.id, a.claim.token): a for a in executions})
        try:
            # Before the jobs start, so that `job.started` precedes what they log; and before the
            # ended claims are dropped, so that the worker is never idle with events to come.
            self.publish(self._events_in(reply, request.scope), outcomes)
        finally:
            for key in request.ending:
                del self.executions[key]
            for job_id, token in reply.revoked:
                self.executions[job_id, token].stop()
            if steps := [x for x in executions if x.claim.parent and x.executor == "async"]:
                inputs.read_ahead(step.claim for step in steps if step.shares)
            ready = executions
            if self._quarantine:
                ready = self._quarantine.admit(ready)
                self._quarantine.begin_turn(self.executions.values())
            self.executors.start(self._batcher.admit(ready))

    def _start_calls(self) -> None:
        """Start the calls of batch jobs that are to wait no longer for more items."""
        batcher = self._batcher
        for item in batcher.take_stopped():
            self.executors.finish(item, item.outcome(Verdict.UNSTARTED))
        if not batcher.has_grown:
            self.executors.start(batcher.take_due(everything=not self._expects_items()))

    def _expects_items(self) -> bool:
        """Whether more items may yet come for the calls that are filling."""
        if not self.claiming:
            return False
        if self.has_producers and not self.burst:
            return True
        wake_in = self.last_reply.wake_in
        if self.burst and wake_in is not None and wake_in / SECOND < self._batcher.due_in():
            return True  # A retry may come due in time, or a throttle may get a token.
        return len([*self.busy()]) > len(self._batcher.filling)  # A running job may make some.

    def _wants_routine_events(self) -> bool:
        triggered = self.deliverer.delivery.wants_routine_events
        return triggered or bool(self.companions) or self._publisher.wants_routine_events()

    def _events_in(self, reply: Exchanged, scope: Scope) -> Sequence[StoredEvent]:
        """Somebody may have subscribed, and enqueued a job, since the request was made."""
        if scope.routine_events or not (reply.claims and self._wants_routine_events()):
            return reply.events
        told = {event.job_id for event in reply.events if event.what == "started"}
        untold = (x for x in reply.claims if x.phase in ATTEMPT_PHASES and x.id not in told)
        starts = (StoredEvent("started", x.kind, x.id, x.name, x.attempt, x.root) for x in untold)
        return [*reply.events, *starts]

    # How much to claim

    def learn_new_jobs(self) -> None:
        """A module that is imported late may define jobs while the worker runs."""
        revision, names = self._registry.revision, frozenset(self._registry.specs)
        self.deliverer.delivery.declare()
        if self._declarer:
            self._declarer.declare()
        self._revision, self._scope = revision, self._scope._replace(names=names)
        if self.executors.pool:
            self.executors.pool.learn_jobs()

    def _note_turns(self, reply: Exchanged, free: int) -> None:
        scope = self._scope = self._scope.after(reply.claims)
        # With slots to spare no queue is waiting for its turn, so the oldest can be forgotten.
        if len(scope.order) > _QUEUES_KEPT and len(reply.claims) < free:
            self._scope = scope._replace(order=scope.order[-_QUEUES_KEPT:])

    def _free_slots(self, ending: Collection[tuple[str, int]] = ()) -> int:
        counts_calls = self._batcher.in_use
        taken = len([*self.busy(ending)]) if counts_calls else len(self.executions) - len(ending)
        return self._capacity.slots - taken - self.calling_listeners

    def _wanted(self, ending: set[tuple[str, int]], unaccepted: int) -> tuple[Scope, int]:
        scope = without_thread_jobs(self._scope, self._registry) if self.starved else self._scope
        if self.only_callbacks:
            callbacks = frozenset(x for x in scope.names if self._registry.specs[x].is_callback)
            scope = scope._replace(names=callbacks, root=None)
        if not self.claiming:
            return scope, 0
        free = self._free_slots(ending) - unaccepted
        # Items that join a call need no slot, so they are claimed by themselves.
        if self._batcher.filling and (self._batcher.has_grown or free <= 0):
            return only(scope, self._batcher.rooms())
        return self._capacity.request(scope, free, self.busy(ending)) if free > 0 else (scope, 0)

    # What executions need and tell

    def changed(self, job: RunningJob) -> None:
        self._changed[job] = None

    def emit(self, claim: Claim, value: bytes) -> None:
        self.output.add(claim, value)

    def flush_output(self, claim: Claim) -> None:
        self.output.flush(claim)

    def _collect_updates(self, *, everything: bool) -> None:
        if not self._changed:
            return
        ending = (self.executions[outcome[:2]].job for outcome in self.outbox.outcomes)
        for job in list(self._changed) if everything else ending:
            # Dropped first, so that a change made meanwhile is never overlooked.
            if self._changed.pop(job, False) is None and (update := job.take_update()):
                self.outbox.updates.append(update)
