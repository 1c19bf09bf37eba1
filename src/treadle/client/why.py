"""Why a job is where it is, in a sentence or two, from the store alone."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from treadle.client.runs import course_of, hold_of, leaves_of, unfinished_steps
from treadle.client.workers import live_workers, starvation_of
from treadle.jobs.keys import as_typed
from treadle.jobs.remote import RemoteCall
from treadle.jobs.spec import without_each
from treadle.jobs.timer import TIMER
from treadle.model.failures import error_of
from treadle.model.gates import FOREVER, Cause, GateKey, Steering, is_breaker, targets_of
from treadle.model.ids import expansion_of, step_id
from treadle.model.queries import GateRecord
from treadle.model.records import Gate, Record
from treadle.model.states import (
    ATTEMPT_PHASES,
    FINISHED,
    MAX_CRASHES,
    REDRIVABLE,
    SUSPECT_FROM,
    Kind,
    Phase,
    Protection,
    State,
    passes,
)
from treadle.model.time import SECOND, Micros, moment, spoken
from treadle.runtime.blocks import block_name
from treadle.signals.steps import described, wait_of
from treadle.signals.stored import Wait
from treadle.stores import Store
from treadle.stores.contract import MOST_AHEAD
from treadle.support import system
from treadle.support.text import clipped, counted, printable

_NAMED = 5
_MOST_LOOKS = 10
"""The search for a stuck step explains at most this many steps."""


class Why(NamedTuple):
    """An explanation of where a job or a schedule stands. `str()` gives it as one line."""

    text: str
    command: str | None = None
    """What to try next."""
    stuck: bool = False
    """Whether nothing will change until somebody acts."""

    def __str__(self) -> str:
        return printable(f"{self.text} Try: {self.command}" if self.command else self.text)


def addressed(why: Why, store: Store) -> Why:
    """With a command that reaches this store from any folder and shell."""
    return why._replace(command=why.command and f"{why.command} {store.address}".rstrip())


def explain(store: Store, job: Record) -> Why:
    """For a run that waits, it is the answer for a step: one that is stuck, if any is found."""
    return addressed(_explain(store, job), store)


def _explain(store: Store, job: Record) -> Why:
    steps = [] if hold_of(job) else unfinished_steps(store, job)
    answers = [
        (path, _explain_job(store, step))
        for path, step in islice(leaves_of(store, steps), _MOST_LOOKS)
    ]
    if not answers:
        why = _explain_job(store, job)
        return why._replace(text=f"{job.name} {why.text}")
    path, why = max(answers, key=lambda answer: answer[1].stuck)
    summary = _waiting_on([step.step or "" for step in steps], job.pending)
    return why._replace(text=f"{course_of(job)}{summary} Step {clipped(path, 200)} {why.text}")


def _waiting_on(names: Sequence[str], count: int) -> str:
    return f"The run is waiting on {counted(count, 'step')}: {_some(names, count)}."


def _some(names: Sequence[str], count: int) -> str:
    shown = names[:_NAMED]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def _explain_job(store: Store, job: Record) -> Why:
    why = _state(store, job)
    if job.state in FINISHED:
        return why
    notes = ""
    if job.cancelling and job.kind == Kind.JOB:
        notes += " It was cancelled, but has an undo, so it finishes this attempt."
    elif job.cancelling:
        notes += f" It was cancelled ({job.cancelling}), and ends when its steps are undone."
    if job.suspicion >= SUSPECT_FROM:
        notes += (
            f" A process that it shared has died {job.suspicion} times, so it runs outside its "
            "worker's process if it can."
        )
    if job.crashes:
        notes += f" It has killed its process {job.crashes} of the {MAX_CRASHES} times it may."
    return why._replace(text=why.text + notes)


def _state(store: Store, job: Record) -> Why:
    now = store.now()
    if job.claimed and (unstopped := _unstopped(store, job)):
        return unstopped
    if job.state in FINISHED:
        return _finished(store, job)
    if hold := hold_of(job):
        return Why(
            f"is held, as its function no longer does what it did before: {hold}. It goes on by "
            "itself once a worker's code agrees with its stored steps; or cancel or restart it.",
            f"treadle jobs redrive {job.root or job.id} --restart",
            stuck=True,
        )
    if job.state == State.RUNNING:
        return _running(store, job, now)
    if job.state == State.WAITING:
        call = RemoteCall.of(job)
        return _for_reply(store, job, call) if call else _waiting(store, job)
    if job.state == State.QUEUED or job.run_at <= now:
        return _unserved(store, job) or _gated(store, job, now) or _queued(store, job)
    if wait := wait_of(store, job):
        return _for_signal(wait, now)
    due = when(job.run_at, now)
    if job.name == TIMER.name:
        return Why(f"is a timer, which ends {due}.", f"treadle jobs reschedule {job.id} --delay 0")
    if job.state == State.SCHEDULED:
        return Why(f"is due {due}.", f"treadle jobs cancel {job.root or job.id}")
    show = f"treadle jobs show {job.id}"
    if job.history and job.history[-1].ending == "snoozed":
        return Why(f"snoozed itself, and runs again {due}.", show)
    if job.phase == Phase.PREPARE or (job.history and job.history[-1].ending == "released"):
        return Why(f"was put off until a worker can run it in isolation, and is due {due}.", show)
    return Why(f"is waiting to retry {due}, after {_error(job)}.", show)


def _for_reply(store: Store, job: Record, call: RemoteCall) -> Why:
    if not any(worker.knows(job.name) for worker in live_workers(store)):
        text = f"{call.note}. No live worker has its code, so nobody would collect its reply."
        return Why(text, "treadle worker TARGET", stuck=True)
    return Why(f"{call.note}.", f"treadle jobs show {job.id}")


def _for_signal(wait: Wait, now: Micros) -> Why:
    end = "no timeout" if wait.deadline is None else f"a timeout {when(wait.deadline, now)}"
    signal, key = wait.channel
    # A key that cannot be shown as it is must not be offered for copying.
    key = system.quoted(key) if printable(clipped(key, 200)) == key and key[0] != "-" else "KEY"
    return Why(
        f"is waiting for {described(wait.channel)}, and has {end}.",
        f"treadle signal {system.quoted(f'TARGET:{signal}')} {key} VALUE",
    )


def when(at: Micros, now: Micros) -> str:
    gap = spoken(abs(at - now) / SECOND)
    return f"at {moment(at):%Y-%m-%d %H:%M:%S} UTC ({f'in {gap}' if at > now else f'{gap} ago'})"


def _error(job: Record) -> str:
    return clipped(str(error_of(job.state, job.reason, job.error)), 300).rstrip(".")


def _finished(store: Store, job: Record) -> Why:
    if job.state == State.SUCCEEDED:
        return Why("succeeded.", f"treadle jobs show {job.id}")
    if job.state == State.SKIPPED:
        cause = job.reason or "its condition did not hold, or a step that it needs gave nothing"
        return Why(f"was skipped: {cause}.", f"treadle jobs show {job.root or job.id}")
    if job.state == State.FAILED:
        text = f"failed: {_error(job)}."
    elif job.state == State.CANCELLED:
        text = f"was cancelled ({job.reason})."
    else:
        text = "expired: it did not start in time."
    if job.claimed or job.pending:
        return Why(f"{text} Its code has not stopped yet, and keeps its slots.", "treadle workers")
    if passes(job.state, job.optional) and job.protection != Protection.ALL:
        text += " It is optional, so its run goes on without it, and a redrive leaves it as it is."
        return Why(text, f"treadle jobs show {job.id}")
    if any(run.state not in REDRIVABLE for run in store.endings([job.root] if job.root else [], 0)):
        return Why(text, f"treadle why {job.root}")  # A redrive of its run would be refused.
    return Why(text, f"treadle jobs redrive {job.root or job.id}")


def _unstopped(store: Store, job: Record) -> Why | None:
    for worker in live_workers(store):
        if worker.id == job.worker and (cause := worker.unstopped.get(job.id)):
            state = f"was cancelled ({job.reason}). It " if job.state == State.CANCELLED else ""
            remedy = f"Only restarting worker {worker.id} can stop it sooner."
            return Why(f"{state}{cause}. {remedy}", "treadle workers")
    return None


def _running(store: Store, job: Record, now: Micros) -> Why:
    workers = {worker.id: worker for worker in live_workers(store)}
    if not (worker := workers.get(job.worker or "")):
        return Why(
            f"was running on worker {job.worker}, which has died; "
            "the next live worker will put it back in the queue.",
            "treadle workers" if workers else "treadle worker TARGET",
            stuck=not workers,
        )
    if error := worker.unsaved.get(job.id):
        text = f"has ended, but worker {worker.id} cannot store its outcome yet: {error}."
        return Why(text, f"treadle jobs show {job.id}")
    key = worker.awaiting.get(job.id)
    if key and (holders := [holder for gate in store.gates([key], 1) for holder in gate.holders]):
        return Why(
            f"has started, but waits in current().limit({block_name(key)!r}), "
            f"which is held by {_some(holders, len(holders))}.",
            f"treadle why {holders[0]}",
        )
    since = f" for {spoken((now - job.started_at) / SECOND)}" if job.started_at else ""
    text = f"has been running on worker {worker.id}{since}."
    if worker.starved:
        return Why(f"{text} The {starvation_of(worker)}.", "treadle workers")
    return Why(text, f"treadle jobs show {job.id}")


def _waiting(store: Store, job: Record) -> Why:
    ids = [step_id(expansion_of(job.id), position) for position in job.upstreams[:1000]]
    before = [step for step in store.endings(ids) if step.state not in FINISHED]
    if not before and job.phase == Phase.GATHER and not job.pending:
        return Why("snoozed itself, and is called again later.", f"treadle jobs show {job.id}")
    if not before:
        return Why("is waiting for code that was cancelled to stop.", "treadle workers")
    names = _some([step.step or "" for step in before], len(before))
    return Why(f"is waiting on these steps: {names}.", f"treadle why {before[0].id}")


def _unserved(store: Store, job: Record) -> Why | None:
    if full := store.why_full():
        text = f"is queued, but workers have stopped claiming jobs: {full}."
        return Why(text, "treadle jobs cleanup --older-than 1h", stuck=True)
    queue = system.quoted(job.queue)
    if any(other.name == job.queue and other.paused for other in store.queues()):
        resume = f"treadle queues resume {queue}"
        return Why(f"is in the queue {job.queue!r}, which is paused.", resume, stuck=True)
    workers = live_workers(store)
    serving = [worker for worker in workers if worker.serves(job.queue, job.root or job.id)]
    if not serving:
        text = f"is queued, but no live worker serves the queue {job.queue!r}."
        flag = f" --queue {queue}" if workers else ""
        return Why(text, f"treadle worker TARGET{flag}", stuck=True)
    name = _subject(job)
    if not (able := [worker for worker in serving if worker.knows(name)]):
        text = f"is queued, but no live worker knows the job {name!r}; start one with its code."
        return Why(text, "treadle worker TARGET", stuck=True)
    if all(worker.paused for worker in able):
        text = "is queued, but every worker that could run it is paused or shutting down."
        return Why(text, "treadle workers", stuck=True)
    return None


def _subject(job: Record) -> str:
    return without_each(job.name) if job.kind == Kind.EACH else job.name


def _gated(store: Store, job: Record, now: Micros) -> Why | None:
    if not (job.gates and job.phase in ATTEMPT_PHASES):
        return None
    targets = [target for gate in job.gates for target in targets_of(gate.key) or ()]
    settings = {found.target: found for found in store.limit_settings(targets)}
    steered = [(gate, Steering.of(gate.key, settings)) for gate in job.gates]
    levels = {x.key: x for x in store.gates([gate.key for gate in job.gates], len(job.gates))}
    answers = [
        *(_stopped(gate, steering, now) for gate, steering in steered),
        _behind(store, job),
        *(_full(job, gate, steering, levels.get(gate.key), now) for gate, steering in steered),
    ]
    return max(filter(None, answers), key=lambda why: why.stuck, default=None)


def _stopped(gate: Gate, steering: Steering, now: Micros) -> Why | None:
    if not (stop := steering.shut(gate.key, now)):
        return None
    (until, cause), key = stop, GateKey.parse(gate.key)
    command = f"treadle limits resume {system.quoted(key.name)}"
    if key.value and (cause != Cause.PAUSED or not steering.all_keys.paused_until):
        command += f" --key={system.quoted(as_typed(key.value))}"
    if until == FOREVER:
        return Why(f"is waiting for {key.shown}, which is paused.", command, stuck=True)
    state = {
        Cause.PAUSED: "which is paused; it resumes",
        Cause.SNOOZED: "which a job has snoozed as a whole; it resumes",
        Cause.BREAKER: f"which has tripped after {counted(steering.key.failures or 0, 'failure')} "
        "in a row; one job is let through",
    }[cause]
    return Why(f"is waiting for {key.shown}, {state} {when(until, now)}.", command)


def _behind(store: Store, job: Record) -> Why | None:
    gate = job.gates[0]
    if gate.ordered and (first := store.first_in_line(gate.key)) not in (None, job.id):
        text = f"is waiting its turn at {GateKey.parse(gate.key).shown}, which is ordered"
        return Why(f"{text}; first in line is {first}.", f"treadle why {first}")
    return None


def _full(
    job: Record, gate: Gate, steering: Steering, level: GateRecord | None, now: Micros
) -> Why | None:
    if not level:
        return None
    key, size, holders = GateKey.parse(gate.key).shown, steering.sized(gate).size, level.holders
    if level.opens_at:
        text = f"is throttled by {key}; the next start is {when(level.opens_at, now)}."
        return Why(text, f"treadle jobs list --state queued --name {system.quoted(job.name)}")
    if is_breaker(gate.key) and steering.key.cooldown_until:
        text = f"is waiting for {key}, which has tripped and lets one job through as a trial"
    elif len(holders) >= size:
        text = f"is waiting for {key}, whose limit of {size} is full"
    else:
        return None
    held = f"it is held by {_some(holders, len(holders))}"
    return Why(f"{text}: {held}.", f"treadle why {holders[0]}")


def _reserved(store: Store, job: Record) -> Why | None:
    worker = next((one for one in store.workers() if one.id == job.reserved_for), None)
    if not worker:
        return None
    text = f"is queued for the `treadle run` of worker {worker.id}"
    if worker.expires_at <= store.now():
        return Why(f"{text}, which has died; another worker will take over.", "treadle workers")
    return Why(f"{text}; no other takes it unless that one stops.", "treadle workers")


def _queued(store: Store, job: Record) -> Why:
    limit = next((queue.concurrency for queue in store.queues() if queue.name == job.queue), None)
    counts = [count for count in store.counts() if count.queue == job.queue]
    running = sum(count.jobs for count in counts if count.state == State.RUNNING)
    ahead = store.ahead(job.id)
    line = f"{ahead:,}{' or more' * (ahead >= MOST_AHEAD)} ahead of it"
    if limit is not None and running >= limit:
        return Why(
            f"is queued, with {line}; the queue {job.queue!r} is at its concurrency of {limit}.",
            f"treadle queues set-concurrency {system.quoted(job.queue)} {limit * 2}",
        )
    if reserved := _reserved(store, job):
        return reserved
    serving = (w for w in live_workers(store) if w.serves(job.queue, job.root or job.id))
    able = [worker for worker in serving if worker.knows(_subject(job))]
    claiming = [worker for worker in able if not worker.paused]
    if claiming and all(worker.starved for worker in claiming):
        return Why(f"is queued, with {line}; {starvation_of(claiming[0])}.", "treadle workers")
    slots = sum(worker.concurrency for worker in claiming)
    if max(running, sum(worker.busy for worker in able)) >= slots:
        return Why(f"is queued, with {line}; all {slots} worker slots are busy.", "treadle workers")
    if able and all(worker.shortage for worker in able):
        text = f"is queued, with {line}; worker {able[0].id} {able[0].shortage}."
        return Why(text, "treadle workers", stuck=all(worker.blocked for worker in able))
    return Why(f"is queued, with {line}, and should start soon.", "treadle workers")
