"""Calling a workflow's function again: the steps that it finds stored, and what `resolve` gives."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import zip_longest
from typing import Any

from pydantic_core import from_json, to_json

from treadle.jobs.aliases import aliased_by
from treadle.jobs.spec import Spec, without_each
from treadle.model.records import Document, Ending, Record
from treadle.model.states import FINISHED, Kind, Phase, State, passes
from treadle.serialization.codec import Codec
from treadle.serialization.comparison import is_same
from treadle.serialization.signature import Arguments
from treadle.serialization.tags import masked
from treadle.serialization.values import Unfit
from treadle.support.documents import as_json
from treadle.support.errors import ErrorInfo, StepFailed
from treadle.support.text import clipped
from treadle.workflows.failures import cause_of, error_at, is_collateral
from treadle.workflows.inputs import Inputs
from treadle.workflows.plans import Plan
from treadle.workflows.references import Reference, is_provisional
from treadle.workflows.results import Outdated, Results, whole
from treadle.workflows.steps import Step
from treadle.workflows.wiring import GAP, Wire, evaluate

_SHORT = 16
_SHOWN = 120


class Interrupted(BaseException):
    """Ends a call of a workflow's function. No `except Exception` catches it."""


class Waiting(Interrupted):
    """A `resolve` waits for steps that have not ended."""


class Abandoned(Interrupted):
    """A `resolve` wants steps that were cancelled because the run is failing."""


class Diverged(Interrupted):
    """The function does not do what it did in its earlier calls."""

    def __init__(self, step: str | None, difference: str) -> None:
        self.step, self.difference = step, difference


def digests_of(step: Step) -> dict[str, str]:
    texts = {name: x[1] if x[0] == "value" else as_json(x) for name, x in step.values.items()}
    return {name: _digest(text) for name, text in texts.items()}


def _digest(text: str) -> str:
    return text if len(text) < _SHORT else blake2b(text.encode(), digest_size=8).hexdigest()


