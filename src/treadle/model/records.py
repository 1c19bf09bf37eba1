"""What goes into a store and what comes out.

These are named tuples so that a batch of them crosses to a server as compact JSON arrays. Some are
stored so too, which is why a new field goes at the end.
A `Document` is JSON text that a store keeps and returns but never parses.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from treadle.model.states import Kind, Phase, Protection
from treadle.model.time import Micros

Document: TypeAlias = str


class Gate(NamedTuple):
    """A limit that a job must pass to start an attempt. It passes all its gates or none."""

    key: str
    size: int
    """The number of slots, or for a throttle the tokens that its bucket holds."""
    interval: Micros = 0
    """For a throttle, the time that one token takes to come back. Zero for slots."""
    ordered: bool = False
    """Whether its jobs stand in a line, and run one by one. Only a job's first gate may be."""


class Uniqueness(StrEnum):
    IDEMPOTENT = "idempotent"
    """Held while unfinished, and for `window` after success or failure."""
    LEADING = "leading"
    """Held for `window` after the job was enqueued."""
    TRAILING = "trailing"
    """Held until the job starts or ends. A repeat replaces its payload, options and gates, and
    makes it due when the repeat would have been, but no later than `window` (unless that is
    zero) after it was first enqueued."""


class Unique(NamedTuple):
    key: str
    mode: Uniqueness
    window: Micros


class NewJob(NamedTuple):
    id: str
    name: str
    queue: str
    priority: int
    payload: Document
    options: Document | None = None
    kind: Kind = Kind.JOB
    delay: Micros = 0
    at: Micros | None = None
    """When it is due, in place of `delay`. Kept exactly, even if past."""
    expires_in: Micros | None = None
    """Counted from when it is due, in the `run` or `resume` phase, until it first starts."""
    gates: Sequence[Gate] = ()
    unique: Unique | None = None
    reserved_for: str | None = None
    """While this worker is registered, no other may claim the job. Steps inherit it."""


class NewStep(NamedTuple):
    """A step of a run. Its id is `step_id(expansion_id, position)`, and it has no unique key."""

    job: NewJob
    step: str
    phase: Phase = Phase.RUN
    upstreams: Sequence[int] = ()
    """The distinct positions of the earlier siblings that it waits for."""
    optional: bool = False
    ends_run: bool = False
    protection: Protection | None = None


class Expansion(NamedTuple):
    """Steps for a run, and what it then waits for. It always gathers once it is quiet."""

    expansion_id: str
    plan: Document
    steps: Sequence[NewStep]
    first: int = 0
    """The position of the first of `steps`, which is how many the run has already."""
    again: Sequence[int] = ()
    """The positions, in order, of steps at rest that are to be redriven."""
    awaited: int | None = None
    """The run is woken when the step at this position has ended."""
    watching: bool = False
    """The run is woken whenever one of its steps does not pass."""
    protects: bool = False
    """The run and those above it get `Protection.UNDOS`."""


class Receipt(NamedTuple):
    id: str
    created: bool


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
        size = len(self.result or "") + len(self.payload or "")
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


class OutputRow(NamedTuple):
    """What one job emitted between two updates. A top-level job and its steps share one list."""

    position: int
    """Its place in the list, from 1. Rows are committed in this order."""
    job: str
    step: str | None
    body: Document


class StoredEvent(NamedTuple):
    """An event as a store records it."""

    what: str
    """`enqueued`, `started`, `retrying`, `snoozed`, `released`, `limited`, a finished state, or
    whatever an update or a schedule change gave."""
    kind: str | None
    job_id: str | None
    name: str
    attempt: int
    root: str | None
    reason: str | None = None
    """A `Reason`, or for `limited` the key of the shut gate."""
    data: Document | None = None
    """For `retrying` and `failed`, the outcome's error."""


class EventEntry(NamedTuple):
    cursor: str
    """Reading from here gives what follows this event."""
    time: Micros
    event: StoredEvent


