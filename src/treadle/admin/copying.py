"""Copying all that one store holds into another, which is what `treadle copy` does.

The source is read a page at a time, and nothing stops others from changing it meanwhile. So it is
read twice, and the target is given over to use only if both readings were the same.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeAlias

from pydantic_core import to_json

from treadle.admin.undelivered import copy_undelivered
from treadle.model.documents import DocumentChange
from treadle.model.queries import Count, QueueRecord, WorkerRecord
from treadle.model.time import SECOND, Micros, spoken
from treadle.signals.stored import SIGNAL, Wait
from treadle.stores import Store
from treadle.stores.contract import FORMAT
from treadle.stores.transfer import (
    PAGE_ROWS,
    Bucket,
    Counters,
    Emitted,
    Tally,
    WholeDocument,
    WholeJob,
    WholeLimit,
    new_ticket,
    paged,
)
from treadle.support.documents import load_document
from treadle.support.errors import FormatTooNew, HalfCopied, TreadleError, UsageError
from treadle.triggers.roster import Roster

Progress: TypeAlias = Callable[[str, int, int], None]
"""Is told `copying` or `checking`, how many jobs that has dealt with, and how many there are."""

_CLOCKS_AGREE_WITHIN = 5 * SECOND
_TAKEOVERS = 3
"""How often a copy takes the target from another, which may be trying the same."""
_LOOK_EVERY = 1.0
"""Seconds between the quick looks at the source, which let a copy that is spoilt end early."""


@dataclass(slots=True)
class Copied:
    """What a copy has stored."""

    jobs: int = 0
    """With the steps of runs."""
    documents: int = 0
    events: int = 0
    """Those that a trigger has yet to read."""
    warnings: list[str] = field(default_factory=list)


def copy_store(source: Store, target: Store, progress: Progress = lambda *_: None) -> Copied:
    """Fill a store that is empty, or that an earlier copy left half done."""
    reading = _Source(source)
    filling = _Target(target, reading)
    try:
        copied = filling.fill(progress)
        reading.check(progress)
        filling.finish()
    except Exception as error:
        reading.look()  # A change can make the pages contradict each other, and is then the cause.
        if isinstance(error, FormatTooNew):
            raise TreadleError(
                f"another copy has taken over {described(target)}, or it has been emptied, so this "
                "copy has stopped; let the other finish, or if there is none, run the copy again"
            ) from None
        raise
    return copied


def described(store: Store) -> str:
    """Both ends of a copy may have one location, and other namespaces there are left out."""
    return f"{store.location} (namespace {store.namespace!r})"


class _Source:
    def __init__(self, store: Store) -> None:
        self.store, self.transfer = store, store.transfer()
        self.workers = store.workers()
        if live := [worker for worker in self.workers if worker.expires_at > store.now()]:
            wait = (max(worker.expires_at for worker in live) - store.now()) / SECOND
            raise UsageError(
                f"{described(store)} has live workers: {', '.join(worker.id for worker in live)}; "
                "stop them and all producers, and try again. One that was killed counts as live "
                f"until its lease runs out, in {spoken(max(wait, 1))}"
            )
        self.transfer.catch_up()
        self._cursor = store.events(None, 0)[1]
        self.counts = sorted(store.counts())
        self._looked_at = time.monotonic()
        self._fingerprints: list[int] = []

    def read(self, stage: str, progress: Progress) -> Iterator[Sequence[Any]]:
        """All its records, in pages of one kind. Jobs come before what belongs to them."""
        done, total, fingerprint = 0, sum(count.jobs for count in self.counts), 0
        progress(stage, done, total)
        for page in filter(None, self._pages()):
            if time.monotonic() > self._looked_at + _LOOK_EVERY:
                self.look()
            fingerprint += sum(map(hash, map(to_json, page)))  # A sum ignores their order.
            yield page
            if isinstance(page[0], WholeJob):
                done += len(page)
                progress(stage, done, total)
        self._fingerprints.append(fingerprint)

    def _pages(self) -> Iterator[Sequence[Any]]:
        for jobs in self.transfer.pages(WholeJob):
            yield jobs
            yield from paged(self._output(jobs), lambda row: len(row.body))
        for kind in (WholeDocument, WholeLimit, Bucket):
            yield from self.transfer.pages(kind)
        yield from paged(self._activity(), lambda _: 0)
        yield self.store.queues()

    def _output(self, jobs: Sequence[WholeJob]) -> Iterator[Emitted]:
        for root in [job.id for job in jobs if job.has_output]:
            after = 0
            while rows := self.store.output(root, after, PAGE_ROWS):
                steps = self.store.endings(list({row.job for row in rows if row.job != root}), 0)
                existing = {step.id for step in steps}
                yield from (Emitted(root, *row, row.job in existing) for row in rows)
                after = rows[-1].position

    def _activity(self) -> Iterator[Tally]:
        for minute, totals in groupby(self.store.activity(), attrgetter("minute")):
            unnamed = Counter({total.state: total.jobs for total in totals})
            for name, state, jobs in self.transfer.activity_in(minute):
                unnamed[state] -= jobs
                yield Tally(minute, state, name, jobs)
            yield from (Tally(minute, state, "", jobs) for state, jobs in (+unnamed).items())

    def look(self) -> None:
        """Notice the changes that are quick to see, which most are."""
        store = self.store
        if store.workers() != self.workers:
            raise self.changed("a worker has used it")
        if store.events(self._cursor, 1)[0] or sorted(store.counts()) != self.counts:
            raise self.changed("its jobs have changed")
        self._looked_at = time.monotonic()

    def check(self, progress: Progress) -> None:
        """Notice any change since the first reading, such as a signal or a debounced job's."""
        for _ in self.read("checking", progress):
            pass
        self.look()
        if len(set(self._fingerprints)) > 1:
            raise self.changed("it holds something new")

    def changed(self, how: str) -> TreadleError:
        return TreadleError(
            f"{described(self.store)} was changed during the copy: {how}. Stop all that uses it "
            "(producers, workers and dashboards), and run the copy again"
        )


