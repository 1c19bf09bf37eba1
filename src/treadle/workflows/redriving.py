"""Taking up a redriven run: which steps run again as they are, and which are replaced."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from treadle.model.ids import step_id
from treadle.model.records import Ending, NewJob, NewStep, Record
from treadle.model.states import Phase, State
from treadle.signals.returning import return_sends
from treadle.stores import Store
from treadle.support.documents import as_json
from treadle.workflows.failures import failed_to_undo, has_failed, unhandled
from treadle.workflows.plans import Plan
from treadle.workflows.references import Reference, is_reference
from treadle.workflows.undoing import undone_above
from treadle.workflows.wiring import moved


def unfinished_undos(plan: Plan, steps: Mapping[int, Ending]) -> list[int]:
    """The nested runs in which an undo failed, and the run's own undos that did."""
    nested = [at for at in plan.own_positions if failed_to_undo(steps[at])]
    return nested + [at for at in plan.undo_positions if steps[at].state != State.SUCCEEDED]


def take_up(
    run: Record, plan: Plan, steps: Mapping[int, Ending], store: Store
) -> tuple[list[int], list[NewStep]]:
    """Change the plan for another try. Returns the steps to redrive, and those to add."""
    undone, entered = undone_above(run, store) if run.protection else (set(), set())
    undone.update(plan.undone)
    entered.update(plan.entered)
    failing = set(unhandled(plan, steps))
    again: set[int] = set()  # These run again where they are.
    retired: set[int] = set()  # These were undone or used an outdated result, and are replaced.
    outdated: set[int] = set()  # Steps that others have used, and that are to run again.
    for position in plan.own_positions:
        step, upstreams = steps[position], plan.call(position).upstreams
        if step.id in undone or not outdated.isdisjoint(upstreams):
            retired.add(position)
            outdated.add(position)
        elif step.id in entered and not has_failed(step):
            again.add(position)
            outdated.add(position)
        elif position in failing or (  # Or its upstreams failed, and all of those run again.
            has_failed(step)
            and not again.isdisjoint(upstreams)
            and not any(has_failed(steps[at]) and at not in again for at in upstreams)
        ):
            again.add(position)

    # From the first `resolve` that may now give something else, the function may take another path.
    changed = again | retired
    turn = next(
        (n for n, one in enumerate(plan.resolves) if changed.intersection(one.wanted)), None
    )
    if turn is not None:
        retired.update(at for at in plan.own_positions if plan.call(at).turn > turn)
        del plan.resolves[turn:]
    return_sends(store, [steps[position] for position in sorted(retired)])

    plan.retired += [*sorted(retired), *plan.undo_positions]
    plan.stop = plan.undos_from = plan.held = None
    plan.doomed, plan.rechecks = False, 0
    added = [] if plan.replays else _copies(plan, sorted(retired), run.expansion_id or "")
    for position in retired:
        plan.calls[position] = None
    if plan.replays:  # The function is called again, and lays out what is missing.
        plan.result = None
    return sorted(again - retired), added


def _copies(plan: Plan, retired: Sequence[int], expansion_id: str) -> list[NewStep]:
    """Lay the steps out again at new positions, as the function's one call did."""
    places = {old: new for new, old in enumerate(retired, len(plan.steps))}
    plan.calls += [None] * (len(plan.steps) - len(plan.calls) if retired else 0)
    added = []
    for old, new in places.items():
        job_fields, *fields = plan.copies.pop(str(old))
        job = NewJob(*job_fields)._replace(id=step_id(expansion_id, new))
        step = NewStep(job, *fields)
        if step.phase == Phase.PREPARE:
            job = job._replace(payload=as_json(_rewired(from_json(job.payload), places)))
        elif is_reference(job.payload):
            reference = Reference.load(job.payload)
            job = job._replace(
                payload=reference._replace(wire=moved(reference.wire, places)).dump()
            )
        step = step._replace(job=job, upstreams=[places.get(at, at) for at in step.upstreams])
        added.append(step)
        plan.copies[str(new)] = step
        plan.steps.append(step.step)
        plan.calls.append(plan.call(old)._replace(upstreams=step.upstreams))
    plan.result = plan.result and moved(plan.result, places)
    return added


def _rewired(wiring: dict[str, Any], places: Mapping[int, int]) -> dict[str, Any]:
    for key in ("arguments", "conditions"):
        wiring[key] = {name: moved(wire, places) for name, wire in wiring[key].items()}
    for key in ("inputs", "needs"):
        wiring[key] = [places.get(at, at) for at in wiring[key]]
    if "each" in wiring:
        wiring["each"]["items"] = moved(wiring["each"]["items"], places)
    return wiring
