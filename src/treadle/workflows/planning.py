"""From a layout to jobs.

A step is stored ready to run, with its arguments or a reference to the results that they are made
of, unless something must be decided before it starts. Then it has its wiring as its payload, and is
claimed once to be *prepared* when the steps before it have ended.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from treadle.jobs.options import Stored, load_stored
from treadle.jobs.spec import Spec
from treadle.jobs.timer import TIMER
from treadle.model.exchanges import Claim, ClaimOutcome, Verdict
from treadle.model.gates import UNLIMITED
from treadle.model.ids import new_id, step_id
from treadle.model.records import Document, Expansion, Gate, NewJob, NewStep
from treadle.model.states import Kind, Phase
from treadle.model.time import Micros, micros
from treadle.serialization.codec import MAX_WRITE, check_size
from treadle.serialization.signature import Arguments
from treadle.serialization.values import Unfit
from treadle.signals.names import is_signal
from treadle.support.documents import as_json
from treadle.support.errors import UsageError
from treadle.workflows.layout import Layout
from treadle.workflows.plans import Call, Plan
from treadle.workflows.references import Reference
from treadle.workflows.replay import digests_of
from treadle.workflows.steps import Step, only_waits
from treadle.workflows.wiring import Wire, builds, payload_of, sources

MAX_NESTING = 1000


def expand(
    claim: Claim, spec: Spec, specs: Mapping[str, Spec], arguments: Arguments
) -> ClaimOutcome:
    """Call the function for the first time."""
    if load_stored(claim.options).get("depth", 0) >= MAX_NESTING:
        raise UsageError(
            f"{spec.name} is nested past the limit of {MAX_NESTING:,} workflows; "
            "check that its recursion ends, or do more in each level"
        )
    layout, expansion_id = Layout(spec, specs).call(arguments), new_id()
    plan, steps = grown(Plan(), layout, claim._replace(expansion_id=expansion_id))
    expansion = Expansion(
        expansion_id, plan.dump(), steps, watching=plan.watching,
        awaited=awaited_by(plan.resolves[-1].wanted, len(steps)) if plan.resolves else None,
        protects=any(call and call.undo for call in plan.calls),
    )  # fmt: skip
    outcome = ClaimOutcome(claim.id, claim.token, Verdict.EXPANDED, expansion=expansion)
    return fitting(outcome._replace(timeout=timeout_of(claim, spec)), claim)


def grown(
    old: Plan, layout: Layout, run: Claim, error: BaseException | None = None, keep: bool = True
) -> tuple[Plan, list[NewStep]]:
    """The plan after a call of the function, and the steps that are new. `error` is what the call
    raised. Without `keep`, the call's new steps and `resolve`s are left out."""
    new = layout.new_steps if keep else {}
    plan = replace(
        old, steps=old.steps + [step.name for step in new.values()], result=layout.result,
        replays=old.replays or bool(layout.turns.resolves), held=None, rechecks=0,
        resolves=layout.turns.resolves_after(error) if keep else old.resolves,
        doomed=old.doomed and error is not None,
    )  # fmt: skip
    nests = any(step.spec.kind is Kind.WORKFLOW for step in new.values())
    waits = any(only_waits(step.spec.name) for step in new.values())
    plan.watching = old.watching or nests or waits or layout.workflow.fail_fast
    inherited = inherited_by_steps(run, layout.gates) if new else {}
    steps = [_new_step(position, layout, run, inherited, plan.watching) for position in new]
    ends_early = any(step.ends_run for step in steps)
    plan.never_ends_early = (old.never_ends_early or not old.steps) and not ends_early
    if plan.replays or nests or any(step.undo for step in new.values()):
        plan.calls = old.calls + [None] * (len(old.steps) - len(old.calls))
        plan.calls += [
            Call(x.job_name, x.turn, x.upstreams, digests_of(x) if plan.replays else {}, x.undo)
            for x in new.values()
        ]
        if not plan.replays and len(steps) == len(plan.steps):
            plan.copies = {str(at): steps[at] for at in _replaceable(new)}
    elif plan.never_ends_early and plan.result:
        plan.decisive = _decisive(steps, plan.result)
    return plan, steps


def _decisive(steps: Sequence[NewStep], result: Wire) -> list[int]:
    followed = {at for step in steps for at in step.upstreams} - {at for at, _ in sources(result)}
    return [at for at in range(len(steps)) if at not in followed] if followed else []


def _replaceable(steps: Mapping[int, Step]) -> Iterable[int]:
    """Those that have an undo, or that depend on a step which may be undone."""
    undoable: set[int] = set()
    for position, step in steps.items():
        if step.undo or not undoable.isdisjoint(step.upstreams):
            undoable.add(position)
            yield position
        elif step.spec.kind is Kind.WORKFLOW:
            undoable.add(position)


