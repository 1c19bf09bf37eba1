"""A validated call of a job, and putting calls into the store."""

import inspect
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from treadle.client import transactions
from treadle.client.handle import Handle
from treadle.events.bus import announce_enqueued
from treadle.jobs.keys import key
from treadle.jobs.options import Settings, dump_stored
from treadle.jobs.spec import Spec
from treadle.model.ids import new_id, new_ids
from treadle.model.records import NewJob, Receipt, Unique, Uniqueness
from treadle.model.time import Micros, micros
from treadle.runtime.registry import Registry
from treadle.serialization.codec import MAX_WRITE
from treadle.serialization.signature import Arguments
from treadle.stores import Store
from treadle.support.errors import UsageError

R_co = TypeVar("R_co", covariant=True)


class Call(Generic[R_co]):
    """A job with its arguments, checked and ready to be enqueued any number of times.

    `job.bind(...)` makes one, for `app.enqueue_many` or a schedule.
    """

    __slots__ = ("_fields", "_registry", "_settings", "_spec")

    def __init__(
        self, registry: Registry, spec: Spec, settings: Settings, given: Arguments
    ) -> None:
        if settings.step:
            raise UsageError(
                f"{spec.name}: {', '.join(settings.step)} only means something on a step; "
                "use .step() inside a workflow, or leave it out"
            )
        settings = settings.for_call(given)
        self._registry, self._spec, self._settings = registry, spec, settings
        payload, arguments = spec.signature.dump(given)
        spec.signature.result  # noqa: B018 - an annotation that cannot be stored is refused now
        gates = spec.gates(arguments) if spec.limits else ()
        unique, delay = None, settings.delay
        if spec.debounce or settings.idempotency_key is not None:
            unique, delay = self._merging(arguments)
        self._fields = (
            spec.name, settings.queue, settings.priority or 0, payload,
            dump_stored(settings.stored), spec.kind, delay, settings.at, settings.expires_in,
            gates, unique, None,
        )  # fmt: skip
        """Those of a `NewJob`, after its id."""

    def __repr__(self) -> str:
        return f"<Call of {self._spec.name}>"

    def _merging(self, arguments: Arguments) -> tuple[Unique, Micros]:
        """The key by which repeats are merged, and the delay that goes with it."""
        spec, settings = self._spec, self._settings
        if not spec.debounce:
            name = key("idempotency", spec.name, settings.idempotency_key)
            return Unique(name, Uniqueness.IDEMPOTENT, settings.idempotency_ttl), settings.delay
        if settings.idempotency_key is not None:
            raise UsageError(
                f"{spec.name} is debounced, which already merges repeats; leave out idempotency_key"
            )
        wait = micros(spec.debounce.wait) if spec.debounce.mode == "trailing" else 0
        return spec.debounce_key(spec.debounce, arguments), settings.delay + wait

    def _new_job(self, job_id: str | None = None, *, merged: bool = True) -> NewJob:
        """Without `merged`, it has no unique key, and so is never debounced."""
        # The constructor of a named tuple is Python, and takes twice as long as this.
        job = tuple.__new__(NewJob, (job_id or new_id(), *self._fields))
        return job if merged else job._replace(delay=self._settings.delay, unique=None)


class Submission:
    """Calls on their way into the store, all or none. It is a `transactions.Write`."""

    __slots__ = ("_calls", "_connection", "_handles", "_jobs", "_registry")

    def __init__(
        self, registry: Registry, calls: Iterable[Call[Any]], *, merged: bool = True
    ) -> None:
        self._registry = registry
        self._calls = list(calls)
        self._handles: list[Handle[Any]] = []
        self._jobs: list[NewJob] = []
        jobs, ids, connection, size = self._jobs, new_ids(len(self._calls)), None, 0
        for position, call in enumerate(self._calls):
            if not isinstance(call, Call):
                raise UsageError(f"item {position} is {call!r}, not a call; use job.bind(...)")
            if call._registry is not registry:
                raise UsageError(f"{call._spec.name} belongs to another App; enqueue it there")
            if position and call._settings.connection is not connection:
                raise UsageError("calls that are enqueued together need the same connection=")
            connection = call._settings.connection
            job = call._new_job(ids[position], merged=merged)
            jobs.append(registry.stamped(job) if registry.stamps else job)
            size += len(job.payload)
        self._connection = connection
        if size > MAX_WRITE:
            raise UsageError(
                f"these calls come to {size >> 20} MiB, over the limit of {MAX_WRITE >> 20} MiB "
                "for one write; enqueue them in smaller batches"
            )

    @property
    def ids(self) -> list[str]:
        """The ids that the jobs will have, unless they are merged into earlier ones."""
        return [job.id for job in self._jobs]

    def reserve_for(self, worker: str) -> None:
        """Keep the jobs and their steps from other workers, for as long as this one lives."""
        self._jobs = [job._replace(reserved_for=worker) for job in self._jobs]

    def send(self) -> list[Handle[Any]]:
        transactions.send(self._registry, self, self._connection)
        return self._handles or self._provisional_handles()

    async def asend(self) -> list[Handle[Any]]:
        await transactions.asend(self._registry, self, self._connection)
        return self._handles or self._provisional_handles()

    def commit(self, store: Store) -> None:
        group_commit = self._registry.group_commit
        with self._registry.around_write(self._jobs):
            receipts = group_commit.enqueue(store, self._jobs) if self._jobs else []
        self._committed(store, receipts)

    async def acommit(self, store: Store) -> None:
        group_commit = self._registry.group_commit
        with self._registry.around_write(self._jobs):
            receipts = await group_commit.aenqueue(store, self._jobs) if self._jobs else []
        self._committed(store, receipts)

    def join(self, store: Store, connection: object) -> transactions.Pending:
        """No `job.enqueued` is announced, since the jobs may never come to exist."""

        async def finish(receipts: Awaitable[Sequence[Receipt]], writing: ExitStack) -> None:
            with writing:
                self._written(store, await receipts)

        with ExitStack() as writing:
            writing.enter_context(self._registry.around_write(self._jobs))
            receipts = store.enqueue_within(connection, self._jobs)
            if inspect.isawaitable(receipts):
                return finish(receipts, writing.pop_all())
        self._written(store, receipts)
        return None

    def _committed(self, store: Store, receipts: Sequence[Receipt]) -> None:
        self._written(store, receipts)
        pairs = zip(self._jobs, receipts, strict=True)
        announce_enqueued(job for job, receipt in pairs if receipt.created)

    def _written(self, store: Store, receipts: Sequence[Receipt]) -> None:
        if self._handles:  # The write waited for a commit, so the caller holds them already.
            for handle, receipt in zip(self._handles, receipts, strict=True):
                handle.id, handle.created = receipt
            return
        specs = self._registry.specs
        self._handles = [
            Handle(store, job_id, specs, call._spec, created)
            for call, (job_id, created) in zip(self._calls, receipts, strict=True)
        ]

    def _provisional_handles(self) -> list[Handle[Any]]:
        """Handles for jobs that await a commit. A key may yet merge them into earlier ones."""
        self._written(self._registry.store, [Receipt(job.id, True) for job in self._jobs])
        return self._handles