class _Target:
    """Making one begins the copy. From then on the store refuses everybody else."""

    def __init__(self, store: Store, source: _Source) -> None:
        self._store, self._transfer, self._source = store, store.transfer(), source
        self._counters = Counters()
        self._copied = Copied()
        for _ in range(_TAKEOVERS):
            try:
                self._begin()
                return
            except FormatTooNew as held:  # An earlier copy may also have finished just now.
                self._transfer.expect(held.ticket if isinstance(held, HalfCopied) else FORMAT)
        self._begin()

    def _begin(self) -> None:
        transfer, target = self._transfer, described(self._store)
        self._store.counts()  # It creates the store, or raises with the ticket that it holds.
        self._identity = transfer.identity()
        if self._identity == self._source.transfer.identity():
            raise UsageError(
                f"{target} is the very store that is to be copied; "
                "give the target another URL, or another namespace with --to-namespace"
            )
        if not transfer.begin(new_ticket(FORMAT)):
            raise UsageError(
                f"{target} is not empty: it has jobs, schedules, settings or workers. Copy into "
                "a store that no worker has used yet, or into a new namespace with --to-namespace"
            )

    def fill(self, progress: Progress) -> Copied:
        source, copied = self._source, self._copied
        roster = Roster.load(source.store)
        undelivered = copy_undelivered(roster, source.store, self._store, self._transfer)
        copied.events, copied.warnings = undelivered.events, undelivered.warnings
        for page in source.read("copying", progress):
            self._add(page)
        if roster.cursors and not replace(roster, cursors=undelivered.cursors).save(self._store):
            raise source.changed("a worker has used it")
        self._add_workers(source.workers)
        self._compare_clocks()
        return copied

    def _add(self, page: Sequence[Any]) -> None:
        match page[0]:
            case WholeJob():
                self._add_jobs(page)
            case WholeDocument():
                self._add_documents(page)
            case Bucket():
                now = self._source.store.now()
                self._transfer.add([_with_interval(bucket, now) for bucket in page])
            case QueueRecord():
                for name, paused, concurrency in page:
                    self._store.pause_queue(name, paused)
                    self._store.limit_queue(name, concurrency)
            case _:
                self._transfer.add(page)

    def _add_jobs(self, jobs: Sequence[WholeJob]) -> None:
        self._transfer.add(jobs)
        self._copied.jobs += len(jobs)
        counters = self._counters
        counters.seq = max(counters.seq, *(job.seq for job in jobs))
        counters.place = max(counters.place, *(job.place or 0 for job in jobs))

    def _add_documents(self, documents: Sequence[WholeDocument]) -> None:
        """They keep their revisions, one of which names the mailboxes of calls to BullMQ."""
        made = self._store.change_documents([
            DocumentChange(
                x.kind, x.name, None, x.revision, x.body, x.due_at, owner=x.owner,
                list_name=x.list_name, position=x.position,
            )
            for x in documents
        ])  # fmt: skip
        if not all(made):
            raise self._incomplete(f"it refused {made.count(False)} documents")
        self._copied.documents += len(documents)
        self._counters.position = max(self._counters.position, *map(_last_position, documents))

    def _add_workers(self, dead: Sequence[WorkerRecord]) -> None:
        """Their jobs are still claimed in their names, for the target's first worker to rescue."""
        for worker in dead:
            self._store.heartbeat(worker.id, worker.info, 0)
        for worker_id in self._source.transfer.stopping_workers():
            self._store.mark_stopping(worker_id)

    def _compare_clocks(self) -> None:
        ahead = self._store.now() - self._source.store.now()
        if abs(ahead) > _CLOCKS_AGREE_WITHIN:
            how = "ahead of" if ahead > 0 else "behind"
            self._copied.warnings.append(
                f"The target's clock is {spoken(abs(ahead) / SECOND)} {how} the source's. Jobs "
                "keep their times, and fall due or expire by the target's clock."
            )

    def finish(self) -> None:
        # A crash or a failover may have lost any of the writes, and only the jobs are counted.
        if self._transfer.identity() != self._identity:
            raise TreadleError(
                f"{described(self._store)} was restarted or replaced during the copy, and may "
                "have lost part of it; run the copy again"
            )
        if (counts := sorted(self._store.counts())) != self._source.counts:
            raise self._incomplete(_difference(self._source.counts, counts))
        try:
            self._transfer.finish(self._counters)
        except FormatTooNew:  # A repeat after a lost reply finds the ticket gone.
            self._transfer.expect(FORMAT)
            if sorted(self._store.counts()) != counts:
                raise

    def _incomplete(self, how: str) -> TreadleError:
        return TreadleError(
            f"{described(self._store)} does not hold all that was copied: {how}; run the copy again"
        )


def _with_interval(bucket: Bucket, now: Micros) -> Bucket:
    """Where format 1 kept none, work it out. A bucket of one token that is not full lacks one."""
    if bucket.interval:
        return bucket
    if bucket.size > 1:
        interval = (bucket.full_at - bucket.opens_at) // (bucket.size - 1)
    else:
        interval = bucket.full_at - now
    return replace(bucket, interval=max(interval, 1))


def _last_position(document: WholeDocument) -> int:
    """A wait remembers the position that it had, in case its send must be returned."""
    is_wait = document.kind == SIGNAL and document.owner
    served_at = load_document(Wait, document.body).served_at if is_wait else None
    return max(document.position or 0, served_at or 0)


def _difference(wanted: Sequence[Count], found: Sequence[Count]) -> str:
    first, second = ({count[:3]: count.jobs for count in side} for side in (wanted, found))
    queue, name, state = key = min(x for x in first | second if first.get(x) != second.get(x))
    return (
        f"it has {second.get(key, 0):,} {state} jobs of {name} in the queue {queue!r}, "
        f"not {first.get(key, 0):,}"
    )
