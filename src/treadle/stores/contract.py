"""What every store does. `tests/stores` holds each of them to it.

Every operation is synchronous, atomic, callable from any thread and after a fork, and safe to
repeat after a lost reply. One that cannot be done raises `StoreUnavailable` within ten seconds.
Time is the store's own, unless it was given a clock. Every operation checks the store's format,
and raises `FormatTooNew`, having changed nothing, once a later release has migrated it.

A job moves by these rules, whatever ended its claim:

- It is *quiet* when nobody holds a claim on it and none of its steps is pending. Only a quiet
  job moves on; until then it is `waiting`, or keeps the finished state that it was given. So a
  cancelled job is `cancelled` at once, but keeps its slots and cannot run again until its worker
  has reported, and that report is discarded.
- A quiet job gives up its slots, unless it is about to gather: a run's attempt lasts from its
  layout to its end.
- A quiet, unfinished job is `waiting` while an upstream has not passed, `scheduled` (or `retrying`,
  if it has started before) until it is due, and then `queued`.
- A quiet, finished job *comes to rest*. If it `passes`, its dependents stop waiting for it;
  otherwise they are cancelled. Its parent stops waiting for it.
- When a step with `ends_run` succeeds, everything unfinished below its parent is skipped, except
  jobs that are claimed or have yet to gather. Those are marked `closing`: they may still finish,
  but are skipped if they ask for anything else, short of gathering again, waiting or undoing.
- A run that passes its deadline has its descendants cancelled, and is queued to gather at once,
  `timed_out`.
- A run that is *woken* is queued to gather although steps are pending. See `Expansion`.
- A step that is added to a run may have upstreams that have ended, and moves as if they just had.
- A job with a `Protection` is not cancelled at once, but marked `cancelling`. One whose attempt is
  running, or was cut short by a crash or a release, goes on, and is cancelled if it asks to retry
  or snooze. A run has its steps cancelled, loses any outcome under way, and gathers when quiet.
- A job that is prepared, snoozes, retries, expands or resumes has made progress, and its `crashes`
  and `suspicion` go back to zero.

Queued jobs with the same queue, name, reservation and gate keys are a *lane*:

- Only the first job of a lane may start. Unless `LimitSettings` overrule them, it is judged by the
  sizes that it carries. When it leaves, in any way, the next one is judged by its own.
- A claim that finds a lane's first job held at a gate records one `limited` event for it. Jobs
  that join behind it, and further claims, record none. It may get another after that gate has had
  room that it could not use.

`LimitSettings` apply to gates as `model.gates.Steering` says, and by these rules:

- An outcome's `feedback` changes them in the commit that settles it, unless it is discarded.
- After a breaker's cooldown, its gate admits one job at a time, the *trial*. A job that started
  before the cooldown's end is no trial: it holds up nobody, and its feedback is ignored.
- When a throttle's interval changes, its bucket lacks as many tokens as it did before.
- `limit.paused` and `limit.resumed` events have the target as their name, and a `Cause` as their
  reason. The first has the time at which the stop ends as its data.

The jobs of an ordered gate stand in a *line*. A job joins when it is queued behind that gate: at
the back, or if its timer fired late, as of when it was due. Only the first in line is in a lane.
Once it has been claimed, it stays first until it finishes. Jobs that join in one way, in one
commit, join in order of arrival.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from threading import Event
from typing import Any, TypeAlias

from treadle.model.documents import DocumentChange, DocumentRecord
from treadle.model.exchanges import ClaimOutcome, Exchanged, ProgressUpdate, Scope
from treadle.model.queries import (
    Activity,
    Backlog,
    Count,
    GateRecord,
    Listing,
    NameActivity,
    OutputRow,
    Query,
    QueueRecord,
    Scan,
    Scanned,
    WorkerRecord,
)
from treadle.model.records import (
    Answer,
    Changed,
    ChangedMany,
    Clue,
    Document,
    Ending,
    EventEntry,
    Gate,
    LimitChange,
    LimitSettings,
    NewJob,
    Receipt,
    Record,
    StoredEvent,
)
from treadle.model.states import Reason
from treadle.model.time import DAY, HOUR, Micros
from treadle.stores.listener import Hear
from treadle.stores.transfer import Transfer
from treadle.support.errors import UsageError

Clock: TypeAlias = Callable[[], Micros]
Opener: TypeAlias = Callable[[], "Store"]
Writer: TypeAlias = Callable[[Callable[[], Any], str, Sequence[Any], Mapping[str, Any]], Any]
"""Makes a write, given a function that would make it here, and its method's name and arguments."""