class Replay:
    """What one call of the function is told of the run so far.

    With `supposed`, a step and its error, the last `resolve` raises without waiting for the rest.
    That shows whether the function would handle the failure.
    """

    def __init__(
        self,
        plan: Plan,
        steps: Mapping[int, Ending],
        inputs: Inputs,
        specs: Mapping[str, Spec],
        supposed: tuple[int, ErrorInfo] | None = None,
    ) -> None:
        self.plan = plan
        self.unmatched = {plan.steps[at]: at for at in plan.own_positions}
        """The stored steps that this call has yet to lay out."""
        self._steps = steps
        self._store = inputs.store
        self._specs = dict(specs)
        self._supposed = supposed
        wires = (["step", at, ()] for one in plan.resolves for at in one.wanted if at in steps)
        self.results = Results(inputs.store, self._specs, steps, wires, inputs.cache)
        succeeded = State.SUCCEEDED.value
        self._succeeded = {at for at, step in steps.items() if step.state == succeeded}

    def recognise(self, step: Step, given: Arguments) -> int | None:
        """As `match`, for the usual step of a long loop: one whose arguments are plainly the same
        constants. It is quick, as they need not be encoded and checked again."""
        if (position := self.unmatched.get(step.name)) is None:
            return None
        job, turn, upstreams, digests, _ = self.plan.call(position)
        if upstreams or job != step.spec.name or step.turn > turn or len(given) != len(digests):
            return None
        codecs = step.spec.signature.codecs
        for name, value in given.items():
            if _digest(codecs[name].sketch(value) or "") != digests.get(name):
                return None
        return self.unmatched.pop(step.name)

    def match(self, step: Step) -> int | None:
        """The position of the step, if it is stored. Raises `Diverged` if it was another."""
        if (position := self.unmatched.pop(step.name, None)) is None:
            return None
        call = self.plan.call(position)
        if call.job != step.job_name:
            same_sort = (call.job == without_each(call.job)) == (step.items is None)
            if not (same_sort and aliased_by(without_each(call.job), [step.spec])):
                difference = f"the step {step.name} was {call.job}, and is now {step.job_name}"
                raise Diverged(step.name, difference)
            self._specs[call.job] = self._specs[without_each(call.job)] = step.spec
        if step.turn > call.turn:
            raise Diverged(step.name, f"a resolve has been added before the step {step.name}")
        if (digests := digests_of(step)) != call.digests:
            names = [
                x for x in {**digests, **call.digests} if digests.get(x) != call.digests.get(x)
            ]
            self._compare(step, self._store.get([self._steps[position].id])[0], names)
        return position

    def _compare(self, step: Step, record: Record, names: Sequence[str]) -> None:
        """Equal values can be written in different ways, as sets and defaults are."""
        stored, signature = self._stored_arguments(step, record), step.spec.signature
        for name in names:
            wire = step.values.get(name)
            old, new = stored.get(name), wire[1] if wire and wire[0] == "value" else None
            if (parameter := signature.parameters.get(name)) and (new or not wire):
                is_items = step.items is not None and wire is step.items
                codec = signature.codecs[name]
                codec = Codec(list[codec.annotation]) if is_items else codec  # type: ignore[name-defined]
                with suppress(Unfit):
                    if is_same(*(codec.load(x) if x else parameter.default for x in (old, new))):
                        continue
            was, now = _contrasted(
                _shown(old) if name in stored else "nothing", _shown(new) if wire else "nothing"
            )
            difference = f"the step {step.name} was given {was} as {name}, and is now given {now}"
            raise Diverged(step.name, difference)

    def _stored_arguments(self, step: Step, record: Record) -> dict[str, Document | None]:
        """`None` stands for one that is still to come from other steps."""
        if is_provisional(record.payload):
            wires = Reference.load(record.payload).wire[2]
        elif record.phase == Phase.PREPARE or record.kind == Kind.EACH:
            wiring = from_json(record.payload)
            wires = wiring["arguments"]
            if "each" in wiring:
                wires[next(iter(step.spec.signature.parameters))] = wiring["each"]["items"]
        else:
            members = from_json(whole(record.payload, self._store))
            return {name: to_json(value).decode() for name, value in members.items()}
        return {name: wire[1] if wire[0] == "value" else None for name, wire in wires.items()}

    def failure(self, turn: int, wanted: Sequence[int]) -> tuple[int, StepFailed] | None:
        """What a `resolve` must raise, and the step at fault. Raises `Interrupted`."""
        plan, steps = self.plan, self._steps
        if self._succeeded.issuperset(wanted):
            return None
        if self._supposed and turn == len(plan.resolves) - 1:
            cause, error = self._supposed
        elif not all(at in steps and steps[at].state in FINISHED for at in wanted):
            raise Waiting
        elif failed := [at for at in wanted if not passes(steps[at].state, steps[at].optional)]:
            cause = self._cause(turn, failed)
            error = error_at(steps[cause])
        else:
            return None
        return cause, StepFailed(str(error), error, steps[cause].id)

    def _cause(self, turn: int, failed: Sequence[int]) -> int:
        earlier = self.plan.resolves[turn].cause if turn < len(self.plan.resolves) else None
        if earlier is not None and earlier in self.plan.upstream_of(failed):
            return earlier
        for position in failed:
            if not is_collateral(self._steps[cause := cause_of(position, self.plan, self._steps)]):
                return cause
        raise Abandoned

    def whole_result(self, position: int) -> Any:
        """As `value`, and quicker, for the placeholder that `.step()` gave."""
        try:
            return self.results.fresh(position)
        except Outdated as outdated:
            raise Diverged(None, str(outdated)) from None

    def value(self, wire: Wire, annotation: Any) -> Any:
        """A fresh copy of what a placeholder stands for. Raises `Unfit` and `Diverged`."""
        try:
            value = evaluate(wire, annotation, self.results)
        except Outdated as outdated:
            raise Diverged(None, str(outdated)) from None
        finally:
            self.results.forget()
        return None if value is GAP else value


def _shown(document: Any) -> str:
    return repr(masked(document)) if document else "the result of another step"


def _contrasted(old: str, new: str) -> tuple[str, str]:
    """Short forms of two texts, which keep the place where they first differ."""
    if old == new:
        return clipped(old, _SHOWN), "a different one that looks the same, as secrets do"
    differences = (at for at, (x, y) in enumerate(zip_longest(old, new)) if x != y)
    start = next(differences) - _SHOWN // 4
    if start > 0 and max(len(old), len(new)) > _SHOWN:
        old, new = f"…{old[start:]}", f"…{new[start:]}"
    return clipped(old, _SHOWN), clipped(new, _SHOWN)
