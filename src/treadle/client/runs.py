"""What an unfinished run is waiting for, from the store alone."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from treadle.client.abridging import get_abridged, with_plan
from treadle.jobs.remote import RemoteCall
from treadle.model.failures import load_error
from treadle.model.records import Record
from treadle.model.states import FINISHED, RETRYING, Kind, Phase, State
from treadle.stores import Store
from treadle.support.text import clipped
from treadle.workflows.plans import Plan

_MOST_STEPS = 25
"""How many steps of each run are read."""


def is_held(store: Store, run: Record) -> bool:
    """Whether the run is held, or a run inside it that it waits for."""
    leaves = (step for _, step in leaves_of(store, unfinished_steps(store, run)))
    return bool(hold_of(run)) or any(map(hold_of, islice(leaves, 1000)))


def hold_of(job: Record) -> str | None:
    """For a run that is held, how its function has changed."""
    going_on = job.state not in FINISHED and job.phase == Phase.GATHER and not job.cancelling
    return Plan.of_run(job).held if going_on else None


def course_of(run: Record) -> str:
    """For a run that will not succeed, a sentence on why it has not ended yet."""
    plan = Plan.of_run(run)
    if run.cancelling or (plan.stop and plan.stop.cancelled):
        cause = f"was cancelled ({run.cancelling or (plan.stop and plan.stop.cancelled)})"
    elif plan.stop and plan.stop.error:
        cause = f"has failed ({clipped(str(load_error(plan.stop.error)), 300)})"
    elif plan.stop or plan.doomed:
        cause = "has a step that failed"
    else:
        return ""
    doing = "ends when its steps have" if plan.undos_from is None else "is undoing its steps"
    return f"{run.name} {cause}, and {doing}. "


def leaves_of(store: Store, steps: Sequence[Record]) -> Iterator[tuple[str, Record]]:
    """The steps at any depth that wait on no other, with their paths. Steps of one name in one
    state and queue are held up alike, so one stands for all."""
    levels = deque([("", steps)])
    while levels:
        prefix, steps = levels.popleft()
        samples: dict[object, Record] = {}
        for step in steps:
            sort = (
                step.name,
                step.queue,
                step.state,
                step.phase,
                bool(step.pending),
                hold_of(step),
            )
            samples.setdefault(sort, step)
        for step in samples.values():
            if hold_of(step):
                yield f"{prefix}{step.step}", step
            elif inner := unfinished_steps(store, step):
                # An item's name already begins with that of its `each`.
                levels.append(
                    (prefix if step.kind == Kind.EACH else f"{prefix}{step.step}/", inner)
                )
            elif step.state != State.WAITING or RemoteCall.of(step):
                yield f"{prefix}{step.step}", step


def unfinished_steps(store: Store, run: Record) -> list[Record]:
    """The steps that a waiting run waits for: first those that can move, then those that wait."""
    if not (
        run.expansion_id
        and run.pending
        and run.state == State.WAITING
        and run.phase == Phase.GATHER
    ):
        return []
    active = (State.QUEUED, State.RUNNING, State.SCHEDULED, RETRYING)
    ids = store.find_steps(run.expansion_id, active, _MOST_STEPS)
    if len(ids) < min(run.pending, _MOST_STEPS):
        ids += store.find_steps(run.expansion_id, [State.WAITING], _MOST_STEPS)
    return [with_plan(step, store) for step in get_abridged(store, ids)]
