"""What a reader asks of a store about many jobs, and the answers."""

from collections.abc import Sequence
from typing import NamedTuple

from treadle.model.records import Document, Gate, Record
from treadle.model.time import Micros


class OutputRow(NamedTuple):
    """What one job emitted between two updates. A top-level job and its steps share one list."""

    position: int
    """Its place in the list, from 1. Rows are committed in this order."""
    job: str
    step: str | None
    body: Document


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


class Backlog(NamedTuple):
    """A number of queued jobs that have the same gate keys."""

    gates: Sequence[Gate]
    jobs: int


class WorkerRecord(NamedTuple):
    id: str
    info: Document
    seen_at: Micros
    expires_at: Micros
