"""The handle of an enqueued job."""

from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import datetime
from typing import Generic, TypeVar, cast

from treadle.client.output import Output, Stream, Waiting, afollow, follow
from treadle.client.runs import is_held
from treadle.client.status import Status, status_of
from treadle.client.why import explain
from treadle.events.bus import announce
from treadle.jobs.spec import Spec
from treadle.model.failures import cancel_reason, error_of, failure_class, is_a
from treadle.model.ids import new_id
from treadle.model.records import Answer, Changed, Ending, Record
from treadle.model.states import FINISHED, REDRIVABLE, Kind, Reason, State, shown_state
from treadle.model.time import Duration, check_timing, instant, micros
from treadle.runtime.running import inside_job
from treadle.runtime.waiting import Wait
from treadle.serialization.tags import plain
from treadle.signals.names import is_signal
from treadle.stores import Store
from treadle.support.errors import JobNotFound, UndoFailed, UsageError
from treadle.support.offloading import offload
from treadle.workflows.references import is_reference
from treadle.workflows.results import load_result, whole

R_co = TypeVar("R_co", covariant=True)
_STREAM_POLL = 0.01
"""Seconds. The wait starts anew after each value, so without hints a stream polls at this rate."""


class Handle(Generic[R_co]):
    """An enqueued job: wait for its result, look at it, cancel it or run it again.

    It holds little but the job's `id`. Any process gets another with `job.get(id)`. Every method
    raises `JobNotFound` once the job has been cleaned up.
    """

    __slots__ = ("_spec", "_specs", "_store", "created", "id")

    def __init__(
        self,
        store: Store,
        job_id: str,
        specs: Mapping[str, Spec] | None = None,
        spec: Spec | None = None,
        created: bool = False,
    ) -> None:
        self.id = job_id
        """The job's id."""
        self.created = created
        """False if the enqueue matched a key, and so returned a job that already existed."""
        self._store = store
        self._specs = specs or {}
        self._spec = spec

    def __repr__(self) -> str:
        return f"<Handle {self.id}{f' of {self._spec.name}' if self._spec else ''}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job to end, and return its result. By default it waits for ever.

        Raises:
            JobFailed: The job failed; or a subclass, such as `JobCancelled` or `StepFailed`.
            ResultTimeout: `timeout` passed first. The job goes on.
            UsageError: A job is waiting for an unfinished job, which could deadlock.
        """
        return self._value(self._wait(timeout).block("result"))

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        """As `result`, without blocking the event loop."""
        ending = await self._wait(timeout).suspend()
        if is_reference(ending.result):
            return await offload(self._value, ending)
        return self._value(ending)

    def stream(self, after: str | None = None, timeout: Duration | None = None) -> Iterator[Output]:
        """Each value that the job emits, from the first, as they come. A run gives its steps'.

        It ends when the job does, and then raises as `result` would. `after` is the `cursor` of
        the last output that you have, and `timeout` is the longest wait for the next.

        ```python
        for output in answer.enqueue("Why?").stream():
            print(output.value, end="")
        ```
        """
        return follow(self._waiting_for_output(after, timeout), self._raise_failure)

    def astream(
        self, after: str | None = None, timeout: Duration | None = None
    ) -> AsyncIterator[Output]:
        """As `stream`, for `async for`."""
        return afollow(self._waiting_for_output(after, timeout), self._raise_failure)

    def status(self) -> Status:
        """The job as it is now: its state, progress, logs, error, history and steps."""
        return status_of(self._record(), self._store, self._specs)

    async def astatus(self) -> Status:
        """As `status`, without blocking the event loop."""
        return await offload(self.status)

    def why(self) -> str:
        """What the job is waiting for or how it ended, and the next command to try."""
        return str(explain(self._store, self._record()))

    def cancel(self, reason: str | None = None) -> bool:
        """Cancel the job and its steps. Returns False if it had already finished.

        A coroutine is cancelled, a child process is killed, and a thread sees
        `current().cancelled`. The `reason` is kept as `Status.reason`, and is in the message of
        the `JobCancelled` that `result` raises. A run with undos ends when a worker has run them.
        """
        changed = self._store.cancel(self.id, new_id(), cancel_reason(reason))
        return self._answer(changed) is Answer.DONE

    async def acancel(self, reason: str | None = None) -> bool:
        """As `cancel`, without blocking the event loop."""
        return await offload(self.cancel, reason)

    def redrive(self, restart: bool = False) -> None:
        """Run a failed, expired or cancelled job again, under the same id, with its attempts reset.

        A run keeps the steps that it finished and has not undone, unless `restart` is set. A held
        run can be restarted too. After `UndoFailed`, a redrive only finishes the undos.

        Raises:
            UsageError: The job is in another state, is a step, or a newer job holds its key.
        """
        if restart and self._restarts_after_undoing():
            return
        answer = self._answer(self._store.redrive(self.id, new_id(), restart=restart))
        if answer is Answer.DONE:
            return
        record = self._record()
        problems = {
            Answer.IS_STEP: f"it is a step; redrive its run, {record.root}",
            Answer.KEY_TAKEN: "a newer job holds its idempotency key; use that one",
            Answer.WRONG_STATE: f"it is {shown_state(record.state)}, and only a failed, expired "
            "or cancelled job can be",
        }
        raise UsageError(f"job {self.id} cannot be redriven: {problems[answer]}")

    def _restarts_after_undoing(self) -> bool:
        """Stop a held run, so that it can restart. One that has undos then does so by itself."""
        record = self._record()
        error = error_of(record.state, record.reason, record.error)
        if record.protection and error and is_a(error, UndoFailed) and record.finished_at:
            raise UsageError(
                f"job {self.id} cannot be restarted, as one of its undos has failed; "
                "redrive it without restart first, which finishes the undos"
            )
        if record.parent or not is_held(self._store, record):
            return False
        answer = self._answer(self._store.cancel(self.id, new_id(), Reason.RESTARTED))
        return answer is Answer.DONE and self._record().state != State.CANCELLED

    async def aredrive(self, restart: bool = False) -> None:
        """As `redrive`, without blocking the event loop."""
        await offload(self.redrive, restart)

    def reschedule(self, delay: Duration | None = None, at: datetime | None = None) -> None:
        """Move a job that has not started, or that waits to run again, to an earlier or later time.

        ```python
        reminder.reschedule(delay=0)  # Now.
        reminder.reschedule(at=datetime(2030, 1, 31, 9, tzinfo=UTC))
        ```

        `delay` counts from now. A step still waits for the steps before it, and an `expires_in`
        counts from the new time.

        Raises:
            UsageError: Both or neither of `delay` and `at` is given, or the job is running or has
                finished.
        """
        check_timing(delay, at)
        if delay is None and at is None:
            raise UsageError("reschedule needs a time; give delay=, such as 0 for now, or at=")
        if "." in self.id and is_signal(self._record().name):  # Only a step's id has a dot.
            raise UsageError(
                f"job {self.id} waits for a signal, and its timeout cannot be moved; "
                "send the signal, or cancel the run and redrive it for a new timeout"
            )
        due = instant(at, "at") if at else self._store.now() + micros(delay or 0)
        if self._answer(Changed(self._store.reschedule(self.id, due))) is not Answer.DONE:
            state = shown_state(self._record().state)
            problem = "it has started"
            if state.finished:
                problem = f"it has ended as {state}" + "; redrive it first" * (state in REDRIVABLE)
            raise UsageError(
                f"job {self.id} cannot be rescheduled: {problem}. Only a job that has not "
                "started, or that waits to run again, can be"
            )

    async def areschedule(self, delay: Duration | None = None, at: datetime | None = None) -> None:
        """As `reschedule`, without blocking the event loop."""
        await offload(self.reschedule, delay, at)

    def _answer(self, changed: Changed) -> Answer:
        if changed.answer == Answer.MISSING:
            raise not_found(self._store, self.id)
        announce(changed.events)
        return Answer(changed.answer)

    def _record(self) -> Record:
        if not (found := self._store.get([self.id])):
            raise not_found(self._store, self.id)
        return found[0]

    def _wait(self, timeout: Duration | None) -> Wait[Ending]:
        # A job must not leave its looks to the watcher's thread, where `_ending` could not refuse.
        allowed = not inside_job()
        return Wait(self._ending, timeout, self.why, self._store, [self.id], for_ending=allowed)

    def _waiting_for_output(self, after: str | None, timeout: Duration | None) -> Waiting:
        stream = Stream(self._store, self.id, after, self._record, self._ending)
        return lambda: Wait(
            stream.look, timeout, self.why, self._store, stream.hints, shortest=_STREAM_POLL
        )

    def _raise_failure(self, ending: Ending) -> None:
        self._value(ending._replace(result=None))

    def _ending(self) -> Ending | None:
        if not (found := self._store.endings([self.id])):
            raise not_found(self._store, self.id)
        if found[0].state in FINISHED:
            return found[0]
        if inside_job():
            raise UsageError(
                f"waiting for {found[0].name} inside a job holds a worker's slot and can "
                "deadlock; make both steps of a workflow, or use job.run(...)"
            )
        return None

    def _value(self, ending: Ending) -> R_co:
        if error := error_of(ending.state, ending.reason, ending.error):
            failure = failure_class(ending.state, ending.reason, error)
            raise failure(f"{ending.name} ({self.id}) {ending.state}: {error}", error, self.id)
        if ending.result is None:
            return cast(R_co, None)
        store, spec = self._store, self._spec
        if spec and ending.kind != Kind.EACH:
            return cast(R_co, load_result(ending.result, spec, ending.kind, store, self._specs))
        return cast(R_co, plain(whole(ending.result, store)))


def not_found(store: Store, job_id: object) -> JobNotFound:
    return JobNotFound(
        f"there is no job {job_id!r} in {store.location}; check the id, the URL and the namespace "
        "(finished jobs are deleted after the retention)"
    )
