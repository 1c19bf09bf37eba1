"""What a run does each time that it is claimed, after its first layout.

It looks at its steps, and then either waits again, perhaps with more steps, or ends. Each claim
works everything out from the plan and the steps' endings, so an extra claim does no harm.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from treadle.jobs.options import load_stored
from treadle.jobs.spec import Spec
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.failures import describe, dump_error, error_of, is_a, load_error
from treadle.model.records import Ending, Expansion, NewStep, Record
from treadle.model.retry import aborts, snooze_delay
from treadle.model.states import FINISHED, MAX_CRASHES, Kind, Phase, Reason, State
from treadle.model.time import SECOND, Micros, doubling
from treadle.runtime.running import RunningJob
from treadle.support.errors import (
    ErrorInfo,
    InvalidResult,
    JobNotFound,
    JobTimeout,
    StoreUnavailable,
    UndoFailed,
    UsageError,
    WorkerLost,
)
from treadle.workflows.failures import (
    error_at,
    failed_to_undo,
    innermost,
    is_collateral_error,
    own_error,
    unhandled,
)
from treadle.workflows.gathering import ender_of, gather
from treadle.workflows.inputs import Inputs
from treadle.workflows.items import failed_item, first_item
from treadle.workflows.lagging import record_of
from treadle.workflows.layout import Layout
from treadle.workflows.planning import awaited_by, fitting, grown, inherited_by_steps, timeout_of
from treadle.workflows.plans import Plan, Stop
from treadle.workflows.redriving import take_up, unfinished_undos
from treadle.workflows.replay import Abandoned, Replay
from treadle.workflows.results import read_steps
from treadle.workflows.steps import only_waits
from treadle.workflows.undoing import Undoing
from treadle.workflows.waits import cancel_waits

_FIRST_RECHECK, _LONGEST_RECHECK = SECOND // 2, 30 * SECOND
_AT_ONCE: Micros = 1
"""The shortest delay after which a run is claimed again. With 0 it would wait for its steps."""

Next: TypeAlias = ClaimOutcome | ErrorInfo
"""An outcome, or an error to which the caller applies the run's `retry`."""


