"""Jobs, events and limits as they go into a store and come out.

These, like the rest of what a store takes and gives, are named tuples so that many of them cross to
a server as compact JSON arrays. Some are stored so too, which is why a new field goes at the end.
A `Document` is JSON text that a store keeps and returns but never parses.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import partial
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


make_event = partial(tuple.__new__, StoredEvent)
"""`StoredEvent._make` without its call into Python. It does not check that all fields are given."""


class EventEntry(NamedTuple):
    cursor: str
    """Reading from here gives what follows this event."""
    time: Micros
    event: StoredEvent


Clue: TypeAlias = tuple[str, str]
"""Two pieces of text, either of which may be empty, that occur in the fields of a wanted event.
They have only ASCII letters, digits and underscores, which look the same in any store's JSON."""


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
"""Stands for a document that was larger than its reader wanted. It is not valid JSON."""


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
