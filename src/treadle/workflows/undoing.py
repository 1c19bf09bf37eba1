"""Laying out the undos of a run that has failed, timed out or been cancelled.

A step is undone after all the steps that depend on it. So the graph is walked backwards, and each
step hands on the undos that must end before those of its upstreams begin.
"""

from collections import defaultdict
from collections.abc import Generator, Mapping
from itertools import groupby
from typing import TypeAlias

from treadle.jobs.options import Stored
from treadle.model.ids import step_id
from treadle.model.records import Ending, NewJob, NewStep, Record
from treadle.model.states import Kind, Phase, Protection, State
from treadle.stores import Store
from treadle.support.documents import as_json
from treadle.workflows.plans import Plan, Undo
from treadle.workflows.results import read_steps
from treadle.workflows.undos import undo_wiring

PREFIX = "undo:"
_MOST_UPSTREAMS = 32

Undos: TypeAlias = frozenset[int]
"""The positions of undos that must end first."""
Walk: TypeAlias = Generator["Walk", Undos, Undos]
"""It yields the walk of each nested run, and is sent its result. Runs nest too deep to recurse."""


def undone_above(run: Record, store: Store) -> tuple[set[str], set[str]]:
    """The `undone` and `entered` of all the runs above this one."""
    undone, entered = set(), set()
    while run.parent:
        [run] = store.get([run.parent])
        plan = Plan.load(run.plan)
        undone.update(plan.undone)
        entered.update(plan.entered)
    return undone, entered


class Undoing:
    """Makes the undos of one run, and notes them in its plan."""

    def __init__(self, run: Record, plan: Plan, store: Store, inherited: Stored) -> None:
        self._run, self._plan, self._store, self._inherited = run, plan, store, inherited
        self._undone = undone_above(run, store)[0]
        self._first = len(plan.steps)
        self._undos: list[tuple[NewJob, str, set[int]]] = []

    def lay_out(self, steps: Mapping[int, Ending]) -> list[NewStep]:
        walks = [self._run_of(self._plan, steps, "", frozenset())]
        result: Undos | None = None
        while walks:
            try:
                walks.append(next(walks[-1]) if result is None else walks[-1].send(result))
                result = None
            except StopIteration as end:
                walks.pop()
                result = end.value
        self._plan.undos_from = self._first
        self._plan.steps += [name for _, name, _ in self._undos]
        # They are optional so that the others still run when one fails.
        return [
            NewStep(job, name, Phase.PREPARE, sorted(after), True, False, Protection.ALL)
            for job, name, after in self._undos
        ]

    def _run_of(self, plan: Plan, steps: Mapping[int, Ending], path: str, after: Undos) -> Walk:
        self._undone.update(plan.undone)
        first_resolved = {
            at: turn for turn, one in reversed(list(enumerate(plan.resolves))) for at in one.wanted
        }
        of_dependents: defaultdict[int, set[int]] = defaultdict(set)
        from_turn: dict[int, Undos] = {}  # The undos of all the steps in this turn and later ones.
        later = after
        order = sorted(plan.own_positions, key=lambda at: (plan.call(at).turn, at), reverse=True)
        for turn, positions in groupby(order, lambda at: plan.call(at).turn):
            in_turn: set[int] = set()
            followed: set[int] = set()
            for position in positions:
                first = of_dependents.pop(position, set()) | after
                if (resolved_in := first_resolved.get(position)) is not None:
                    next_turn = next((x for x in reversed(from_turn) if x > resolved_in), None)
                    first |= from_turn.get(next_turn or 0, after)
                call = plan.call(position)
                undo = Undo(*call.undo) if call.undo else None
                last = yield from self._step(steps[position], undo, path, self._fewer(first))
                followed |= first - last
                in_turn |= last
                for upstream in call.upstreams:
                    of_dependents[upstream] |= last
            later = from_turn[turn] = self._fewer((in_turn | later) - followed)
        return later

    def _step(self, step: Ending, undo: Undo | None, path: str, after: Undos) -> Walk:
        """The last undos of a step and of what is inside it, or `after` if there are none."""
        if step.id in self._undone:
            return after
        if undo and step.kind != Kind.EACH and step.state == State.SUCCEEDED:
            return self._add(step, undo, path, after)
        if step.kind == Kind.JOB or not (run := self._store.get([step.id])[0]).protection:
            return after
        inside = read_steps(self._store, run.expansion_id or "", run.size, 0)
        count = len(self._undos)
        if step.kind == Kind.EACH:
            lasts: set[int] = set()
            for item in inside.values():
                lasts |= yield self._step(item, undo, path, after)
            last = self._fewer(lasts - after) or after
        else:
            last = yield self._run_of(Plan.load(run.plan), inside, f"{path}{step.step}/", after)
        if len(self._undos) > count:
            # A redrive makes a new `each` if its items have undos of their own.
            is_replaced = undo and step.kind == Kind.EACH
            (self._plan.undone if is_replaced else self._plan.entered).append(step.id)
        return last

    def _add(self, step: Ending, undo: Undo, path: str, after: Undos) -> Undos:
        position = self._first + len(self._undos)
        job = NewJob(
            step_id(self._run.expansion_id or "", position), undo.job, undo.queue,
            self._run.priority if undo.priority is None else undo.priority,
            undo_wiring(step.id, undo), as_json({**self._inherited, **undo.options}),
            Kind(undo.kind),
        )  # fmt: skip
        self._undos.append((job, f"{PREFIX}{path}{step.step}", set(after)))
        self._plan.undone.append(step.id)
        return frozenset({position})

    def _fewer(self, undos: set[int] | Undos) -> Undos:
        """Many undos that wait for many others would need an edge for each pair. So the last of a
        large set is made to wait for the rest, and then stands for them all."""
        if len(undos) <= _MOST_UPSTREAMS:
            return frozenset(undos)
        last = max(undos)
        self._undos[last - self._first][2].update(undos - {last})
        return frozenset({last})