FORMAT = 2
"""The version of all that is stored: tables, keys, PostgreSQL's functions and documents."""
EVENTS_KEPT = HOUR
ACTIVITY_KEPT = DAY
FAILURES_KEPT = 7 * DAY
"""A breaker forgets a key that has not failed for this long, its cooldown aside."""
CLAIM_BYTES = 32 * 2**20
"""An exchange stops claiming once its payloads pass this size."""
TURNS = 4
"""How many turns fill a batch of claims. More would share it more finely, but each has a cost."""
MOST_AHEAD = 10_000
"""`ahead` stops counting here."""
PAGE_BYTES = 2**20
"""A page of `output` ends with the row that takes its bodies past this size."""
SCAN_BYTES = 4 * 2**20
"""A `scan` stops once the documents that it has read pass this size."""
OUTPUT_MARK = "+"
"""Follows a job's id in a hint, to say that its output has grown."""


class Standby(ABC):
    """Lets one idle worker begin its exchange before there is work, so that a job starts sooner."""

    @abstractmethod
    def works(self) -> bool:
        """False for a while after the server has refused to wait."""

    @abstractmethod
    def hold_next(self, seconds: float) -> None:
        """Make this thread's next exchange wait for a wake-up, or for about this long.

        A wake-up since the last such wait counts too.
        """

    @abstractmethod
    def cut_short(self) -> None:
        """Let that exchange go ahead. Safe from any thread, and in a signal handler."""

    def close(self) -> None:  # noqa: B027 - a standby may hold nothing
        """Release what it holds, once its worker has made its last exchange."""


