"""The claims of a remote job.

To a store it is a run with no steps. Its first claim stores the id of its call, and each later one,
in the `gather` phase, looks at that call. Between claims it keeps its gates and its deadline but is
on no worker, so it takes no slot and is present at no death.
"""

import asyncio
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from treadle.jobs.remote import (
    Cancelled,
    Failed,
    Look,
    Pending,
    RemoteCall,
    RemoteSpec,
    Returned,
)
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.failures import describe, stand_in
from treadle.model.ids import new_id
from treadle.model.records import Expansion
from treadle.model.retry import aborts
from treadle.model.states import Phase
from treadle.model.time import LONGEST, MINUTE, SECOND, Micros, doubling, micros
from treadle.runtime.running import Progress
from treadle.support.documents import as_json, load_document
from treadle.support.errors import JobTimeout, StoreUnavailable, UsageError
from treadle.workflows.planning import timeout_of

if TYPE_CHECKING:
    from treadle.worker.execution import Execution

_FIRST_RECHECK, _LONGEST_RECHECK = 5 * SECOND, 10 * MINUTE
"""A waiting job also looks by itself, in case the other system has lost its call."""


def run_remote(execution: "Execution", spec: RemoteSpec) -> ClaimOutcome:
    try:
        if execution.claim.phase == Phase.GATHER:
            return _gather(execution, spec)
        in_test = execution.registry.answers_in_test is not None
        call_id = new_id() if in_test else spec.new_call_id(execution.claim, execution.store)
        return _wait(execution, RemoteCall(call_id), Verdict.EXPANDED)
    except StoreUnavailable:
        return execution.outcome(Verdict.RELEASED)
    except Exception as error:
        return execution.fail_with(error)


def _gather(execution: "Execution", spec: RemoteSpec) -> ClaimOutcome:
    claim, answers = execution.claim, execution.registry.answers_in_test
    call = load_document(RemoteCall, claim.plan or "")
    withdraws = bool(claim.timed_out or claim.cancelling)
    look = Look(claim, execution.store, call, execution.arguments, withdraws)
    if answers is None:
        reply = spec.look(look)
    else:
        private = execution.store is not execution.registry.store
        reply = _answer_in_test(spec, look, answers.get(spec.name), private)
    if look.progress:
        execution.job.set_progress(Progress(*look.progress))
    for line in look.lines:
        execution.job.add_line(line)

    if claim.timed_out and isinstance(reply, Pending | Cancelled):
        seconds = (timeout_of(claim, spec) or 0) / SECOND
        text = f"no reply came within the timeout of {seconds:g} s; the job {call.note}"
        reply = Failed(describe(JobTimeout(text), ""))
    if claim.cancelling and isinstance(reply, Failed | Cancelled):
        reply = Cancelled(claim.cancelling)
    match reply:
        case Returned(value):
            return execution.returned(value)
        case Failed(error, may_retry) if may_retry:
            return execution.retry_or_fail(stand_in(error), error)
        case Failed(error):
            return execution.failed(error)
        case Cancelled(reason):
            return execution.outcome(Verdict.CANCELLED)._replace(reason=reason)
        case Pending(recheck):
            delay = _next_recheck(call) if recheck is None else micros(recheck)
            return _wait(execution, call, Verdict.EXTENDED)._replace(delay=delay)


def _next_recheck(call: RemoteCall) -> Micros:
    call.rechecks += 1
    return doubling(_FIRST_RECHECK, call.rechecks, _LONGEST_RECHECK)


def _wait(execution: "Execution", call: RemoteCall, verdict: Verdict) -> ClaimOutcome:
    claim = execution.claim
    kept = claim.expansion_id if verdict is Verdict.EXTENDED else None
    return execution.outcome(verdict)._replace(
        expansion=Expansion(kept or new_id(), as_json(call), ()),
        timeout=timeout_of(claim, execution.spec),
    )


def _answer_in_test(
    spec: RemoteSpec, look: Look, answer: Callable[..., Any] | None, private: bool
) -> Returned | Failed | Cancelled | Pending:
    if look.withdraws:
        return Cancelled("")
    if answer is None:
        remedy = f"give it with harness.answer({spec.function.__name__}, ...)"
        if private:  # `run()` blocks the test, which so could never answer.
            raise UsageError(f"{spec.name} has no answer under this Harness; first {remedy}")
        look.call.note = f"is waiting for its answer under a Harness; {remedy}"
        return Pending(LONGEST)
    arguments = look.arguments()
    try:
        value = spec.signature.call(answer, arguments)
        return Returned(asyncio.run(value) if inspect.iscoroutine(value) else value)
    except Exception as error:
        return Failed(describe(error), not aborts(error))
