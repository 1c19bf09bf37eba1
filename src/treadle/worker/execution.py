"""One claim, and how what its code does becomes an outcome. Executors only decide where it runs."""

import asyncio
import inspect
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from typing import Any, cast

from pydantic_core import from_json

from treadle.events.logs import logger
from treadle.jobs.options import as_called, load_stored, stored_retries
from treadle.jobs.remote import RemoteSpec
from treadle.model.exchanges import Claim, ClaimOutcome, Verdict
from treadle.model.failures import describe, dump_error, stand_in
from treadle.model.retry import aborts, next_wait, snooze_delay
from treadle.model.states import SUSPECT_FROM, Kind, Phase
from treadle.model.time import SECOND, micros
from treadle.runtime.context import Context
from treadle.runtime.registry import Registry
from treadle.runtime.running import Host, RunningJob, running
from treadle.serialization.signature import Arguments
from treadle.signals.returning import begin_restart, has_begun_restart
from treadle.stores import Store
from treadle.support.documents import as_json
from treadle.support.errors import ErrorInfo, JobNotFound, JobTimeout, StoreUnavailable, UsageError
from treadle.support.functions import awaited
from treadle.support.offloading import offload
from treadle.support.stragglers import Stragglers
from treadle.worker.feedback import SUCCESS, feedback_on
from treadle.worker.hooks import enter_async, enter_blocking, wait_on
from treadle.worker.remote import run_remote
from treadle.worker.resources import aopen_for, open_for
from treadle.workflows.inputs import Inputs
from treadle.workflows.items import gather_items, resume_items
from treadle.workflows.layout import Layout
from treadle.workflows.planning import expand
from treadle.workflows.preparing import Skipped, fill_in, prepare
from treadle.workflows.results import load_arguments
from treadle.workflows.runs import Run

_POSTPONEMENT = 2 * SECOND
# Looking up an enum's member takes as long as a call.
_PREPARE, _RUN, _WORKFLOW, _SUCCEEDED = Phase.PREPARE, Phase.RUN, Kind.WORKFLOW, Verdict.SUCCEEDED