class Run:
    """One claim of a run. `call` calls the workflow's function for a layout."""

    def __init__(
        self,
        job: RunningJob,
        spec: Spec,
        specs: Mapping[str, Spec],
        inputs: Inputs,
        call: Callable[[Layout], object],
    ) -> None:
        assert job.claim
        self._job, self._claim, self._spec, self._specs = job, job.claim, spec, specs
        self._inputs, self._store, self._call = inputs, inputs.store, call
        # These are read on first use. Python 3.11's `cached_property` has one lock for all runs.
        self._read_record: Record | None = None
        self._read_steps: dict[int, Ending] | None = None
        if self._claim.phase == Phase.GATHER:
            self._plan = Plan.of(inputs.plan_of(self._claim))
        else:
            self._plan = Plan.load(self._record.plan)
        self._size = len(self._plan.steps)
        self._closing = self._claim.closing
        """Whether a run above has ended early. If that came after the claim, the steps show it."""
        # What the outcome will ask of the store:
        self._added: list[NewStep] = []
        self._again: Sequence[int] = ()
        self._cancels = False
        self._snooze: Micros = 0

    @property
    def _record(self) -> Record:
        self._read_record = self._read_record or record_of(self._claim, self._store)
        return self._read_record

    @property
    def _steps(self) -> dict[int, Ending]:
        """Those that were stored before this claim, and have not been retired. If the plan's
        `decisive` steps have all succeeded, only those."""
        if self._read_steps is None:
            self._read_steps = self._load_steps()
        return self._read_steps

    def _load_steps(self) -> dict[int, Ending]:
        claim, plan, steps = self._claim, self._plan, None
        if claim.phase == Phase.GATHER:
            steps = plan.kept_endings(claim.expansion_id or "") | self._inputs.steps_of(claim)
            if plan.decisive and any(step.state != State.SUCCEEDED for step in steps.values()):
                steps = None
        if steps is None:
            steps = read_steps(self._store, claim.expansion_id or "", self._size)
        if claim.parent and ender_of(steps) is None:
            self._closing |= any(step.reason == Reason.RUN_ENDED for step in steps.values())
        for position in plan.retired:
            del steps[position]
        return steps

    def finish_undoing(self) -> ClaimOutcome | None:
        """For a redriven run in which an undo failed, the outcome that tries those again."""
        if (
            self._plan.undos_from is not None
            and self._plan.stop
            and (again := unfinished_undos(self._plan, self._steps))
        ):
            self._again, self._plan.stop = again, self._plan.stop._replace(may_retry=False)
            return self._wait()
        return None

    def resume(self) -> Next:
        steps = self._steps
        self._again, self._added = take_up(self._record, self._plan, steps, self._store)
        for position in self._plan.retired:
            steps.pop(position, None)
        for position in self._again:
            steps[position] = steps[position]._replace(state=State.WAITING, reason=None)
        if self._plan.replays and self._may_call:
            self._call_again()
        return self._wait()

    def gather(self) -> Next:
        claim, plan = self._claim, self._plan
        if plan.undos_from is None:
            if claim.cancelling:
                plan.stop, plan.held = Stop(cancelled=claim.cancelling), None
            elif claim.timed_out:
                plan.stop, plan.held = plan.stop or Stop(dump_error(self._timeout_error())), None
            elif self._is_nearly_lost():
                lost = describe(WorkerLost("the process that called its function died"), "")
                self._cancels = True
                plan.stop, plan.held = plan.stop or Stop(dump_error(lost), may_retry=False), None
            elif outcome := self._try_to_go_on():
                return outcome
        return self._wind_down()

    def _is_nearly_lost(self) -> bool:
        """One more death would fail the run where it stands, with nothing undone."""
        deaths = max(self._claim.crashes, self._claim.suspicion - MAX_CRASHES)
        return deaths >= MAX_CRASHES - 1 and self._record.protection is not None

    def _try_to_go_on(self) -> ClaimOutcome | None:
        """As `_go_on`, but an unexpected error stops the run, so that its undos still happen."""
        stored = self._plan
        try:
            return self._go_on()
        except (StoreUnavailable, JobNotFound):
            raise
        except Exception as error:
            self._plan, self._added, self._cancels = stored, [], False
            stored.stop = Stop(dump_error(describe(error)), may_retry=False)
            return None

    # Going on

    def _go_on(self) -> ClaimOutcome | None:
        """`None` once the run has a `stop`, and nothing left to wait for before it winds down."""
        if any(map(failed_to_undo, self._steps.values())):
            self._plan.stop = self._plan.stop or Stop()
        before = self._plan
        if not self._may_call:
            before.held = None
        elif before.held or not self._unfinished(self._wanted):
            self._call_again()
        if self._plan.watching and not (self._plan.doomed or self._plan.held):
            self._judge_failures(before)
        plan = self._plan
        if self._added or plan.held or self._snooze or self._unfinished(self._steps):
            if plan.watching and (plan.doomed or plan.stop) and not self._cancels:
                cancel_waits(self._store, self._steps.values())
            return self._wait()
        if not plan.stop and unhandled(plan, self._steps):
            plan.stop = Stop()
        if not plan.stop:
            try:
                return gather(
                    self._claim, self._spec, self._specs, self._store, self._steps, plan.result
                )
            except InvalidResult as error:
                plan.stop = Stop(dump_error(describe(error)), may_retry=False)
        # Failing stores no plan, and a redrive must know which failures were caught in the end.
        return self._wait() if plan.caught != before.caught else None

    @property
    def _may_call(self) -> bool:
        """Whether the function has yet to return, and the run has not been stopped or ended."""
        if self._plan.result is not None or self._plan.stop:
            return False
        return ender_of(self._steps) is None and not self._closing

    @property
    def _wanted(self) -> Sequence[int]:
        """The positions of the steps that the latest `resolve` waits for."""
        return self._plan.resolves[-1].wanted if self._plan.resolves else ()

    def _unfinished(self, positions: Sequence[int] | Mapping[int, object]) -> list[int]:
        steps = self._steps
        return [at for at in positions if at not in steps or steps[at].state not in FINISHED]

    def _lay_out(
        self, supposed: tuple[int, ErrorInfo] | None = None
    ) -> tuple[Layout, BaseException | None]:
        replay = Replay(self._plan, self._steps, self._inputs, self._specs, supposed)
        layout = Layout(self._spec, self._specs, replay)
        try:
            self._call(layout)
        except StoreUnavailable:
            raise
        except BaseException as error:
            return layout, error
        return layout, None

    def _call_again(self) -> None:
        self._plan.keep_results({at: self._steps[at] for at in self._wanted if at in self._steps})
        self._accept(*self._lay_out())

    def _accept(self, layout: Layout, error: BaseException | None) -> None:
        """Act on a call of the function, which raised `error` if that is given."""
        if error is not None and (delay := snooze_delay(error)):
            self._snooze = delay
        elif difference := layout.turns.difference(error):
            self._hold(*difference, layout.interrupted_at or layout.line_of(error))
        elif isinstance(layout.turns.interruption, Abandoned):
            from_above = self._claim.parent and not self._plan.doomed
            self._plan.stop = Stop(cancelled=Reason.RUN_FAILED if from_above else None)
            self._plan.held = None
        else:
            refused = isinstance(error, UsageError)
            self._plan, self._added = grown(
                self._plan, layout, self._claim, error, keep=not refused
            )
            if error:
                info = layout.turns.step_error(error) or describe(error)
                self._plan.stop = Stop(dump_error(info), may_retry=not (refused or aborts(error)))

    def _hold(self, step: str | None, difference: str, line: str) -> None:
        if not self._plan.held:
            self._plan.rechecks = 0
            data = {"step": step, "line": line, "difference": difference}
            self._job.add_event("workflow.held", data)
        self._plan.held = f"{line}: {difference}"

    def _judge_failures(self, before: Plan) -> None:
        """Doom the run if a failure is sure to fail it, although some steps have not ended.

        `before` is the plan as it is stored, without what this claim has laid out.
        """
        if not (self._added or self._unfinished(self._steps)):
            return
        if not (failures := self._failures()):
            return
        # The pending `resolve` will raise for a step that it awaits, which the function may catch.
        awaited = self._plan.upstream_of(self._wanted) if self._may_call else ()
        catchable = [at for at in failures if at in awaited]
        others = [at for at in failures if at not in awaited]
        if others and self._spec.fail_fast:  # It does not wait for a later `resolve` to catch them.
            if not self._plan.stop:
                self._plan, self._added = before, []  # Steps that were just laid out are dropped.
                self._plan.stop = Stop(dump_error(failures[others[0]]))
            self._doom()
        elif not self._may_call:  # No code is left that could catch anything.
            self._doom()
        elif catchable and self._plan is before:
            self._doom_unless_caught(catchable[0], failures[catchable[0]])
        elif catchable:  # The function can be asked only once its new steps are stored.
            self._snooze = _AT_ONCE

    def _doom_unless_caught(self, position: int, failure: ErrorInfo) -> None:
        """Call the function as if its `resolve` had no more to wait for, and raised this."""
        layout, error = self._lay_out((position, failure))
        if error and not snooze_delay(error) and not layout.turns.difference(error):
            if self._spec.fail_fast:
                self._accept(layout, error)
            self._doom()

    def _doom(self) -> None:
        self._plan.doomed, self._cancels = True, self._spec.fail_fast

    def _failures(self) -> dict[int, ErrorInfo]:
        """By position, the errors of the steps that caused the unhandled failures, and of any
        `each` that is still running although one of its items has failed."""
        plan, steps = self._plan, self._steps
        failing = unhandled(plan, steps)
        own = [at for at in failing if steps[at].reason != Reason.UPSTREAM_FAILED]
        errors = {at: error_at(steps[at]) for at in own or failing[:1]}
        for at in self._unfinished(steps):
            if steps[at].kind == Kind.EACH and (item := failed_item(steps[at], self._store)):
                errors[at] = error_at(item)
        return errors

    # Ending without a result

    def _wind_down(self) -> Next:
        """Undo the steps that have undos, and then end."""
        claim, plan = self._claim, self._plan
        may_undo = plan.calls or claim.timed_out or claim.cancelling or self._has_nested_runs()
        if not (may_undo and self._record.protection):  # The first spares most runs a read.
            return self._end([])
        # Code that was cancelled must stop before it is undone. The steps were read before the
        # record, so one that has ended since then needs another claim to be seen.
        if self._record.pending or self._unfinished(self._steps):
            return self._wait()
        if plan.undos_from is None:
            inherited = inherited_by_steps(claim, self._record.gates)
            if added := Undoing(self._record, plan, self._store, inherited).lay_out(self._steps):
                self._added = added
                return self._wait()
        return self._end([self._steps[at] for at in unfinished_undos(plan, self._steps)])

    def _has_nested_runs(self) -> bool:
        return any(step.kind != Kind.JOB for step in self._steps.values())

    def _end(self, failed_undos: Sequence[Ending]) -> Next:
        claim, stop = self._claim, self._plan.stop or Stop()
        first = self._first_error(stop)
        if failed_undos:
            if Plan.load(self._record.plan).undos_from is None:
                return self._wait()  # A redrive must find the reason stored.
            return self._failed(_undo_error(failed_undos[0], first))
        if claim.cancelling == Reason.RESTARTED:
            return ClaimOutcome(claim.id, claim.token, Verdict.RETRY, error=dump_error(first))
        # A nested run whose waits were cancelled from above has no failure to retry or to excuse.
        if stop.cancelled or (claim.parent and is_collateral_error(first)):
            reason = stop.cancelled or Reason.RUN_FAILED
            return ClaimOutcome(claim.id, claim.token, Verdict.CANCELLED, reason=reason)
        return first if stop.may_retry and not claim.cancelling else self._failed(first)

    def _first_error(self, stop: Stop) -> ErrorInfo:
        # A nested run's failed undo is not kept, since a redrive may have finished it.
        if stop.error and not (is_a(error := load_error(stop.error), UndoFailed) and error.path):
            return error
        if cancelled := stop.cancelled and error_of(State.CANCELLED, stop.cancelled, None):
            return cancelled
        plan, steps = self._plan, self._steps
        failed = [steps[at] for at in unhandled(plan, steps)]
        # A failed undo stops a run even from inside a nested run that was optional or caught.
        nested = [x for x in steps.values() if x.kind != Kind.JOB and x.state == State.FAILED]
        failed += [x for x in nested if failed_to_undo(x) or not stop.may_retry]
        if not stop.may_retry:  # An `each` succeeds although its optional items have failed.
            eaches = (x for x in steps.values() if x.kind == Kind.EACH)
            failed += filter(None, (first_item(x, [State.FAILED], self._store) for x in eaches))
        return innermost(failed)

    def _timeout_error(self) -> ErrorInfo:
        timeout = self._spec.timeout_for(load_stored(self._claim.options))
        return describe(JobTimeout(f"the run passed its timeout of {timeout or 0:g} s"), "")

    def _failed(self, error: ErrorInfo) -> ClaimOutcome:
        claim = self._claim
        return ClaimOutcome(claim.id, claim.token, Verdict.FAILED, error=dump_error(error))

    # Waiting

    def _wait(self) -> ClaimOutcome:
        claim, plan = self._claim, self._plan
        undoing = bool(claim.timed_out or claim.cancelling) or plan.undos_from is not None
        delay = 0 if undoing else self._snooze or self._recheck()
        awaited = None
        if not undoing and self._may_call and not plan.held:
            unfinished = [*self._unfinished(self._steps), *range(self._size, len(plan.steps))]
            awaited = awaited_by(self._unfinished(self._wanted), len(unfinished))
        protects = any(call and call.undo for call in plan.calls[self._size :])
        watching = plan.watching and not (undoing or plan.doomed)  # More failures change nothing.
        expansion = Expansion(
            claim.expansion_id or "", plan.dump(), self._added, self._size, self._again, awaited,
            watching, protects,
        )  # fmt: skip
        outcome = ClaimOutcome(
            claim.id, claim.token, Verdict.EXTENDED, delay=delay, expansion=expansion,
            timeout=None if undoing else timeout_of(claim, self._spec),
            reason=Reason.RUN_FAILED if self._cancels else None,
        )  # fmt: skip
        return fitting(outcome, claim)

    def _recheck(self) -> Micros:
        """How soon the run must wake itself, or 0 if it need not.

        Nothing tells a held run of a deploy. Nor is a failing run told when a nested one lays out
        a signal or a timer, which it must cancel.
        """
        plan = self._plan
        if not plan.held:
            if not (plan.doomed or plan.stop) or self._cancels:
                return 0
            nested = (self._steps[at].kind != Kind.JOB for at in self._unfinished(self._steps))
            new = (x.job.kind != Kind.JOB or only_waits(x.job.name) for x in self._added)
            if not (any(nested) or any(new)):
                return 0
        plan.rechecks += 1
        return doubling(_FIRST_RECHECK, plan.rechecks, _LONGEST_RECHECK)


def _undo_error(undo: Ending, first: ErrorInfo) -> ErrorInfo:
    if failed_to_undo(undo):
        return error_at(undo)
    error = own_error(undo)
    message = f"{undo.step} failed ({error}) while undoing a run that had ended with: {first}"
    return describe(UndoFailed(message), error.traceback)
