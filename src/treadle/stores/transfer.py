"""What a store does for `treadle copy`: it gives whole records out, and takes them in.

The rules of a copy are in `admin/copying.py`. Whatever the contract can already read or write in
bounded steps, such as queues' settings, is left to the contract.

While a copy fills a store, the store holds that copy's *ticket* in place of its format. So the
check of the format, which every operation makes anyway, refuses everybody but that copy.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

from treadle.model.queries import NameActivity
from treadle.model.records import Document, Gate, PastAttempt, StoredEvent, Unique
from treadle.model.time import Micros
from treadle.support.batching import weighed_batches
from treadle.support.documents import load_fields

T = TypeVar("T")
P = TypeVar("P", bound="Part")

PAGE_ROWS = 1000
PAGE_SIZE = 4 * 2**20
"""A page ends with the record that takes its documents past this size."""
TICKETS = 10**7
"""A ticket is its format times this, plus a random number below this."""


def new_ticket(format: int) -> int:
    return format * TICKETS + secrets.randbelow(TICKETS)


class Part:
    """A kind of record. Its fields are named as the stores name them."""

    __slots__ = ()
    part: ClassVar[str]


class Slot(NamedTuple):
    key: str
    holder: str
    """A block of the job's code, or nothing for the job itself."""
    size: int


@dataclass(slots=True)
class WholeJob(Part):
    """A `Record` with all that its store keeps to itself. A list is `None` rather than empty."""

    part = "jobs"

    seq: int
    """Its place in the order of arrival."""
    id: str
    name: str
    kind: str
    queue: str
    priority: int
    state: str
    phase: str
    enqueued_at: Micros
    run_at: Micros
    payload: Document
    reason: str | None = None
    request: str | None = None
    reserved_for: str | None = None
    expires_in: Micros | None = None
    deadline: Micros | None = None
    # Its attempts
    claimed: bool = False
    worker: str | None = None
    token: int = 0
    woken: int | None = None
    started: bool = False
    attempts: int = 0
    non_starts: int = 0
    crashes: int = 0
    suspicion: int = 0
    started_at: Micros | None = None
    finished_at: Micros | None = None
    history: list[PastAttempt] | None = None
    # As a step
    parent: str | None = None
    root: str | None = None
    step: str | None = None
    optional: bool = False
    ends_run: bool = False
    closing: bool = False
    protection: str | None = None
    cancelling: str | None = None
    upstreams: list[int] | None = None
    dependents: list[int] | None = None
    blockers: int = 0
    """How many upstreams it still waits for. Once it has finished, this may be out of date."""
    # As a run
    expansion_id: str | None = None
    size: int = 0
    pending: int = 0
    timed_out: bool = False
    awaited: str | None = None
    watching: bool = False
    recheck: bool = False
    # Its keys
    unique_key: Unique | None = None
    took_key: bool = False
    """Whether it was the last to take its unique key."""
    gates: list[Gate] | None = None
    slots: list[Slot] | None = None
    joined_at: Micros | None = None
    """When it joined the line of its ordered gate, or -1 once it has been claimed there."""
    place: int | None = None
    """What breaks ties in that line. No two jobs have the same."""
    # What it was given, and has told
    options: Document | None = None
    plan: Document | None = None
    result: Document | None = None
    error: Document | None = None
    failures_by_policy: Document | None = None
    progress: Document | None = None
    logs: Document | None = None
    output_size: int = 0
    has_output: bool = False
    """Whether `Store.output` has rows under its id."""


@dataclass(slots=True)
class WholeDocument(Part):
    """A `DocumentRecord`. It is only given out, since `change_documents` can take it in."""

    part = "documents"

    kind: str
    name: str
    revision: str
    body: Document
    due_at: Micros | None = None
    owner: str | None = None
    list_name: str | None = None
    position: int | None = None


