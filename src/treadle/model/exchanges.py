"""What a worker asks of its store, is given and reports."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from treadle.model.records import Document, Expansion, Gate, StoredEvent
from treadle.model.time import Micros


class Cap(NamedTuple):
    """The most claims that one exchange may give of these names together."""

    names: frozenset[str]
    most: int


class Scope(NamedTuple):
    """The jobs that a worker takes, and what it wants to hear."""

    names: frozenset[str]
    queues: frozenset[str] | None = None
    root: str | None = None
    """Only this job and its descendants."""
    order: tuple[str, ...] = ()
    """The queues that it has had jobs from, the most recent last."""
    caps: tuple[Cap, ...] = ()
    """No name is in two of them, and none is zero."""
    routine_events: bool = True
    """If false, the reply may lack the `started` and `succeeded` events of jobs of `Kind.JOB`.
    They are recorded either way."""

    def after(self, claims: "Sequence[Claim]") -> "Scope":
        """With the queues of these claims at the back of `order`."""
        served = dict.fromkeys([claim.queue for claim in reversed(claims)])
        order = (*(queue for queue in self.order if queue not in served), *reversed(served))
        return self if order == self.order else self._replace(order=order)


class Claim(NamedTuple):
    id: str
    token: int
    """Rises with every claim of the job. A write with any other token changes nothing."""
    name: str
    kind: str
    phase: str
    queue: str
    priority: int
    attempt: int
    crashes: int
    suspicion: int
    run_at: Micros
    payload: Document
    options: Document | None
    failures_by_policy: Document | None
    logs: Document | None
    parent: str | None
    root: str | None
    plan: Document | None
    """Given only in the `gather` phase."""
    closing: bool
    timed_out: bool
    expansion_id: str | None = None
    """The id of the expansion that holds the job's steps, if it has any."""
    execution: int = 1
    """Counts the claims in `ATTEMPT_PHASES`, but for those that were handed back `unstarted`."""
    output_size: int = 0
    """As the last `ProgressUpdate` with output gave it."""
    cancelling: str | None = None
    """The reason of a cancel that its protection has put off."""


make_claim = partial(tuple.__new__, Claim)
"""`Claim._make` without its call into Python. It does not check that all fields are given."""


class Verdict(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    """Ends a run whose cancel was put off."""
    RETRY = "retry"
    """Run again after `delay`, in the `run` phase. Sets `error` and `failures_by_policy`."""
    SNOOZED = "snoozed"
    """Run again after `delay`, and give the attempt back."""
    RELEASED = "released"
    """Hand the claim back as it was, and give the attempt back."""
    UNSTARTED = "unstarted"
    """As `released`, and recorded as that, but the job's code never began, so it may yet expire.
    With a `delay`, it is due again after that."""
    CRASHED = "crashed"
    """As `released`, but the job killed its process, which counts towards `MAX_CRASHES`."""
    SUSPECTED = "suspected"
    """Recorded as `crashed`, but other jobs shared the process, so it only adds to `suspicion`."""
    PREPARED = "prepared"
    """Enter the `run` phase after `delay`, with this `payload` and these `gates`."""
    EXPANDED = "expanded"
    """Replace any steps with `expansion`, wait for them, and then gather."""
    RESUMED = "resumed"
    """Redrive the steps that do not pass, wait for them, and then gather."""
    EXTENDED = "extended"
    """Add the steps of `expansion`, if any, to those that the run has, and wait. With a `reason`,
    cancel its unfinished steps. With a `delay`, it waits even if quiet, and is woken after that."""


class Effect(StrEnum):
    SNOOZE = "snooze"
    """Shut the job's key of each of its limits for `wait`."""
    SUCCESS = "success"
    """Clear the failures of the job's breaker."""
    FAILURE = "failure"
    """Count one at the job's breaker. From `failures` in a row, a cooldown of `wait` starts."""


class Feedback(NamedTuple):
    """What the end of an attempt means for the other jobs that share the job's keys."""

    effect: Effect
    wait: Micros = 0
    failures: int = 0


class ClaimOutcome(NamedTuple):
    id: str
    token: int
    verdict: Verdict
    result: Document | None = None
    error: Document | None = None
    delay: Micros = 0
    failures_by_policy: Document | None = None
    payload: Document | None = None
    """With `prepared`, or with a verdict that ends a step, it replaces the job's payload."""
    gates: Sequence[Gate] = ()
    expansion: Expansion | None = None
    timeout: Micros | None = None
    """For a run that is to wait: its deadline, counted from the attempt's start."""
    reason: str | None = None
    """Why it is skipped or cancelled. With `failed`: `Reason.CRASHED`, in place of an `error`."""
    feedback: Feedback | None = None

    @property
    def rough_size(self) -> int:
        """In characters. As bytes of JSON it may be up to six times that."""
        size = len(self.result or self.error or "") + len(self.payload or "")
        if self.expansion:
            size += len(self.expansion.plan)
            size += sum(len(step.job.payload) + 1000 for step in self.expansion.steps)
        return size


class ProgressUpdate(NamedTuple):
    """What a running job has to tell. `None` leaves a value as it is."""

    id: str
    token: int
    progress: Document | None
    logs: Document | None
    events: Sequence[tuple[str, Document]] = ()
    """The `what` and `data` of events to record about the job."""
    output: Document | None = None
    """The body of an `OutputRow` to append."""
    output_size: int = 0
    """The size of all the job's output, this included. Unless it has risen, this is a repeat."""


class Exchanged(NamedTuple):
    claims: Sequence[Claim]
    revoked: Sequence[tuple[str, int]]
    """Those of the worker's `active` claims whose code must stop."""
    events: Sequence[StoredEvent]
    wake_in: Micros | None
    """The time until the next job, deadline or throttle is due; zero if there is more to do now."""
    crowded: bool = False
    """Whether it had to wait for a producer, and so probably made that producer wait in turn."""