Clue: TypeAlias = tuple[str, str]
"""Two pieces of text, either of which may be empty, that occur in the fields of a wanted event.
They have only ASCII letters, digits and underscores, which look the same in any store's JSON."""


class Exchanged(NamedTuple):
    claims: Sequence[Claim]
    revoked: Sequence[tuple[str, int]]
    """Those of the worker's `active` claims whose code must stop."""
    events: Sequence[StoredEvent]
    wake_in: Micros | None
    """The time until the next job, deadline or throttle is due; zero if there is more to do now."""
    crowded: bool = False
    """Whether it had to wait for a producer, and so probably made that producer wait in turn."""


class Answer(StrEnum):
    DONE = "done"
    MISSING = "missing"
    WRONG_STATE = "wrong state"
    IS_STEP = "is a step"
    KEY_TAKEN = "key taken"


class Changed(NamedTuple):
    answer: Answer
    events: Sequence[StoredEvent] = ()


class ChangedMany(NamedTuple):
    answers: Sequence[Answer]
    """One for each job, in the order asked."""
    events: Sequence[StoredEvent]

    def only(self) -> Changed:
        return Changed(self.answers[0], self.events or ())


class PastAttempt(NamedTuple):
    attempt: int
    worker: str | None
    started_at: Micros
    finished_at: Micros
    ending: str
    """`retry`, `snoozed`, `released`, `crashed`, or the state that a redrive found."""
    error: Document | None


LEFT_OUT: Document = "?"
"""Stands for a document that was larger than its reader wanted. No JSON is so."""


class Record(NamedTuple):
    """All that a store knows of a job."""

    id: str
    name: str
    kind: str
    queue: str
    priority: int
    state: str
    phase: str
    reason: str | None
    attempts: int
    crashes: int
    """How often a process of its own has died under it since it last made progress."""
    suspicion: int
    """As `crashes`, but for processes that it shared with other jobs, such as its worker's."""
    worker: str | None
    """The last worker to claim it."""
    claimed: bool
    """True also for a cancelled job whose code has not stopped yet."""
    enqueued_at: Micros
    run_at: Micros
    started_at: Micros | None
    """Of the present or final attempt; `None` once that attempt has moved to `history`."""
    finished_at: Micros | None
    parent: str | None
    root: str | None
    """The top-level run that it belongs to; `None` for a top-level job."""
    step: str | None
    optional: bool
    ends_run: bool
    expansion_id: str | None
    size: int
    """How many steps it has."""
    pending: int
    """How many of those have not come to rest."""
    upstreams: Sequence[int]
    gates: Sequence[Gate]
    history: Sequence[PastAttempt]
    payload: Document
    options: Document | None
    plan: Document | None
    result: Document | None
    error: Document | None
    progress: Document | None
    logs: Document | None
    reserved_for: str | None = None
    protection: str | None = None
    cancelling: str | None = None
    """The reason of a cancel that its protection has put off."""


class Ending(NamedTuple):
    """The part of a record that those who wait for a job need."""

    id: str
    name: str
    kind: str
    state: str
    reason: str | None
    step: str | None
    optional: bool
    ends_run: bool
    finished_at: Micros | None
    result: Document | None
    error: Document | None
    result_size: int = 0
    """In bytes, even if the result was left out."""
    queue: str = "default"


class Query(NamedTuple):
    """A job matches if it has one of the `states`, `names` and `queues`. `None` allows any."""

    states: Sequence[str] | None = None
    names: tuple[str, ...] | None = None
    queues: tuple[str, ...] | None = None
    top_level: bool = False
    oldest_first: bool = False
    limit: int = 100
    cursor: str | None = None


class Listing(NamedTuple):
    records: Sequence[Record]
    cursor: str | None
    """`None` on the last page."""


class Scan(NamedTuple):
    """One step of a search: which jobs to look at, and which of those to give back."""

    query: Query
    stop: int | None = None
    """The last position to look at."""
    fields: Sequence[str] = ()
    """Those of `reason`, `gates`, `payload`, `plan`, `options` and `error` to look in."""
    clues: Sequence[Sequence[str]] = ()
    """The fields, with A to Z in lower case, must contain one of the texts of every clue."""
    since: Micros | None = None
    until: Micros | None = None
    """It must have been enqueued at or after `since`, and before `until`."""


