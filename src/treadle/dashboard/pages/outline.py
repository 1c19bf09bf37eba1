"""A run's steps in brief, with what its plan adds: resolves, caught failures and undos."""

import re
from collections import defaultdict
from collections.abc import Sequence

from treadle.model.ids import step_id
from treadle.model.records import Ending, Record
from treadle.model.states import FINISHED, REDRIVABLE, Kind, State, shown_state
from treadle.stores import Store
from treadle.workflows.failures import unhandled
from treadle.workflows.plans import Plan
from treadle.workflows.undoing import PREFIX

MOST_STEPS = 10_000
BY_URGENCY = (
    State.FAILED, State.EXPIRED, State.RUNNING, State.QUEUED, State.SCHEDULED, State.CANCELLED,
    State.WAITING, State.SUCCEEDED, State.SKIPPED,
)  # fmt: skip


def is_undo(step: str | None) -> bool:
    return (step or "").startswith(PREFIX)


def is_optional(step: Ending | Record) -> bool:
    """An undo is stored as optional, so that the others go on, but its failure matters."""
    return step.optional and not is_undo(step.step)


class Outline:
    """Steps are known by their positions."""

    def __init__(self, run: Record, plan: Plan, steps: Sequence[Ending]) -> None:
        self._plan, retired = plan, set(plan.retired)
        self.all = steps
        self.steps = {at: step for at, step in enumerate(steps) if at not in retired}
        """Without those that a redrive has replaced."""
        goes_on = not (run.state in FINISHED or run.cancelling or plan.stop)
        self.held = plan.held if goes_on else None
        is_resolving = goes_on and plan.resolves and plan.result is None
        self.resolving = plan.resolves[-1].wanted if is_resolving else None
        """What the function's pending `resolve` is of. More steps may follow it."""
        self._caught = _caught(plan, self.steps)
        self._undos = defaultdict(set)
        for at in plan.undo_positions:
            name = (steps[at].step or "").removeprefix(PREFIX)
            for its_step in {name, re.sub(r"(?s)(\[[0-9]+\])?(/.*)?$", "", name)}:
                self._undos[its_step].add(steps[at].state)
        self._last_own = min(plan.own_positions[::-1], key=self.urgency, default=None)

    @classmethod
    def of(cls, run: Record, store: Store) -> "Outline | None":
        """`None` for items, for too many steps, and while they are being replaced or deleted."""
        if run.kind == Kind.EACH or run.size > MOST_STEPS:
            return None
        steps = store.endings([step_id(run.expansion_id or "", at) for at in range(run.size)], 0)
        return cls(run, Plan.load(run.plan), steps) if len(steps) == run.size else None

    def urgency(self, at: int) -> tuple[bool, int]:
        """A sort key, most urgent first. A failure that is optional or was caught comes last."""
        step = self.steps[at]
        excused = step.state in REDRIVABLE and (is_optional(step) or at in self._caught)
        return excused, BY_URGENCY.index(shown_state(step.state))

    def attention(self) -> int:
        """The step to open at. That is where a loop has got to, unless another needs a look."""
        wanted = [at for at in self.resolving or () if at in self.steps]
        first = min([*wanted, *self.steps], key=self.urgency, default=0)
        is_calm = first in self.steps and self.steps[first].state == State.SUCCEEDED
        return max(self.steps) if is_calm and self._plan.replays else first

    def marks(self, at: int) -> list[str]:
        """What its state does not say."""
        if (step := self.steps.get(at)) is None:
            return ["replaced"]
        marks = ["optional"] * is_optional(step) + ["caught"] * (at in self._caught)
        if undos := self._undos.get(step.step or ""):
            is_done = undos == {State.SUCCEEDED}
            marks += ["undone" if is_done else "undo failed" if undos & REDRIVABLE else "undoing"]
        return marks

    def before(self, at: int, upstreams: Sequence[int]) -> set[int]:
        """What it follows: its upstreams, the `resolve` before it, or where its run stopped."""
        plan, found = self._plan, set(upstreams)
        if at in plan.undo_positions:
            return found or ({self._last_own} if self._last_own is not None else set())
        turn = plan.call(at).turn
        if 0 < turn <= len(plan.resolves) and all(plan.call(up).turn < turn for up in found):
            found.update(plan.resolves[turn - 1].wanted)
        return found & self.steps.keys()


def _caught(plan: Plan, steps: dict[int, Ending]) -> set[int]:
    if not any(resolve.caught for resolve in plan.resolves):
        return set()
    failed = {at for at in plan.own_positions if steps[at].state in REDRIVABLE}
    return {at for at in failed - set(unhandled(plan, steps)) if not steps[at].optional}
