"""Calling a workflow's function to learn its graph."""

import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from itertools import islice
from types import FrameType
from typing import Any, Self

from pydantic import ValidationError

from treadle.jobs.options import Settings
from treadle.jobs.spec import Spec
from treadle.model.records import Gate
from treadle.model.states import Kind
from treadle.runtime.blocks import limits_entered
from treadle.serialization.signature import Arguments
from treadle.serialization.values import Unfit
from treadle.signals.names import is_signal
from treadle.support.errors import UsageError
from treadle.workflows import shapes
from treadle.workflows.body import body_of
from treadle.workflows.helpers import guarding
from treadle.workflows.placeholders import Placeholder, Source, laying_out, meaning_of
from treadle.workflows.replay import Replay
from treadle.workflows.resolving import Turns
from treadle.workflows.steps import Step
from treadle.workflows.undos import undo_for
from treadle.workflows.wiring import Encoder, Wire

MAX_STEPS = 250_000


class Layout:
    """The graph that one call of a workflow's function makes."""

    def __init__(
        self, workflow: Spec, specs: Mapping[str, Spec], replay: Replay | None = None
    ) -> None:
        self.workflow = workflow
        self.steps: dict[int, Step] = {}
        """By position, in the order in which they were laid out."""
        self.new_steps: dict[int, Step] = {}
        """Those that no earlier call has stored."""
        self.result: Wire | None = None
        self.interrupted_at: str | None = None
        """The user's line at which the call was cut short."""
        self.gates: Sequence[Gate] = ()
        self.turns = Turns(workflow.name, replay)
        self._specs = specs
        self._first = len(replay.plan.steps) if replay else 0
        self._limits_around = 0
        self._body = body_of(workflow)
        self._inside_try: dict[int, str] = {}
        """The file and line of each step that is laid out inside a `try`, by position."""
        self._last_in_block = -1
        """The position of the latest step that was not laid out by the end of a `with` block."""
        self._too_early: UsageError | None = None
        """For a step that the end of a `with` block lays out, but that would start before it."""
        self._names: dict[str, int] = {}

    def call(self, arguments: Arguments) -> Self:
        """Call the function, until it returns or is interrupted. Raises what it raises."""
        self._limits_around, self.gates = limits_entered(), self.workflow.gates(arguments)
        token = laying_out.set(self)
        try:
            try:
                self._call(arguments)
            finally:
                laying_out.reset(token)
        except UsageError as error:
            raise type(error)(f"{self.line_of(error)}: {error}").with_traceback(
                error.__traceback__
            ) from None
        except (TypeError, ValidationError) as error:
            if advice := _advice_for(error):
                raise UsageError(f"{self.line_of(error)}: {advice}") from error
            raise
        if self._too_early:
            raise self._too_early
        if self._inside_try and not self.turns.resolves:
            position, where = next(iter(self._inside_try.items()))
            raise UsageError(
                f"{where}: the step {self.steps[position].name} is laid out inside a `try` or "
                "`suppress`, which will have ended before the step runs; move it out, or wait for "
                "it there with resolve(...). To act on its failure without waiting, give it "
                "optional=True and give the next step when=result == None, or after=[result] to "
                "run either way"
            )
        return self

    def _call(self, arguments: Arguments) -> None:
        tracer = sys.gettrace()
        try:
            with guarding(self._body.to_guard):
                returned = self.workflow.signature.call(self.workflow.function, arguments)
        except BaseException:
            if not self.turns.interruption:  # After that, nothing that the function does counts.
                raise
            if sys.gettrace() is not tracer:  # See `escaping.py`.
                sys.settrace(tracer)
        if interruption := self.turns.interruption:
            # Its traceback leads back here, and collecting that cycle would cost a third of a turn.
            self.interrupted_at = self.line_of(interruption)
            interruption.__traceback__ = interruption.__context__ = None
        if self.turns.refusal:
            raise self.turns.refusal
        if not self.turns.interruption:
            self.result = self._result(returned)

    def may_be_gap(self, position: int) -> bool:
        """Whether the run may go on without the result of this step."""
        return self.steps[position].may_be_gap

    def resolve(self, value: Any) -> Any:
        try:
            return self.turns.resolve(value, Encoder(self))
        finally:
            if self.turns.resolves and self._last_in_block in self.turns.resolves[-1].wanted:
                self._last_in_block = -1

    def add(self, spec: Spec, settings: Settings, given: Arguments) -> Any:
        if "concurrency" in settings.step:
            raise UsageError(
                f"{spec.name}: using(concurrency=...) limits the items of an each(); "
                "to limit the job itself, set concurrency on its decorator"
            )
        result = spec.signature.result.annotation
        if settings.step.get("ends_run"):
            wanted = self.workflow.signature.result.annotation
            if not shapes.fits(result, wanted):
                raise UsageError(
                    f"{spec.name} ends the run with {shapes.spelled(result)}, but the workflow "
                    f"returns {shapes.spelled(wanted)}; make the two agree"
                )
        return self._add(spec, settings, given, Encoder(self), None, result)

    def add_each(
        self, spec: Spec, settings: Settings, items: Any, args: Sequence[Any], kwargs: Arguments
    ) -> Any:
        if settings.step.get("ends_run"):
            raise UsageError("ends_run cannot go with each(); put it on a step that follows")
        given = spec.signature.bind([None, *args], kwargs)
        name, first = next(iter(spec.signature.parameters.items()))
        if first.kind is Parameter.VAR_POSITIONAL:
            raise UsageError(f"each() gives {spec.name} one item, so name its first parameter")
        del given[name]
        encoder = Encoder(self)
        try:
            wire = _items(encoder, items, spec.signature.codecs[name].annotation)
        except Unfit as unfit:
            raise spec.signature.refusal(unfit.within(name)) from None
        result: Any = spec.signature.result.annotation
        return self._add(spec, settings, given, encoder, wire, list[result])

    def _add(
        self,
        spec: Spec,
        settings: Settings,
        given: Arguments,
        encoder: Encoder,
        items: Wire | None,
        result: Any,
    ) -> Placeholder:
        if self.turns.interruption:
            self.turns.interrupt_again()
        options, replay = settings.step, self.turns.replay
        name = self._unique(options.get("name") or spec.function.__name__)
        step = Step(name, spec, settings, {}, len(self.turns.resolves), items)
        if options:
            self._apply(options, step, encoder)
        if not replay or items or (position := replay.recognise(step, given)) is None:
            self._encode(step, given, encoder)
            if (position := self.turns.stored_position(step)) is None:
                position = self._first + len(self.new_steps)
                self._check(step)
                # The frames above this one are those of `add`, of `.step()` and of its caller.
                self._check_blocks(position, step, sys._getframe(3))
                self.new_steps[position] = step
        self.steps[position] = step
        return Placeholder(Source(self, position, name, result))

    def _encode(self, step: Step, given: Arguments, encoder: Encoder) -> None:
        signature = step.spec.signature
        for name, value in given.items():
            try:
                step.arguments[name] = encoder.argument(value, signature.codecs[name])
            except Unfit as unfit:
                raise signature.refusal(unfit.within(name)) from None
        step.reads = list(encoder.reads)
        times_out = "timeout" in step.arguments and is_signal(step.spec.name)
        step.may_be_gap |= times_out or any(map(self.may_be_gap, step.reads))

    def _apply(self, options: Mapping[str, Any], step: Step, encoder: Encoder) -> None:
        for word in ("when", "unless"):
            if word in options:
                step.conditions[word], text = _condition(encoder, word, options[word])
                step.condition_text = f"{step.condition_text} {word} {text}".strip()
        if "unless" in options:
            self._check_unless(options["unless"])
        if "needs" in options:
            step.needs = _positions(encoder, "needs", options["needs"])
        if "after" in options:
            step.after = _positions(encoder, "after", options["after"])
            optional = (at for at in step.after if self.steps[at].optional)
            step.after_runs = [at for at in optional if self.steps[at].spec.kind is Kind.WORKFLOW]
        step.may_be_gap = bool(step.optional or step.conditions or step.needs)

    def _check(self, step: Step) -> None:
        spec, settings = step.spec, step.settings
        if len(self.steps) >= MAX_STEPS:
            raise too_many("steps in one layout")
        self._check_job(spec, settings)
        if limits_entered() > self._limits_around:
            raise UsageError(
                f"the step {spec.name} is laid out inside `current().limit(...)`, which will have "
                "ended before the step runs; set concurrency= on the step's job or on the workflow"
            )
        if undo := settings.step.get("undo"):
            self._check_job(undo._latest_spec, undo._settings)
            step.undo = undo_for(step, undo._latest_spec, undo._settings)

    def _check_job(self, spec: Spec, settings: Settings) -> None:
        if self._specs.get(spec.name) is not spec:
            raise UsageError(f"{spec.name} belongs to another App; define it on the workflow's")
        if settings.idempotency_key is not None or settings.connection is not None:
            raise UsageError(
                f"{spec.name}: a step takes no idempotency_key or connection; give them to the run"
            )

    def _check_blocks(self, position: int, step: Step, caller: FrameType) -> None:
        """Python's blocks end during the layout, so they cannot order or catch their steps."""
        layout = Layout.call.__code__
        if where := self._body.handler_around(caller, layout):
            self._inside_try[position] = where
        if not (where := self._body.block_ended_by(caller, layout)):
            self._last_in_block = position
        elif max(step.upstreams, default=-1) < self._last_in_block:
            self._too_early = self._too_early or UsageError(
                f"{where}: the step {step.name} is laid out as a `with` block ends, but would not "
                f"wait for {self.steps[self._last_in_block].name}; give it after=[...] with the "
                "block's steps, and give those optional=True if it must run when they fail"
            )

    def _check_unless(self, condition: object) -> None:
        source = meaning_of(condition) if isinstance(condition, Placeholder) else None
        if isinstance(source, Source) and not (source.path or source.comparison):
            step, label = self.steps[source.position], source.label
            if step.optional and not step.items:
                raise UsageError(
                    f"unless={label} can be read two ways, as that step is optional; to run if it "
                    f"failed, write when={label} == None, and to run if it succeeded with a false "
                    f"result, compare it, as in when={label} == False"
                )

    def _unique(self, wanted: str) -> str:
        name, names = wanted, self._names
        while name in names:
            names[wanted] += 1
            name = f"{wanted}#{names[wanted]}"
        names[name] = 1
        return name

    def _result(self, returned: Any) -> Wire:
        try:
            return Encoder(self).wire(returned, self.workflow.signature.result.annotation)
        except Unfit as unfit:
            raise UsageError(f"{self.workflow.name}: {unfit.within('result')}") from None

    def line_of(self, error: BaseException | None) -> str:
        """The user's line that the error came through last, or else the function's last."""
        frames, code = traceback.walk_tb(error.__traceback__ if error else None), self._body.code
        lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
        if not lines:
            lines = [max(line or 0 for *_, line in code.co_lines())]
        return f"{code.co_filename}:{lines[-1]}"


