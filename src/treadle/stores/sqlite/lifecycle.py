"""The state machine of the store contract, applied to the rows of one transaction."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from treadle.model.exchanges import ClaimOutcome, ProgressUpdate, Verdict
from treadle.model.ids import step_id
from treadle.model.records import Document, Expansion
from treadle.model.states import (
    ATTEMPT_PHASES,
    MAX_CRASHES,
    RETRYING,
    Phase,
    Protection,
    Reason,
    State,
    passes,
)
from treadle.model.time import Micros
from treadle.stores.constants import BATCH
from treadle.stores.contract import OUTPUT_MARK
from treadle.stores.sqlite import limits
from treadle.stores.sqlite.gates import Traffic
from treadle.stores.sqlite.ledger import Ledger, Row
from treadle.stores.sqlite.outcomes import settle_unattached
from treadle.stores.support import dependents_of

_ENDINGS = {
    Verdict.SUCCEEDED: State.SUCCEEDED,
    Verdict.FAILED: State.FAILED,
    Verdict.SKIPPED: State.SKIPPED,
    Verdict.CANCELLED: State.CANCELLED,
}
_HANDED_BACK = frozenset({Verdict.RELEASED, Verdict.UNSTARTED, Verdict.CRASHED, Verdict.SUSPECTED})
_RUN_AGAIN = frozenset({Verdict.RETRY, Verdict.SNOOZED})
_RECORDED_AS = {Verdict.UNSTARTED: Verdict.RELEASED, Verdict.SUSPECTED: Verdict.CRASHED}


class Lifecycle:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.now = ledger.now
        self.traffic = Traffic(ledger)
        self._resting: list[Row] = []

    def flush(self) -> None:
        if self._resting:
            self._pass_on()
        self.ledger.flush()
        self.traffic.flush()

    # The basic state changes

    def proceed(self, row: Row) -> None:
        """Give a job the state that its other fields call for, and free its slots if it is quiet.

        Call it whenever the job's claim, upstreams, steps or delay may have ended.
        """
        if row.claimed or row.pending:
            if row.finished_at is None:
                self.ledger.move(row, State.WAITING)
            return
        if row.token and (row.finished_at is not None or row.phase != Phase.GATHER):
            self.traffic.leave(row)
        if row.finished_at is not None:
            if row.parent:
                self._resting.append(row)
        elif row.blockers:
            self.ledger.move(row, State.WAITING)
        elif row.run_at > self.now and row.phase != Phase.GATHER:
            self.ledger.move(row, RETRYING if row.started else State.SCHEDULED)
            self.ledger.wake_workers = True
        else:
            self._queue(row)

    def make_due(self, row: Row, at: Micros) -> None:
        """Give a job that has not started its due time, and the expiry that counts from it."""
        row.run_at = at
        expires = row.expires_in is not None and row.phase in ATTEMPT_PHASES
        row.deadline = at + (row.expires_in or 0) if expires else None
        self.proceed(row)

    def wake(self, row: Row) -> None:
        if row.claimed:
            self.ledger.update(row, woken=row.token)
        elif row.state == State.SCHEDULED:
            self.make_due(row, min(row.run_at, self.now))
        elif row.state == RETRYING:
            row.run_at = min(row.run_at, self.now)
            self.proceed(row)
        elif row.state == State.WAITING and row.phase == Phase.GATHER:
            self._queue(row)

    def _queue(self, row: Row) -> None:
        if row.phase == Phase.GATHER:
            row.deadline = None
        self.ledger.move(row, State.QUEUED)
        self.traffic.join(row)
        self.ledger.queued.add(row.id)

    def _end(
        self,
        row: Row,
        state: str,
        reason: str | None = None,
        result: Document | None = None,
        error: Document | None = None,
    ) -> None:
        """Every job that finishes, however it does, finishes here."""
        if row.gates:
            self.traffic.withdraw(row, finished=True)
        self.ledger.finish(row, state, reason, result, error)
        self.ledger.record(state, row, reason, error)
        self.proceed(row)

    def _pass_on(self) -> None:
        """Tell the dependents and the runs of the steps that came to rest.

        It loops rather than recurses, because runs can nest deeper than Python's stack.
        """
        while wave := [(row, self.ledger.dependents(row)) for row in self._resting]:
            self._resting.clear()
            self.ledger.load({job for row, after in wave for job in (*after, str(row.parent))})
            for row, dependents in wave:
                self._rest(row, dependents)

    def _rest(self, row: Row, dependents: list[str]) -> None:
        passed = passes(row.state, row.optional)
        self._tell(dependents, passed)
        parent = self.ledger[str(row.parent)]
        parent.pending -= 1
        self.ledger.touch(parent)
        # A run that timed out or was woken is already on its way to gather.
        if not parent.pending and parent.state not in (State.QUEUED, State.RUNNING):
            self.proceed(parent)
        elif (
            not parent.pending
            or parent.awaited == row.id
            or (not passed and (parent.watching or parent.claimed))
        ):
            self.wake(parent)

    def _tell(self, dependents: list[str], passed: bool) -> None:
        for dependent in map(self.ledger.__getitem__, dependents):
            if dependent.finished_at is not None:
                continue
            if passed:
                dependent.blockers -= 1
                self.ledger.touch(dependent)
                if not dependent.blockers:
                    self.make_due(dependent, max(dependent.run_at, self.now))
            else:
                self._end(dependent, State.CANCELLED, Reason.UPSTREAM_FAILED)

    # What workers report

    def save_updates(self, worker: str, updates: Sequence[ProgressUpdate]) -> None:
        self.ledger.load([update.id for update in updates])
        for update in updates:
            if row := self._claimed(worker, update.id, update.token):
                columns = {"progress": update.progress, "logs": update.logs}
                self.ledger.write(row, **{name: new for name, new in columns.items() if new})
                for what, data in update.events:
                    self.ledger.record(what, row, data=data)
                if body := update.output:
                    size = update.output_size
                    self.ledger.sql.run("append_output", seq=row.seq, body=body, size=size)
                    self.ledger.hints.append((row.root or row.id) + OUTPUT_MARK)

    def settle(self, worker: str, outcomes: Sequence[ClaimOutcome]) -> None:
        ledger, running = self.ledger, State.RUNNING
        others = settle_unattached(ledger, worker, outcomes)
        queues = {queue for left, _, queue, _, _ in ledger.moves if left == running}
        ledger.load([outcome.id for outcome in others])
        for outcome in others:
            if row := self._claimed(worker, outcome.id, outcome.token):
                self._settle(row, outcome)
                queues.add(row.queue)
        self.flush()
        if queues and not ledger.wake_workers:
            ledger.wake_workers = bool(ledger.sql.value("any_limited", queues))

    def _claimed(self, worker: str, job_id: str, token: int) -> Row | None:
        row = self.ledger.find(job_id)
        return row if row and row.claimed and row.token == token and row.worker == worker else None

    def _settle(self, row: Row, outcome: ClaimOutcome) -> None:
        verdict = outcome.verdict
        row.claimed = False
        if row.state != State.RUNNING:
            self.ledger.touch(row)
            self.proceed(row)
            return
        if outcome.feedback:
            limits.take_feedback(self.ledger, row, outcome.feedback)
        row.started |= row.phase in ATTEMPT_PHASES and verdict != Verdict.UNSTARTED
        if state := _ENDINGS.get(verdict):
            if outcome.payload:
                self.ledger.write(row, payload=outcome.payload)
            self._end(row, state, outcome.reason, outcome.result, outcome.error)
            self._end_run_if_asked(row)
        elif row.closing and not (row.phase == Phase.GATHER and _starts_no_work(outcome)):
            self._end(row, State.SKIPPED, Reason.RUN_ENDED)
        elif row.cancelling and row.phase == Phase.RUN and verdict in _RUN_AGAIN:
            self._end(row, State.CANCELLED, row.cancelling)
        elif verdict in _HANDED_BACK:
            self._hand_back(row, outcome)
        else:
            row.crashes = row.suspicion = 0
            self._advance(row, outcome)

    def _advance(self, row: Row, outcome: ClaimOutcome) -> None:
        verdict = outcome.verdict
        if verdict == Verdict.PREPARED:
            row.phase, row.gates = Phase.RUN, outcome.gates or None
            self.ledger.write(row, payload=outcome.payload, gates=row.gates)
            self.make_due(row, self.now + outcome.delay)
        elif verdict == Verdict.RETRY:
            self.ledger.record(RETRYING, row, data=outcome.error)
            self.ledger.archive(row, verdict, outcome.error)
            self.ledger.write(
                row, error=outcome.error, failures_by_policy=outcome.failures_by_policy
            )
            self.ledger.update(row, cancelling=None)
            row.phase, row.timed_out, row.run_at = Phase.RUN, False, self.now + outcome.delay
            self.proceed(row)
        elif verdict in (Verdict.EXPANDED, Verdict.RESUMED, Verdict.EXTENDED):
            self._await_steps(row, outcome)
        else:
            self._hand_back(row, outcome)

    def _hand_back(self, row: Row, outcome: ClaimOutcome) -> None:
        unstarted = outcome.verdict == Verdict.UNSTARTED
        verdict = _RECORDED_AS.get(outcome.verdict, outcome.verdict)
        if verdict == Verdict.CRASHED:
            row.crashes += outcome.verdict == Verdict.CRASHED
            row.suspicion += outcome.verdict == Verdict.SUSPECTED
            self.ledger.touch(row)
            if row.crashes >= MAX_CRASHES:
                self._end(row, State.FAILED, Reason.CRASHED)
                return
            self.ledger.record(RETRYING, row, Reason.CRASHED)
        else:
            self.ledger.record(verdict, row)
        if row.phase in ATTEMPT_PHASES:
            self.ledger.archive(row, verdict, None)
            row.attempts -= 1
            if unstarted:
                self.ledger.sql.run("count_non_start", row.seq)
            row.run_at = min(row.run_at, self.now)  # It was due, even if the clock stepped back.
        if verdict == Verdict.SNOOZED or (unstarted and outcome.delay):
            row.run_at = self.now + (0 if row.woken == row.token else outcome.delay)
        if unstarted and not row.started:
            self.make_due(row, row.run_at)
        elif row.phase == Phase.GATHER and not row.timed_out:
            self._queue(row)  # It may have been woken, and has yet to see why.
        else:
            self.proceed(row)

    # Runs

    def _await_steps(self, row: Row, outcome: ClaimOutcome) -> None:
        expansion, extends = outcome.expansion, outcome.verdict == Verdict.EXTENDED
        row.phase = Phase.GATHER
        row.started_at = row.started_at or self.now
        row.deadline = None if outcome.timeout is None else row.started_at + outcome.timeout
        delay = outcome.delay if extends else 0
        recheck_at = self.now + delay
        recheck = delay > 0 and (row.deadline is None or recheck_at < row.deadline)
        row.deadline = recheck_at if recheck else row.deadline
        self.ledger.update(row, recheck=recheck)
        if not expansion:
            self._resume(row, [x for x in self._steps(row) if not passes(x.state, x.optional)])
        else:
            if row.expansion_id and not extends:
                self.ledger.delete([], [row.expansion_id])
            if outcome.reason:
                self._cancel_below(row, outcome.reason)
            self._extend(row, expansion)
        has_ended = row.awaited and self.ledger[row.awaited].finished_at is not None
        if extends and (has_ended or row.woken == row.token):
            self._queue(row)
        elif delay:
            self.ledger.move(row, State.WAITING)
        else:
            self.proceed(row)

    def _extend(self, run: Row, expansion: Expansion) -> None:
        ledger, steps = self.ledger, expansion.steps
        id_at = partial(step_id, expansion.expansion_id)
        dependents, of_earlier = dependents_of(expansion)
        ledger.load(map(id_at, [*expansion.again, *of_earlier]))
        self._resume(run, [ledger[id_at(position)] for position in expansion.again])
        run.pending += len(steps)
        awaited = None if expansion.awaited is None else id_at(expansion.awaited)
        ledger.update(
            run, expansion_id=expansion.expansion_id, awaited=awaited, watching=expansion.watching
        )
        ledger.write(run, size=expansion.first + len(steps), plan=expansion.plan)
        above: Row | None = run if expansion.protects else None
        while above and not above.protection:
            ledger.update(above, protection=str(Protection.UNDOS))
            above = ledger[above.parent] if above.parent else None

        for step, its_dependents in zip(steps, dependents, strict=True):
            row = ledger.insert(step.job, step, run)
            row.dependents = its_dependents
            self._schedule_step(row)
        for position, waiting in of_earlier.items():
            upstream = ledger[id_at(position)]
            passed = passes(upstream.state, upstream.optional)
            if not passed:
                ledger.add_dependents(upstream, waiting)
            if upstream.finished_at is not None:
                self._tell(list(map(id_at, waiting)), passed)

    def _resume(self, run: Row, again: Sequence[Row]) -> None:
        run.pending += len(again)
        for row, error in self.ledger.with_errors(again):
            self._revive(row, error, restart=False)
            row.blockers = 0
        for row in again:
            for dependent in map(self.ledger.__getitem__, self.ledger.dependents(row)):
                dependent.blockers += 1
        for row in again:
            self._schedule_step(row)

    def _schedule_step(self, step: Row) -> None:
        if not step.blockers:
            self.make_due(step, step.run_at)

    def _steps(self, run: Row) -> list[Row]:
        self.ledger.flush()
        return self.ledger.select("rows_of_expansion", run.expansion_id) if run.expansion_id else []

    def _unfinished_below(self, run: Row) -> Iterator[Row]:
        """Parents before their steps, leaving out undos and what a cancel has reached already."""
        runs = deque([run])
        while runs:
            parent = runs.popleft()
            for row in self._steps(parent) if parent.pending else ():
                if not (row.finished_at or row.cancelling or row.protection == Protection.ALL):
                    runs.append(row)
                    yield row

    def _end_run_if_asked(self, step: Row) -> None:
        if step.ends_run and step.parent and step.state == State.SUCCEEDED and not step.closing:
            self._end_early(self.ledger[step.parent])

    def _end_early(self, run: Row) -> None:
        if run.state == State.RUNNING:  # Its outcome, which may add steps, is discarded.
            self.proceed(run)
        for row in self._unfinished_below(run):
            if row.claimed or row.phase == Phase.GATHER:
                row.closing = True
                self.ledger.touch(row)
            else:
                self._end(row, State.SKIPPED, Reason.RUN_ENDED)

    def _cancel_below(self, run: Row, reason: str) -> None:
        for row in self._unfinished_below(run):
            self._cancel(row, reason)
        self.ledger.wake_workers = True

    # Cancelling, redriving and timers

    def cancel(self, row: Row, reason: str) -> bool:
        """False if the job is in the wrong state."""
        under_way = row.cancelling not in (None, Reason.RESTARTED)
        if row.finished_at is not None or under_way or row.protection == Protection.ALL:
            return False
        self._cancel(row, reason)
        self._cancel_below(row, Reason.RUN_CANCELLED)
        return True

    def _cancel(self, row: Row, reason: str) -> None:
        if row.protection == Protection.UNDOS and row.phase == Phase.GATHER:
            self.ledger.update(row, cancelling=str(reason), awaited=None, watching=False)
            row.deadline = None
            self.proceed(row)
        elif row.protection == Protection.ATTEMPT and self._is_mid_attempt(row):
            self.ledger.update(row, cancelling=str(reason))
        else:
            self._end(row, State.CANCELLED, reason)

    def _is_mid_attempt(self, row: Row) -> bool:
        if row.claimed:
            return row.phase == Phase.RUN
        self.ledger.flush()
        return row.started and self.ledger.sql.value("last_ending", row.seq) in _HANDED_BACK

    def succeed(self, row: Row, result: Document) -> None:
        """Give a job its result from outside. As with a cancel, any claim on it is discarded."""
        self._end(row, State.SUCCEEDED, result=result)
        self._end_run_if_asked(row)

    def redrive(self, rows: Sequence[Row], restart: bool) -> None:
        for row, error in self.ledger.with_errors(rows):
            self._revive(row, error, restart)
            self.make_due(row, row.run_at)

    def _revive(self, row: Row, error: Document | None, restart: bool) -> None:
        if row.started_at is not None:
            ending = Verdict.CRASHED if row.reason == Reason.CRASHED else row.state
            self.ledger.archive(row, ending, error)
        if row.expansion_id:
            row.phase = Phase.RUN if restart else Phase.RESUME
        if afresh := row.phase == Phase.PREPARE and row.token:
            self.ledger.sql.run("drop_owned_documents", seqs=[row.seq])
        row.run_at = self.now if row.started or afresh else max(row.run_at, self.now)
        row.attempts = row.crashes = row.suspicion = 0
        row.started = row.closing = row.timed_out = False
        row.finished_at = row.reason = None
        self.ledger.update(row, cancelling=None)
        self.ledger.move(row, State.WAITING)
        self.ledger.write(row, result=None, error=None, failures_by_policy=None, progress=None)
        self.ledger.record("enqueued", row, Reason.REDRIVEN)

    def fire_timers(self) -> None:
        due = self.ledger.sql.value("next_timer")
        if due is None or due > self.now:
            return
        for row in self.ledger.select("rows_due", self.now, BATCH):
            if row.state in (State.SCHEDULED, RETRYING):
                self.proceed(row)
            if row.deadline is None or row.deadline > self.now:
                continue
            if row.phase == Phase.GATHER and row.recheck:
                self._queue(row)
            elif row.phase == Phase.GATHER:
                row.timed_out = True
                self._queue(row)
                self._cancel_below(row, Reason.RUN_TIMED_OUT)
            else:
                self._end(row, State.EXPIRED)
        self.traffic.refill_throttles()
        limits.fire_timers(self.ledger)
        self.flush()


def _starts_no_work(outcome: ClaimOutcome) -> bool:
    """Whether it only hands the run back, waits or undoes."""
    if outcome.verdict == Verdict.EXTENDED and outcome.expansion:
        return all(step.protection == Protection.ALL for step in outcome.expansion.steps[:1])
    return outcome.verdict in _HANDED_BACK