def fitting(outcome: ClaimOutcome, run: Claim) -> ClaimOutcome:
    """The outcome, if a store can take it. Otherwise the worker would send it again for ever, so
    this raises `UsageError`."""
    if outcome.rough_size > MAX_WRITE // 6:
        try:
            check_size(len(to_json(outcome)), MAX_WRITE)
        except Unfit as unfit:
            raise UsageError(f"{run.name}, its steps' values together: {unfit}") from None
    return outcome


def awaited_by(wanted: Sequence[int], pending: int) -> int | None:
    """The step that is to wake a run, of the unfinished ones that its `resolve` wants.

    A run wakes anyway once none is pending. Otherwise it waits for one, and then looks again. A
    random one makes that happen about log(n) times, in whatever order they end.
    """
    return random.choice(wanted) if 0 < len(wanted) < pending else None


def inherited_by_steps(run: Claim, gates: Sequence[Gate]) -> Stored:
    """The stored options that a run with these gates passes to its steps."""
    stored = load_stored(run.options)
    inherited: Stored = {"depth": stored.get("depth", 0) + 1}
    slots = (gate.key for gate in gates if not gate.interval and gate.size != UNLIMITED)
    if held := [*stored.get("held", ()), *slots]:
        inherited["held"] = held
    if "metadata" in stored:
        inherited["metadata"] = stored["metadata"]
    if "tick" in stored:
        inherited["tick"] = stored["tick"]
    return inherited


def timeout_of(run: Claim, spec: Spec) -> Micros | None:
    timeout = spec.timeout_for(load_stored(run.options))
    return None if timeout is None else micros(timeout)


def _new_step(
    position: int, layout: Layout, run: Claim, inherited: Stored, watched: bool
) -> NewStep:
    step, expansion_id = layout.steps[position], run.expansion_id or ""
    spec, settings, upstreams = step.spec, step.settings, step.upstreams
    priority = run.priority if settings.priority is None else settings.priority
    options = {**inherited, **settings.stored}
    if settings.delay or settings.at is not None:  # It is due at a time of its own.
        options.pop("tick", None)
    queue = (
        run.queue if only_waits(spec.name) and "queue" not in settings.chosen else settings.queue
    )
    if prepares := _needs_preparing(step, layout):
        payload = _wiring(step, watched)
    elif step.reads:
        payload = Reference(expansion_id, ["build", "", step.arguments], provisional=True).dump()
    else:
        payload = payload_of({name: document for name, (_, document) in step.arguments.items()})
    kind = Kind.EACH if step.items else spec.kind
    job = NewJob(
        step_id(expansion_id, position), step.job_name, queue, priority, payload, as_json(options),
        kind, 0 if prepares else settings.delay, settings.at,
        None if step.items else settings.expires_in,
    )  # fmt: skip
    protection = spec.undo_protection if step.undo and kind is Kind.JOB else None
    phase = Phase.PREPARE if prepares else Phase.RUN
    return NewStep(job, step.name, phase, upstreams, step.optional, step.ends_run, protection)


def _needs_preparing(step: Step, layout: Layout) -> bool:
    spec = step.spec
    # It may be skipped, or has items or keys to work out. A signal waits in the `prepare` phase.
    if step.conditions or step.needs or step.items or spec.is_gated or is_signal(spec.name):
        return True
    # It may be cancelled for a failed undo, or its delay counts from when its upstreams have ended.
    if step.after_runs or (step.settings.delay and (step.reads or step.after)):
        return True
    # A gap may skip it. A model that it builds must have the same defaults in every attempt.
    if any(map(layout.may_be_gap, step.reads)) or any(map(builds, step.arguments.values())):
        return True
    # Runs, remote jobs and timers need their arguments outside an attempt, and the items of a
    # batch share one attempt. So only a plain job can fill in its own as it starts.
    is_plain = spec.kind is Kind.JOB and not (spec.is_remote or spec.is_batch or spec is TIMER)
    return bool(step.reads) and not is_plain


def _wiring(step: Step, watched: bool) -> Document:
    settings = step.settings
    wiring: dict[str, Any] = {
        "arguments": step.arguments,
        "conditions": step.conditions,
        "inputs": sorted({*step.reads, *step.needs, *step.after_runs}),
        "needs": step.needs,
        "delay": settings.delay,
    }
    if step.items:
        wiring["each"] = {
            "items": step.items,
            "name": step.name,
            "optional": step.optional,
            "concurrency": settings.step.get("concurrency"),
            "expires_in": settings.expires_in,
            "undoable": step.undo is not None,
            "watched": watched,
        }
    return as_json(wiring)