def too_many(what: str) -> UsageError:
    return UsageError(
        f"over {MAX_STEPS:,} {what}, which is the limit; "
        "give each step a batch, or split the work among nested workflows"
    )


def listed(items: Any) -> list[Any]:
    """The items of an `each`."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise Unfit(f"each() needs a list of items, not {type(items).__name__}")
    found = list(islice(items, MAX_STEPS + 1))
    if len(found) > MAX_STEPS:
        raise too_many("items in one each()")
    return found


def _items(encoder: Encoder, items: Any, item: Any) -> Wire:
    if isinstance(items, Placeholder):
        return encoder.wire(items, list[item] | Mapping[item, Any])
    wires = [encoder.part(value, at, item) for at, value in enumerate(listed(items))]
    if all(wire[0] == "value" for wire in wires):  # Each was checked alone, but they load as one.
        return ["value", f"[{','.join(wire[1] for wire in wires)}]"]
    return ["list", wires]


def _condition(encoder: Encoder, word: str, value: object) -> tuple[Wire, str]:
    if isinstance(value, bool):
        return ["value", "true" if value else "false"], str(value)
    if not (isinstance(value, Placeholder) and isinstance(source := meaning_of(value), Source)):
        raise UsageError(
            f"{word}= takes a bool, a placeholder or a comparison such as `step.total > 10`, "
            f"not {type(value).__name__}"
        )
    try:
        return encoder.wire(value, Any), source.label
    except Unfit as unfit:
        raise UsageError(f"{word}={source.label}: {unfit}") from None


def _positions(encoder: Encoder, word: str, steps: Any) -> list[int]:
    positions = []
    for step in steps if isinstance(steps, list | tuple) else [steps]:
        if not (isinstance(step, Placeholder) and isinstance(source := meaning_of(step), Source)):
            raise UsageError(
                f"{word}= takes a list of what .step() or each() returned, "
                f"not {type(step).__name__}"
            )
        positions.append(encoder.position(source))
    return positions


def _advice_for(error: TypeError | ValidationError) -> str | None:
    """For a placeholder that reached code which asks for a type rather than calling a method."""
    if isinstance(error, ValidationError):
        if any(isinstance(problem["input"], Placeholder) for problem in error.errors()):
            return f"{error.title}(...) was given a placeholder; write build({error.title}, ...)"
    elif Placeholder.__name__ in str(error):
        return f"a placeholder has no value yet ({error}); pass it to a step, or call resolve(...)"
    return None


def active_layout(what: str, instead: str = "use .enqueue(...) or .run(...)") -> Layout:
    layout: Layout | None = laying_out.get()
    if layout is None:
        raise UsageError(f"{what} only works inside an @app.workflow function; elsewhere {instead}")
    return layout


def refuse_during_layout(what: str, instead: str = "write .step(...)") -> None:
    if laying_out.get() is not None:
        raise UsageError(
            f"{what} cannot be used while a workflow is laid out, which may happen more than "
            f"once and must have no effects; {instead} instead"
        )