class Candidate(NamedTuple):
    """A job that passed a `Scan`. It has its gates and documents only if they are `fields`."""

    position: int
    """Its place in the order of arrival. As text, this is the cursor that follows it."""
    id: str
    name: str
    kind: str
    state: str
    phase: str
    reason: str | None
    finished_at: Micros | None
    gate_keys: Sequence[str] | None
    payload: Document | None
    plan: Document | None
    options: Document | None
    error: Document | None


class Scanned(NamedTuple):
    candidates: Sequence[Candidate]
    reached: int | None
    """The position of the last job that was looked at; `None` if there were no more."""


class Count(NamedTuple):
    queue: str
    name: str
    state: str
    jobs: int


class Activity(NamedTuple):
    """How many jobs reached a finished state in the minute that starts at `minute`."""

    minute: Micros
    state: str
    jobs: int


class NameActivity(NamedTuple):
    """How many jobs of one name reached a finished state over some minutes."""

    name: str
    state: str
    jobs: int


class QueueRecord(NamedTuple):
    name: str
    paused: bool
    concurrency: int | None


class GateRecord(NamedTuple):
    key: str
    size: int
    holders: Sequence[str]
    """For slots, the id of the job that holds each."""
    opens_at: Micros | None
    """For a throttle with no token, when the next one comes."""


class LimitSettings(NamedTuple):
    """What is stored for a limit, or for one of its keys. `None` leaves the matter open."""

    target: str
    """What it applies to, as `gates.Targets` describes."""
    concurrency: int | None = None
    burst: int | None = None
    interval: Micros | None = None
    paused_until: Micros | None = None
    """Zero exempts one key from a pause of all keys."""
    snoozed_until: Micros | None = None
    failures: int | None = None
    cooldown_until: Micros | None = None
    """Set from when the breaker trips until a trial succeeds, so it may be in the past."""
    about: Document | None = None


class LimitChange(NamedTuple):
    target: str
    fields: Mapping[str, int | str | None]
    """New values for some of the fields of `LimitSettings`."""


class Backlog(NamedTuple):
    """A number of queued jobs that have the same gate keys."""

    gates: Sequence[Gate]
    jobs: int


class WorkerRecord(NamedTuple):
    id: str
    info: Document
    seen_at: Micros
    expires_at: Micros


class DocumentRecord(NamedTuple):
    """A document that is stored by itself, under a kind and a name."""

    kind: str
    name: str
    revision: str
    body: Document
    due_at: Micros | None
    owner: str | None = None
    list_name: str | None = None
    position: int | None = None
    """Its place in that list."""


ANY_REVISION = "*"


class DocumentChange(NamedTuple):
    """Replaces a whole document. A name, or a list's, has no NUL and at most 1,000 characters."""

    kind: str
    name: str
    expected: str | None
    """The revision that must be stored for the change to be made. `None` expects no document, and
    `ANY_REVISION` expects nothing."""
    revision: str
    """A new id."""
    body: Document | None
    """`None` removes the document."""
    due_at: Micros | None = None
    jobs: Sequence[NewJob] = ()
    events: Sequence[StoredEvent] = ()
    owner: str | None = None
    """A job that must exist. The document is deleted with it."""
    token: int | None = None
    """If given, the owner must be `running` under this token."""
    list_name: str | None = None
    """A list of this kind for it to be in. It joins at the back, or keeps its place there."""
    position: int | None = None
    """Its place in the list, instead. The store's own are positive, and rise across lists."""
    result: Document | None = None
    """If given, the owner succeeds with this result. It must be unfinished and in the `prepare`
    phase, with every upstream passed. If it is claimed, its worker's report is discarded."""
    deaths: tuple[int, int] | None = None
    """If given with a `token`, the owner's new `crashes` and `suspicion`."""