class Execution:
    __slots__ = (
        "call", "claim", "ended", "error", "executor", "filled_in", "inputs", "job", "registry",
        "spec", "stopped", "store", "stored", "task", "threads", "timeout",
    )  # fmt: skip

    def __init__(
        self,
        claim: Claim,
        registry: Registry,
        store: Store,
        inputs: Inputs,
        host: Host | None,
    ) -> None:
        self.claim = claim
        self.registry = registry
        self.store = store
        self.inputs = inputs
        self.spec = registry.specs[claim.name]
        self.stored = load_stored(claim.options)
        self.job = RunningJob(claim, store, host)
        self.filled_in = False
        """Whether the claim's payload is now a copy of what the stored one refers to."""
        self.call: Execution | None = None
        """For an item of a batch, the call that it is in."""
        self.stopped = self.ended = False
        self.task: asyncio.Task[Any] | None = None
        """Set while the function itself is awaited."""
        self.threads: Stragglers | None = None
        """What an async job has given to threads."""
        self.error: BaseException | None = None
        """What failed the attempt."""
        self.executor, self.timeout = self.spec.placement(self.stored)
        if claim.phase != _RUN:
            self.executor = "thread"

    def stop(self) -> None:
        """From any thread. Its outcome will be a release."""
        self.stopped = True
        self.job.stop()
        if task := self.task:
            with suppress(RuntimeError):  # The loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        if call := self.call:
            call.stop()

    @property
    def members(self) -> "Sequence[Execution]":
        """The jobs whose outcomes it decides, which are several for the call of a batch."""
        return [self]

    def endings(self, outcome: ClaimOutcome) -> "list[tuple[Execution, ClaimOutcome]]":
        """Each member with its outcome, once this has ended so."""
        return [(self, outcome)]

    def adopt(self, outcomes: Sequence[ClaimOutcome]) -> ClaimOutcome:
        """Take the members' outcomes from the child process that has run them."""
        return outcomes[0]

    def outcome(self, verdict: Verdict) -> ClaimOutcome:
        return ClaimOutcome(self.claim.id, self.claim.token, verdict)

    def make_way(self) -> ClaimOutcome:
        """Hand the job back unstarted, to wait a moment in the store, where it takes no slot."""
        return self.outcome(Verdict.UNSTARTED)._replace(delay=_POSTPONEMENT)

    def run_blocking(self, loop: asyncio.AbstractEventLoop) -> ClaimOutcome:
        """Call it in a `contextvars.Context` of its own. Async wrappers are entered on `loop`."""
        running.set(self.job)
        if self.stopped:
            return self.outcome(Verdict.UNSTARTED)
        if self.spec.is_remote and self.claim.kind == Kind.JOB and self.claim.phase != _PREPARE:
            return run_remote(self, cast(RemoteSpec, self.spec))
        if (self.claim.phase != _RUN or self.claim.expansion_id) and (planned := self._plan(loop)):
            return planned
        if self.spec.lifespans and (unready := self.open_lifespans(loop)):
            return unready
        try:
            arguments = self.arguments()
        except BaseException as error:
            return self._without_arguments(error)
        try:
            wrapped = self.registry.wrappers and not self.spec.is_callback
            value = self._call_wrapped(arguments, loop) if wrapped else self._call(arguments, loop)
        except BaseException as error:
            return self.raised(error)
        return cast(ClaimOutcome, value) if self.spec.kind is _WORKFLOW else self.returned(value)

    def open_lifespans(self, loop: asyncio.AbstractEventLoop) -> ClaimOutcome | None:
        """Wait for the job's own lifespans. Gives an outcome if its function cannot be called."""
        try:
            open_for(self.registry, self.spec, self.job, loop)
        except BaseException as error:
            return self.raised(error)
        return self.outcome(Verdict.UNSTARTED) if self.stopped else None

    def arguments(self) -> Arguments:
        """This may read the store."""
        spec = self.spec
        if self.claim.parent is None:
            return as_called(self.stored, spec.signature.load(self.claim.payload))
        self._fill_in()
        specs = self.registry.specs
        arguments = load_arguments(self.claim.payload, spec, self.store, specs)
        if self.shares:
            arguments |= self.inputs.shared(self.claim).arguments(spec, specs)
        spec.signature.check_complete(arguments)
        return as_called(self.stored, arguments)

    @property
    def shares(self) -> bool:
        """Whether it takes arguments that it shares with the other items of its `each`."""
        return "shares" in self.stored and self.claim.phase != _PREPARE

    def _refers(self) -> bool:
        """Whether `arguments` would read the store."""
        claim = self.claim
        return claim.parent is not None and not self.inputs.are_at_hand(claim, self.shares)

    def _fill_in(self) -> None:
        claim, inputs = self.claim, self.inputs
        if (reference := inputs.provisional(claim)) and not self.filled_in:
            payload = fill_in(claim, reference, self.spec, self.registry.specs, inputs)
            self.claim, self.filled_in = claim._replace(payload=payload), True

    def fill_in_for_child(self) -> ClaimOutcome | None:
        """A child may not know the jobs whose results it takes. If this fails, the outcome."""
        try:
            if self.claim.suspicion < SUSPECT_FROM:  # A suspect's validators may kill the process.
                self._fill_in()
        except BaseException as error:
            return self._without_arguments(error)
        return None

    def _without_arguments(self, error: BaseException) -> ClaimOutcome:
        if isinstance(error, Skipped):
            return error.outcome(self.claim)
        if isinstance(error, StoreUnavailable):
            return self.outcome(Verdict.UNSTARTED)
        return self.fail_with(error)

    def _call_wrapped(self, arguments: Arguments, loop: asyncio.AbstractEventLoop) -> Any:
        with ExitStack() as stack:
            self._enter_wrappers(stack, loop)
            return self._call(arguments, loop)

    def _enter_wrappers(self, stack: ExitStack, loop: asyncio.AbstractEventLoop) -> None:
        for wrapper in self.registry.wrappers:
            enter_blocking(stack, wrapper(Context(self.job)), loop)

    def _call(self, arguments: Arguments, loop: asyncio.AbstractEventLoop) -> Any:
        if self.spec.kind is _WORKFLOW:
            return self._lay_out(arguments)
        if timeout := self.timeout:
            self.job.start_clock(timeout)
        value = self.spec.signature.call(self.spec.function, arguments)
        if self.spec.awaits_on_loop and inspect.isawaitable(value):
            rest = value if inspect.iscoroutine(value) else awaited(value)
            value = wait_on(loop, self._with_its_threads(self._stoppable(rest)))
        elif inspect.iscoroutine(value):
            value = asyncio.run(self._stoppable(value))
        if self.job.timed_out:
            raise self.timeout_error()
        return value

    def _lay_out(self, arguments: Arguments) -> ClaimOutcome:
        outcome = expand(self.claim, self.spec, self.registry.specs, arguments)
        with suppress(StoreUnavailable):
            if not self.claim.expansion_id or begin_restart(self.store, self.claim):
                return outcome
        return self.outcome(Verdict.RELEASED)

    async def run_async(self) -> ClaimOutcome:
        running.set(self.job)
        if self.spec.lifespans:
            try:
                await aopen_for(self.registry, self.spec, self.job)
            except BaseException as error:
                return self.raised(error)
        if self.stopped:
            return self.outcome(Verdict.UNSTARTED)
        try:
            reading = offload(self.arguments) if self._refers() else None
        except RuntimeError:  # No thread could be started.
            return self.make_way()
        try:
            arguments = await reading if reading else self.arguments()
        except BaseException as error:
            return self._without_arguments(error)
        threads = self.threads = Stragglers()
        threads.begin()
        call = self._acall_wrapped if self.registry.wrappers else self._acall
        try:
            value = await call(arguments)
        except BaseException as error:
            outcome = self.raised(error)
        else:
            outcome = self.returned(value)
        if threads:
            with suppress(asyncio.CancelledError):
                await threads.wait()
        return outcome

    async def _with_its_threads(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Await it, and then whatever it has left running on the loop's threads."""
        threads = self.threads = Stragglers()
        threads.begin()
        try:
            return await coroutine
        finally:
            if threads:
                with suppress(asyncio.CancelledError):
                    await threads.wait()

    async def _acall_wrapped(self, arguments: Arguments) -> Any:
        async with AsyncExitStack() as stack:
            for wrapper in self.registry.wrappers:
                await enter_async(stack, wrapper(Context(self.job)))
            return await self._acall(arguments)

    def _acall(self, arguments: Arguments) -> Coroutine[Any, Any, Any]:
        return self._stoppable(self.spec.signature.call(self.spec.function, arguments))

    async def _stoppable(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Await it, until `stop` or the timeout cancels it."""
        self.task = asyncio.current_task()
        try:
            if self.stopped:  # Checked after `task` is set, so that no `stop` falls between.
                coroutine.close()
                raise asyncio.CancelledError
            timeout = self.timeout
            value = await (self._within(timeout, coroutine) if timeout else coroutine)
            if self.stopped and self.task and self.task.cancelling():
                self._warn_of_swallowing()
            return value
        finally:
            self.task = None

    async def _within(self, timeout: float, coroutine: Coroutine[Any, Any, Any]) -> Any:
        self.job.start_clock(timeout)
        try:
            async with asyncio.timeout(timeout) as limit:
                value = await coroutine
        except Exception as error:
            if limit.expired():
                raise self.timeout_error() from error.__cause__ or error
            raise
        if limit.expired():
            self._warn_of_swallowing()
            raise JobTimeout(f"{self.timeout_error()}, and swallowed its cancellation")
        if self.job.timed_out:  # It blocked the loop, so it could not be cancelled.
            raise self.timeout_error()
        return value

    def _warn_of_swallowing(self) -> None:
        logger.warning(
            "%s (%s) swallowed its cancellation and returned, so its result is discarded; "
            "let CancelledError through",
            self.spec.name, self.claim.id,
        )  # fmt: skip

    def _plan(self, loop: asyncio.AbstractEventLoop) -> ClaimOutcome | None:
        """`None` for a run that must be laid out from scratch."""
        try:
            planned = self._next(loop)
        except (StoreUnavailable, JobNotFound):  # Missing steps mean a lost claim or an old read.
            return self.outcome(Verdict.RELEASED)
        except BaseException as error:
            return self.fail_with(error)
        if not isinstance(planned, ErrorInfo):
            tells_breaker = self.spec.breaker and planned and planned.verdict == _SUCCEEDED
            return planned._replace(feedback=SUCCESS) if planned and tells_breaker else planned
        if not stored_retries(self.stored, self.spec.retries):
            return self.failed(planned)
        return self.retry_or_fail(stand_in(planned), planned)

    def _next(self, loop: asyncio.AbstractEventLoop) -> ClaimOutcome | ErrorInfo | None:
        claim, spec, specs, inputs = self.claim, self.spec, self.registry.specs, self.inputs
        gathers = claim.phase == Phase.GATHER
        if claim.phase == Phase.PREPARE:
            return prepare(claim, spec, specs, inputs)
        if claim.kind == Kind.EACH:
            return gather_items(claim, inputs) if gathers else resume_items(claim, self.store)
        run = Run(self.job, spec, specs, inputs, partial(self._replay, loop))
        if gathers:
            return run.gather()
        restarts = claim.phase == _RUN or has_begun_restart(self.store, claim)
        return run.finish_undoing() or (None if restarts else run.resume())

    def _replay(self, loop: asyncio.AbstractEventLoop, layout: Layout) -> None:
        arguments = self.arguments()
        with ExitStack() as stack:
            self._enter_wrappers(stack, loop)
            layout.call(arguments)

    def timeout_error(self) -> JobTimeout:
        return JobTimeout(f"the attempt ran past its timeout of {self.timeout:g} s")

    def returned(self, value: object) -> ClaimOutcome:
        if self.stopped:
            return self.outcome(Verdict.RELEASED)
        try:
            result = self.spec.signature.dump_result(value)
        except BaseException as error:
            return self.fail_with(error)
        outcome = ClaimOutcome(self.claim.id, self.claim.token, _SUCCEEDED, result)
        return outcome._replace(feedback=SUCCESS) if self.spec.breaker else outcome

    def raised(self, error: BaseException) -> ClaimOutcome:
        if self.stopped:
            return self.outcome(Verdict.RELEASED)
        if self.job.timed_out and not isinstance(error, JobTimeout):
            error, cause = self.timeout_error(), error
            error.__cause__ = cause
        if delay := snooze_delay(error):
            feedback = feedback_on(self.spec, error)
            return self.outcome(Verdict.SNOOZED)._replace(delay=delay, feedback=feedback)
        bad_layout = self.spec.kind is _WORKFLOW and isinstance(error, UsageError)
        if aborts(error) or bad_layout:
            return self.fail_with(error)
        self.error = error
        return self.retry_or_fail(error, describe(error))

    def retry_or_fail(self, error: BaseException, info: ErrorInfo) -> ClaimOutcome:
        failures = from_json(self.claim.failures_by_policy or "{}")
        try:
            wait = next_wait(stored_retries(self.stored, self.spec.retries), failures, error, info)
        except BaseException:
            logger.exception("a retry function of %s failed, so the job does", self.spec.name)
            wait = None
        if wait is None:
            return self.failed(info, error)
        return self.outcome(Verdict.RETRY)._replace(
            error=dump_error(info), delay=micros(wait), failures_by_policy=as_json(failures),
            feedback=feedback_on(self.spec, error, info),
        )  # fmt: skip

    def fail_with(self, error: BaseException, trace: str | None = None) -> ClaimOutcome:
        self.error = error
        return self.failed(describe(error, trace), error)

    def take_error(self) -> BaseException | None:
        """Its traceback refers to this object, so keeping it would keep the job's memory too."""
        error, self.error = self.error, None
        return error

    def failed(self, info: ErrorInfo, error: BaseException | None = None) -> ClaimOutcome:
        if error is None and self.spec.breaker:
            error = stand_in(info)
        feedback = None if error is None else feedback_on(self.spec, error, info)
        return self.outcome(Verdict.FAILED)._replace(error=dump_error(info), feedback=feedback)
