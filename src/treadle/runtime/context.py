"""`current()`: what a running job knows of itself, and what it can tell."""

import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar, overload

from treadle.events.bus import running_loop
from treadle.jobs.options import load_stored
from treadle.model.states import Kind
from treadle.model.time import moment
from treadle.runtime.blocks import Limit, Span
from treadle.runtime.checkpoints import checkpoints_of, dump_checkpoint, load_checkpoint
from treadle.runtime.job_log import Log, safe_fields, safe_text
from treadle.runtime.running import Progress, RunningJob, called_plainly, running
from treadle.runtime.waiting import WORKER_LOOPS
from treadle.serialization.output import dump_value
from treadle.support.errors import UsageError
from treadle.support.numbers import plain_number

T = TypeVar("T")


class Context:
    """The running job, as `current()` gives it.

    When the function is called directly there is no job: `id`, `name` and `queue` are empty, and
    progress, logs, checkpoints and output are not stored.
    """

    __slots__ = ("_claim", "_job")

    def __init__(self, job: RunningJob | None = None) -> None:
        self._job = job or RunningJob()
        self._claim = self._job.claim

    @property
    def id(self) -> str:
        """The job's id. It is the same on every attempt, so it makes a good idempotency key.

        In a batch it stands for the call's items together.
        """
        return self._job.id

    @property
    def name(self) -> str:
        """The job's name, by default `module.function`."""
        return self._claim.name if self._claim else ""

    @property
    def queue(self) -> str:
        """The name of the queue that the job is in."""
        return self._claim.queue if self._claim else ""

    @property
    def run_id(self) -> str | None:
        """The id of the top-level run that the job is a step of, or `None` if it is not a step."""
        return self._claim.root if self._claim else None

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1. Snoozes, crashes and hand-backs do not count."""
        return self._claim.attempt if self._claim else 1

    @property
    def execution(self) -> int:
        """Which start this is, from 1. Snoozes, crashes, hand-backs and redrives count too."""
        return self._claim.execution if self._claim else 1

    @property
    def scheduled_for(self) -> datetime:
        """When the job was due. For a schedule's job, the instant of the tick, on every attempt."""
        if not self._claim:
            return datetime.now(UTC)
        if (due := load_stored(self._claim.options).get("tick", self._claim.run_at)) is None:
            raise UsageError(
                f"this call of the batch {self.name} has items of several ticks, so it has no one "
                "scheduled_for; read that in a job or a workflow, and put it into each item"
            )
        return moment(due)

    @property
    def metadata(self) -> Mapping[str, str]:
        """What the app's stamps wrote when the job, or its run, was enqueued."""
        return load_stored(self._claim and self._claim.options).get("metadata", {})

    @property
    def cancelled(self) -> bool:
        """Whether the job should stop: it was cancelled or timed out, or its worker is leaving.

        A thread cannot be interrupted, so a long `def` job should check this and return.
        """
        return self._job.cancelled

    @property
    def stopping(self) -> bool:
        """Whether the worker has been asked to stop. The job has its grace period left.

        A long job should then `checkpoint` and `raise Snooze(0)`, for another worker to go on.
        """
        return bool(self._job.host and self._job.host.stopping)

    @property
    def log(self) -> Log:
        """A logger whose last 100 lines stay with the job: `log.info("sent", to=address)`."""
        return Log(self._job)

    def progress(
        self, completed: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Tell how far the job has got, for `Status.progress` and the dashboard.

        It is cheap enough for a tight loop: the store gets the latest value ten times a second.

        Raises:
            UsageError: `completed` or `total` is not a number of zero or more.
        """
        completed, total = plain_number(completed), plain_number(total)
        for number in (completed, 0 if total is None else total):
            if not isinstance(number, int | float) or not 0 <= number < float("inf"):
                raise UsageError(f"progress needs numbers of zero or more, not {number!r}")
        self._job.set_progress(Progress(completed, total, message and safe_text(message)))

    def checkpoint(self, value: object) -> None:
        """Store a value for `restore`, in place of the last. It waits out an outage.

        The value is stored when this returns, and so is all that the job has emitted.

        ```python
        job = current()
        for page in range(job.restore(int, 0), pages):
            copy(page)
            job.checkpoint(page + 1)
        ```

        Raises:
            InvalidArguments: The value cannot be stored, or is over 16 MiB. The last one is kept.
            JobCancelled: The job was cancelled, or this attempt has lost its claim.
        """
        self._require_plain_job("checkpoint")
        body = dump_checkpoint(value)
        if checkpoints := checkpoints_of(self._job):
            checkpoints.write(body).block("checkpoint")

    async def acheckpoint(self, value: object) -> None:
        """As `checkpoint`, without blocking the event loop."""
        self._require_plain_job("checkpoint")
        body = dump_checkpoint(value)
        if checkpoints := checkpoints_of(self._job):
            await checkpoints.write(body).suspend()

    @overload
    def restore(self, type: type[T], default: None = None) -> T | None: ...
    @overload
    def restore(self, type: type[T], default: T) -> T: ...
    @overload
    def restore(self, type: object, default: object = None) -> Any: ...
    def restore(self, type: object, default: object = None) -> Any:
        """The job's last checkpoint as this type, or `default` if it has none.

        It outlives retries, snoozes, crashes and `redrive()`, but not `redrive(restart=True)`.

        Raises:
            InvalidArguments: The checkpoint does not fit the type.
        """
        checkpoints = checkpoints_of(self._job)
        [body] = checkpoints.read().block("restore") if checkpoints else [None]
        return default if body is None else load_checkpoint(body, type)

    @overload
    async def arestore(self, type: type[T], default: None = None) -> T | None: ...
    @overload
    async def arestore(self, type: type[T], default: T) -> T: ...
    @overload
    async def arestore(self, type: object, default: object = None) -> Any: ...
    async def arestore(self, type: object, default: object = None) -> Any:
        """As `restore`, without blocking the event loop."""
        checkpoints = checkpoints_of(self._job)
        [body] = await checkpoints.read().suspend() if checkpoints else [None]
        return default if body is None else load_checkpoint(body, type)

    def emit(self, value: object) -> None:
        """Add a JSON value to the job's output, which `handle.stream()` follows.

        It does not wait for the store, so async code calls it too. Values are stored in order,
        and before the job's next checkpoint or its outcome. A model or a date becomes its JSON.

        Raises:
            InvalidArguments: The value is not JSON, or would take the job's output over 16 MiB.
        """
        self._require_plain_job("emit")
        self._job.emit(dump_value(value))

    def _require_plain_job(self, method: str) -> None:
        if self._claim and self._claim.kind == Kind.WORKFLOW:
            raise UsageError(
                f"{self._claim.name} is a workflow, whose function is called again after each "
                f"resolve() and would repeat {method}(); call that in one of its steps"
            )
        if self._job.is_batch:
            raise UsageError(
                f"{self.name} is a batch, whose call serves many jobs, so {method}() would belong "
                "to none of them; return what each item needs as its result, or use @app.job"
            )

    def limit(self, key: str, n: int) -> Limit:
        """A block, for `with` or `async with`, that at most `n` jobs are inside at once.

        The limit holds across all workers. Entering waits for a slot, and raises `JobCancelled`
        if the job is stopped meanwhile.

        ```python
        with current().limit("crm", 2):
            crm.update(contact)
        ```
        """
        job = self._job
        return Limit(key, n, job.claim, job.store, job.add_event, lambda: job.cancelled)

    def span(self, name: str, /, **fields: object) -> Span:
        """A block, for `with` or `async with`, whose duration is reported as a `span` event."""
        return Span(safe_text(name), safe_fields(fields), self._job.add_event)


def current() -> Context:
    """The job that this code is running as.

    In a function that was called directly it works too, and stores nothing.

    ```python
    @app.job
    def import_rows(rows: list[Row]) -> None:
        for done, row in enumerate(rows, 1):
            save(row)
            current().progress(done, len(rows))
    ```

    Raises:
        UsageError: The calling thread knows of no job, in a process that is running jobs.
    """
    job = running.get()
    if job is None and WORKER_LOOPS and not called_plainly.get() and _job_may_have_started_thread():
        raise UsageError(
            f"current() cannot tell which job the thread {threading.current_thread().name!r} works "
            "for; take `job = current()` in the job and pass that to the thread, or carry the "
            "context along with `pool.submit(contextvars.copy_context().run, function, ...)`"
        )
    return Context(job)


def _job_may_have_started_thread() -> bool:
    thread = threading.current_thread()
    ours = thread.name.startswith("treadle-") or running_loop() in WORKER_LOOPS
    return not ours and thread is not threading.main_thread()