@dataclass(slots=True)
class WholeLimit(Part):
    """The fields of `LimitSettings`, in their order, and then their timers."""

    part = "limits"

    target: str
    concurrency: int | None = None
    burst: int | None = None
    interval: Micros | None = None
    paused_until: Micros | None = None
    snoozed_until: Micros | None = None
    failures: int | None = None
    cooldown_until: Micros | None = None
    about: Document | None = None
    forget_at: Micros | None = None
    """When a breaker forgets its failures."""
    wake_at: Micros | None = None
    """When the store must next look at these settings, as when a pause ends."""


@dataclass(slots=True)
class Bucket(Part):
    """The tokens of one key of a throttle."""

    part = "buckets"

    key: str
    size: int
    full_at: Micros
    opens_at: Micros
    interval: Micros | None = None
    """Format 1 did not keep it. A bucket that is taken in has one."""


@dataclass(slots=True)
class Emitted(Part):
    """An `OutputRow` of a top-level job.

    `pages` does not give this or the parts below: a copy makes them from the contract's reads.
    """

    part = "output"

    root: str
    position: int
    job: str
    step: str | None
    body: Document
    of_existing_step: bool
    """A step that a restart has deleted leaves its rows behind."""


@dataclass(slots=True)
class Tally(Part):
    """How many jobs of a name finished in one minute. Format 1's tallies have an empty name."""

    part = "activity"

    minute: Micros
    state: str
    name: str
    jobs: int


@dataclass(slots=True)
class Moment(Part):
    """At most `PAGE_ROWS` events that were recorded at one time."""

    part = "events"

    time: Micros
    events: list[StoredEvent]


@dataclass(slots=True)
class Counters:
    """The highest numbers that the records of a copy use. The store must go on above them."""

    seq: int = 0
    place: int = 0
    position: int = 0


class Transfer(ABC):
    """One store's part in a copy."""

    @abstractmethod
    def identity(self) -> str:
        """The same for all ways of reaching this store, and different for any other.

        It changes when the server restarts or another takes its place.
        """

    # Giving out

    def catch_up(self) -> None:
        """Finish any operation that is committed, but that its process left half carried out."""
        return

    def pages(self, kind: type[P]) -> Iterator[list[P]]:
        """All the jobs, documents, limits or buckets, in any order. Each page is read by itself."""
        return map(partial(load_fields, list[kind]), self._pages(kind.part))  # type: ignore[valid-type]

    @abstractmethod
    def _pages(self, part: str) -> Iterator[Sequence[Mapping[str, Any]]]:
        """The records' fields by name. A number may be text, and a default may be left out."""

    @abstractmethod
    def activity_in(self, minute: Micros) -> list[NameActivity]:
        """What `Store.activity_by_name` counts for this one minute."""

    @abstractmethod
    def stopping_workers(self) -> list[str]:
        """Those that `Store.mark_stopping` has marked."""

    # Taking in

    @abstractmethod
    def expect(self, ticket: int) -> None:
        """Say what the store must hold: the ticket of a copy, or `FORMAT`.

        While it holds anything else, the operations of this `Store` object raise `FormatTooNew`.
        """

    @abstractmethod
    def begin(self, ticket: int) -> bool:
        """Make the store hold a new ticket, `expect` that, and drop all that the store has.

        False, with nothing changed, if the store held no ticket and has a job, a document, a
        worker or any settings.
        """

    @abstractmethod
    def add(self, records: Sequence[Part]) -> None:
        """Store a page of one kind of records as they are. It records no event or activity.

        A job is put wherever its state calls for, and its lane is open.
        """

    @abstractmethod
    def finish(self, counters: Counters) -> None:
        """Give the store its format back, and `expect` that."""


def paged(items: Iterable[T], weigh: Callable[[T], int]) -> Iterator[list[T]]:
    """Pages of the items. It reads no further than the page that it gives."""
    return weighed_batches(items, PAGE_ROWS, weigh, PAGE_SIZE)