class Store(ABC):
    """Constructing a store does no I/O. Its first operation creates or migrates the schema."""

    location: str
    """Where the store is, fit to show: an absolute path, or a URL without its password."""
    namespace: str = ""
    """As `open_store` has spelt it."""
    address: str = ""
    """The options with which a command reaches the store, if any can. They hold no password."""

    # Producers

    @abstractmethod
    def enqueue(self, jobs: Sequence[NewJob]) -> list[Receipt]:
        """Insert all the jobs or none, in order.

        A job whose unique key is held gets the holder's id. A job whose own id is already stored
        is a repeat, and gets the receipt that it got before.
        """

    def enqueue_promptly(self, jobs: Sequence[NewJob]) -> list[Receipt] | None:
        """As `enqueue`, but `None` rather than wait for a key in a caller's open transaction."""
        return self.enqueue(jobs)

    def is_held_by_this_thread(self) -> bool:
        """Whether other threads' writes must wait for an operation that this thread has begun.

        Only code that interrupts an operation, such as a signal handler, can find it true.
        """
        return False

    def enqueue_within(self, connection: object, jobs: Sequence[NewJob]) -> Any:
        """Enqueue in the caller's transaction. For an async connection, return an awaitable."""
        raise self._shares_no_transaction()

    def _shares_no_transaction(self) -> UsageError:
        return UsageError(
            f"connection= needs a PostgreSQL store, but this one is {self.location}; "
            "leave it out, and enqueue or send after your transaction has committed"
        )

    def require_durable(self) -> None:
        """Raise `UsageError`, as `enqueue` does, if the store would lose new work in a crash.

        Call it before adding new work by any other operation. Work that is already stored carries
        on regardless.
        """
        return

    def cancel(self, job_id: str, request: str, reason: str = Reason.REQUESTED) -> Changed:
        """Cancel an unfinished job and its descendants. `request` is an id that spots a repeat.

        An undo is in the wrong state, and so is a job that is `cancelling`, unless for a restart.
        """
        return self.cancel_many([job_id], request, reason).only()

    @abstractmethod
    def cancel_many(self, ids: Sequence[str], request: str, reason: str) -> ChangedMany:
        """`cancel` one job, or several distinct top-level ones. Each is atomic by itself."""

    @abstractmethod
    def wake(self, ids: Sequence[str]) -> None:
        """Make those that are delayed due now, and queue those that wait for their steps.

        For one that is claimed it is remembered: if that claim snoozes or waits, the wait ends at
        once. Any other job is left as it is.
        """

    def redrive(self, job_id: str, request: str, *, restart: bool) -> Changed:
        """Make a failed, expired or cancelled top-level job due again, with its counts reset.

        It is due now, unless it never started and its time is still to come. The same goes for
        the steps of a resumed run. Its final attempt moves to its history. If it has steps it
        enters `resume`, or `run` with `restart`. It takes its idempotency key back, unless
        another job holds that. With `restart`, the documents that it owns are deleted.

        A resumed step that was claimed, but is still in the `prepare` phase, begins that afresh:
        it is due now, and the documents that it owns are deleted.
        """
        return self.redrive_many([job_id], request, restart=restart).only()

    @abstractmethod
    def redrive_many(self, ids: Sequence[str], request: str, *, restart: bool) -> ChangedMany:
        """`redrive` each of these distinct jobs. Each is atomic by itself."""

    @abstractmethod
    def reschedule(self, job_id: str, at: Micros) -> Answer:
        """Make a job due at this time, with its expiry counted from then if it has not started.

        One that is finished, is claimed or waits for its own steps is in the wrong state, unless
        it was due at this very time, which is taken for a repeat. One that stays due keeps its
        place at an ordered gate.
        """

    @abstractmethod
    def drain(self, name: str | None, queue: str | None, limit: int) -> list[str]:
        """Make up to `limit` `scheduled` jobs due now, and return their ids."""

    # Workers

    @abstractmethod
    def exchange(
        self,
        worker: str,
        scope: Scope,
        free: int,
        outcomes: Sequence[ClaimOutcome] = (),
        updates: Sequence[ProgressUpdate] = (),
        active: Sequence[tuple[str, int]] | None = None,
    ) -> Exchanged:
        """Save the updates, settle the outcomes, `fire_timers`, and claim up to `free` jobs.

        `active`, when given, is every claim that the worker still has after these outcomes. Any
        other claim in its name never reached it, and is settled as `unstarted`.

        Only a worker that a heartbeat has registered gets claims, which are listed as they were
        chosen. Higher priority goes first. Queues that have a job of that priority take turns:
        those not in `scope.order` first, by name, and then in that order. A turn gives up to
        `free / TURNS` jobs, rounded up, of that one priority, and sends its queue to the back.
        With `scope.root`, all queues count as one. Among dozens of queues or more, a store may
        keep to that order only roughly, as long as it goes round them all.

        Within a queue, earlier arrival goes first. Among gated jobs of one priority, each set of
        gate keys takes a turn and offers its earliest job. A store that is slow to find the front
        of a queue may pass over a job that has returned there, but only for others of its priority,
        and only until `active` is next given.

        A paused queue gives nothing, and a queue's concurrency counts every claim on it. A job past
        its expiry is never claimed, nor is one that is reserved for another registered worker.
        Once one of `scope.caps` is reached, the rest is chosen as if its names were out of scope.

        Each call does a bounded amount of work, and gives `wake_in` zero if that left any undone.
        A repeat may record an update's events again, but not its output.
        """

    def why_full(self) -> str | None:
        """The cause and the remedy, while `exchange` claims nothing for lack of room."""
        return None

    @abstractmethod
    def fire_timers(self) -> Sequence[StoredEvent]:
        """Queue, expire or time out a bounded number of the jobs whose time has come."""

    @abstractmethod
    def heartbeat(self, worker: str, info: Document, lease: Micros) -> Micros:
        """Register the worker or renew its lease, and return the time."""

    @abstractmethod
    def renew(self, worker: str, lease: Micros) -> None:
        """Make a registered worker's lease run from now. One that is not registered stays so.

        Its `info` is kept, and so is its `seen_at`, unless that is in the future.
        """

    def opener(self) -> Opener | None:
        """What opens this store in another process, once pickled. It may hold a password.

        `None` for a store in memory, or one that was given a clock.
        """
        return None

    def writing_through(self, writer: Writer) -> AbstractContextManager[None]:
        """Within the block, hand `writer` each write that would hold a lock while Python runs."""
        return nullcontext()

    @abstractmethod
    def mark_stopping(self, worker: str) -> None:
        """Note that a registered worker was told to stop, so that its death blames no job."""

    @abstractmethod
    def retire(self, worker: str, *, crashed: bool) -> Sequence[StoredEvent]:
        """Forget the worker and settle its claims: as `suspected` if it `crashed` and was not
        stopping, and otherwise as `released`."""

    @abstractmethod
    def rescue(self, as_of: Micros | None = None) -> Sequence[StoredEvent]:
        """Retire, as crashed, the workers whose leases had run out by `as_of`, or else by now."""

    @abstractmethod
    def acquire(self, job_id: str, token: int, gate: Gate, holder: str) -> bool:
        """Take a slot for a block of a claimed job's code, until `release` or the attempt's end.

        False if the gate is full or the token is stale. No job waits behind such a gate.
        """

    @abstractmethod
    def release(self, job_id: str, key: str, holder: str) -> None:
        """Give back a slot from `acquire`, if it is still held."""

    @abstractmethod
    def listen(self, wake: Callable[[], None], idle: Event | None = None) -> Callable[[], None]:
        """Call `wake`, from any thread, when there may be new work. Returns what stops that.

        That includes room that has come free at a gate or in a limited queue, but not a step or a
        run that one exchange both queues and claims, as in a chain. A wake-up may be lost, so a
        worker also polls.

        While `idle` is clear, no wake-up is wanted, and producers soon stop paying for them. If
        any was held back, one comes when it is set.
        """

    def standby(self) -> Standby | None:
        """A new `Standby` for one worker, or `None` if this store cannot hold an exchange."""
        return None

    @abstractmethod
    def watch(self, hear: Hear) -> Callable[[], None]:
        """Call `hear`, from any thread, with *hints*. Returns what stops that.

        A hint is a word: the id of a job that has finished, or that of a top-level job whose output
        has grown, followed by `OUTPUT_MARK`. It is sent after the commit. Hints may be lost, and
        other words may come among them, so a waiter reads the job, and also polls.
        """

    # Reading

    @abstractmethod
    def now(self) -> Micros: ...

    @abstractmethod
    def get(self, ids: Sequence[str], largest: int | None = None) -> list[Record]:
        """The jobs that exist, in the order asked.

        A payload, plan or result of over `largest` bytes is `LEFT_OUT`, and is not sent.
        """

    @abstractmethod
    def endings(self, ids: Sequence[str], largest: int | None = None) -> list[Ending]:
        """As `get`, with only what tells whether and how each job ended.

        A result of over `largest` bytes is left out, and is not sent by the server.
        """

    @abstractmethod
    def find(self, query: Query, largest: int | None = None) -> Listing:
        """A page of jobs in order of arrival, as `get` gives them.

        A malformed cursor raises `UsageError`.
        """

    @abstractmethod
    def scan(self, scan: Scan) -> Scanned:
        """Look at the page of jobs that `find` would give, and return those that pass the scan.

        It may look at fewer, and stops once their documents have passed `SCAN_BYTES`. It may also
        return a job that lacks a clue: clues only spare the caller from reading every job.
        """

    @abstractmethod
    def count_steps(self, expansion_id: str) -> Mapping[str, int]:
        """How many of these steps are in each state that any is in."""

    @abstractmethod
    def find_steps(self, expansion_id: str, states: Sequence[str], limit: int) -> list[str]:
        """The ids of the first steps, by position, that are in one of these states."""

    @abstractmethod
    def ahead(self, job_id: str) -> int:
        """How many ungated, unreserved jobs precede this one in its queue, up to `MOST_AHEAD`."""

    @abstractmethod
    def counts(self) -> list[Count]:
        """Every count above zero, as of one instant. Only running jobs may add to its cost."""

    @abstractmethod
    def activity(self, since: Micros = 0) -> list[Activity]:
        """The minutes that start at `since` or later, oldest first."""

    @abstractmethod
    def activity_by_name(self, since: Micros) -> list[NameActivity]:
        """The sums of the same minutes for each job name, by name and then state."""

    @abstractmethod
    def last_finished(self, state: str, limit: int) -> list[str]:
        """The ids of the top-level jobs that reached this finished state last, latest first.

        Of those that finished together the greatest id is first, but `limit` may leave out any.
        """

    @abstractmethod
    def longest_waiting(self, queue: str) -> str | None:
        """The id of the queued job that has been due the longest. It reads the whole backlog.

        A job is due from its `run_at` or its `enqueued_at`, whichever is later. Of equals, the
        first to arrive is given.
        """

    @abstractmethod
    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        """Up to `limit` of the ids that begin with these letters, digits and dots, sorted."""

    @abstractmethod
    def gates(self, keys: Sequence[str] | None, limit: int) -> list[GateRecord]:
        """The gates, of these or of all, that have a slot taken or have no token; by key.

        Where the holders of slots carry different sizes, `size` is the largest.
        """

    @abstractmethod
    def limit_settings(self, targets: Sequence[str] | None) -> list[LimitSettings]:
        """The settings that are stored for these targets, or for all; sorted by target."""

    @abstractmethod
    def backlogs(self) -> list[Backlog]:
        """The jobs that are queued behind gates. Several backlogs may have the same keys."""

    @abstractmethod
    def first_in_line(self, key: str) -> str | None:
        """The id of the job whose turn it is at an ordered gate."""

    @abstractmethod
    def workers(self) -> list[WorkerRecord]:
        """The registered workers by id, with those whose leases have run out."""

    @abstractmethod
    def queues(self) -> list[QueueRecord]:
        """The queues that have been paused, resumed or limited, by name."""

    @abstractmethod
    def events(
        self,
        after: str | None,
        limit: int,
        until: str | None = None,
        clues: Sequence[Clue] | None = None,
    ) -> tuple[list[EventEntry], str]:
        """Events committed after a cursor, and the cursor to go on from.

        `None` gives no events and the cursor of this moment. A page may run over `limit` to finish
        a batch. Raises `CursorExpired` if events after the cursor have been trimmed, and
        `UsageError` if it is malformed.

        `until` is the cursor of a moment, taken no earlier than `after`. Reading stops there, and
        the last page gives that very cursor, so that readers from different places end as one.

        With `clues`, a batch in which none of them occurs is passed over without being parsed or
        sent, and counts as one event towards `limit`. So even an empty page may not be the last.
        """

    @abstractmethod
    def output(
        self, root: str, after: int, limit: int, *, step_id: str | None = None, last: bool = False
    ) -> list[OutputRow]:
        """The first rows of a top-level job's output whose positions are above `after`.

        With `last`, the last rows instead, newest first. With `step_id`, only the rows of that
        step, which must still exist. All rows are kept until the top-level job is deleted.
        """

    # Administration

    @abstractmethod
    def pause_queue(self, name: str, paused: bool) -> None: ...

    @abstractmethod
    def limit_queue(self, name: str, concurrency: int | None) -> None: ...

    @abstractmethod
    def set_limits(self, changes: Sequence[LimitChange]) -> Sequence[StoredEvent]:
        """Change the settings of limits. No claim commits afterwards under the old ones.

        Timers reopen the lanes of a limit with many keys, in bounded steps.
        """

    @abstractmethod
    def documents(self, kind: str, names: Sequence[str] | None) -> list[DocumentRecord]:
        """Those of these documents that exist, or all of the kind; by name."""

    @abstractmethod
    def due_documents(
        self, kinds: Sequence[str], within: Micros, limit: int
    ) -> list[DocumentRecord]:
        """For each kind in turn, up to `limit` documents whose `due_at` is at most `within` from
        now, soonest first."""

    @abstractmethod
    def listed_documents(self, kind: str, lists: Sequence[str], limit: int) -> list[DocumentRecord]:
        """For each list in turn, its first `limit` documents, all as of one instant."""

    @abstractmethod
    def change_documents(
        self, changes: Sequence[DocumentChange], *, together: bool = False, new_work: bool = False
    ) -> list[bool]:
        """Make each change, with all that goes with it, if it finds what it expects.

        A change that finds its own new revision is a repeat: true, and nothing is done. With
        `together`, a few changes to different documents are all made or all refused, and are a
        repeat if any is. With `new_work`, a full or volatile store refuses as in `enqueue`.
        """

    def create_documents_within(self, connection: object, changes: Sequence[DocumentChange]) -> Any:
        """Store new documents in the caller's transaction, unless the first one's name is taken.

        They have no owners, and nothing goes with them. For an async connection, return an
        awaitable.
        """
        raise self._shares_no_transaction()

    @abstractmethod
    def delete(self, ids: Sequence[str]) -> int:
        """Delete those that are top-level, at rest and hold no unique key, with their descendants.

        Returns how many of `ids` went.
        """

    @abstractmethod
    def prune(self, age: Micros, states: Sequence[str], limit: int) -> int:
        """`delete` up to `limit` jobs that reached one of these states at least `age` ago.

        It may take fewer when they are large runs, so only zero says that none is left.
        """

    @abstractmethod
    def trim(self, cursors: Sequence[str] = ()) -> int:
        """Drop a bounded amount of old events, old activity and idle gates. Zero when done.

        The events after any of these cursors are kept, however old they are.
        """

    @abstractmethod
    def migrate(self) -> int:
        """Bring the store up to `FORMAT` now, and return that."""

    @abstractmethod
    def transfer(self) -> Transfer:
        """What a copy needs of this store, beyond these operations."""

    def migration_sql(self) -> str:
        """The statements that `migrate` would run now."""
        raise UsageError(
            f"only PostgreSQL has SQL to print, and this store is {self.location}; leave out --sql"
        )

    @property
    @abstractmethod
    def native(self) -> Any:
        """The connection, pool or client underneath."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections that the store opened. A later operation opens them again."""
