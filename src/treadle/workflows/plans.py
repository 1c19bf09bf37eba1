"""What a run remembers between its claims."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from pydantic_core import from_json

from treadle.model.ids import step_id
from treadle.model.records import Document, Ending, Record
from treadle.model.states import Kind, State
from treadle.support.documents import as_json
from treadle.workflows.wiring import Wire

_LONGEST_KEPT = 128


class Undo(NamedTuple):
    """The job that undoes a step, and where its arguments come from."""

    job: str
    kind: str
    queue: str
    priority: int | None
    options: Mapping[str, Any]
    parameters: Sequence[str]
    """Those that are filled from the step's arguments and result."""
    defaults: Mapping[str, Document]
    """The step's defaults, for those that it was not given."""


class Call(NamedTuple):
    """How a workflow's function laid out a step."""

    job: str = ""
    turn: int = 0
    """How many `resolve`s came before it."""
    upstreams: Sequence[int] = ()
    digests: Mapping[str, str] = {}
    """Of each argument, so that a later call can be held to the same ones."""
    undo: Sequence[Any] | None = None
    """The fields of an `Undo`."""


class Resolve(NamedTuple):
    """One `resolve` in a workflow's function."""

    wanted: Sequence[int]
    """The positions of the steps that it waits for."""
    cause: int | None = None
    """The step for whose failure it raised. More may fail later, and it must raise the same."""
    caught: bool = False


class Stop(NamedTuple):
    """Why a run will not succeed. With neither an `error` nor a cancel, its steps tell why."""

    error: Document | None = None
    cancelled: str | None = None
    may_retry: bool = True


@dataclass
class Plan:
    """A run's `plan` document. Fields that have their defaults are not stored."""

    steps: list[str] = field(default_factory=list)
    """The names, by position."""
    result: Wire | None = None
    """What the function returned, once it has."""
    never_ends_early: bool = False
    """Whether it is known that no step has `ends_run`. A plan of format 1 does not say."""
    decisive: list[int] = field(default_factory=list)
    """The steps that no other waits for, and those that the result reads. If they have succeeded,
    the run need not look at the rest. Only a run without `calls` that never ends early has them."""
    calls: list[Call | None] = field(default_factory=list)
    """By position, with `None` for an undo or a retired step."""
    replays: bool = False
    """Whether the function has called `resolve`, and so is called again."""
    resolves: list[Resolve] = field(default_factory=list)
    results: dict[str, Document] = field(default_factory=dict)
    """Short results that have been resolved, by position, so that no turn reads them again."""
    copies: dict[str, Any] = field(default_factory=dict)
    """If it does not replay, each `NewStep` that a redrive may have to make again, by position."""
    watching: bool = False
    """Whether a failure matters at once, rather than when all the steps have ended."""
    doomed: bool = False
    """Whether it is known to fail, and has cancelled what it should."""
    stop: Stop | None = None
    held: str | None = None
    """How the function's last call differed from the earlier ones."""
    rechecks: int = 0
    """How often in a row it has woken itself to look again."""
    undos_from: int | None = None
    """Once it has begun to undo, the position of the first undo."""
    undone: list[str] = field(default_factory=list)
    """The ids of the steps, at any depth, for which it has ever laid out an undo."""
    entered: list[str] = field(default_factory=list)
    """The ids of the nested runs that those steps are in."""
    retired: list[int] = field(default_factory=list)
    """The positions of the steps that a redrive has replaced, and of their undos."""

    @classmethod
    def load(cls, document: Document | None) -> Self:
        return cls.of(from_json(document or "{}"))

    @classmethod
    def of(cls, parsed: Mapping[str, Any]) -> Self:
        plan = cls(**{name: value for name, value in parsed.items() if name in _FIELDS})
        plan.calls = [call and Call(*call) for call in plan.calls]
        plan.resolves = [Resolve(*resolve) for resolve in plan.resolves]
        plan.stop = plan.stop and Stop(*plan.stop)
        return plan

    def dump(self) -> Document:
        members = {name: value for name, value in vars(self).items() if value != _EMPTY[name]}
        # Plain tuples are written several times faster than named ones.
        members["steps"] = self.steps
        if self.calls:
            members["calls"] = [call and tuple(call) for call in self.calls]
        if self.resolves:
            members["resolves"] = list(map(tuple, self.resolves))
        return as_json(members)

    @classmethod
    def of_run(cls, job: Record) -> Self:
        """An empty one for any job but a workflow's run."""
        return cls.load(job.plan if job.kind == Kind.WORKFLOW else None)

    @property
    def own_positions(self) -> Sequence[int]:
        """Those of the steps that the function laid out, and that still count."""
        return self.live(len(self.steps) if self.undos_from is None else self.undos_from)

    def live(self, size: int) -> Sequence[int]:
        """The positions below `size`, but for those that are retired."""
        retired = set(self.retired)
        return [at for at in range(size) if at not in retired] if retired else range(size)

    def sample(self, size: int, most: int) -> Sequence[int]:
        """The positions to show of a long run: its last, if it grows, and otherwise its first."""
        grows = self.replays or bool(self.undo_positions)
        return self.live(size)[-most:] if grows else self.live(size)[:most]

    @property
    def caught(self) -> list[tuple[int, Sequence[int]]]:
        """The turn and the steps of each `resolve` whose failure the function caught."""
        return [(turn, list(one.wanted)) for turn, one in enumerate(self.resolves) if one.caught]

    @property
    def undo_positions(self) -> range:
        return range(0) if self.undos_from is None else range(self.undos_from, len(self.steps))

    def keep_results(self, steps: Mapping[int, Ending]) -> None:
        """Only plain jobs' are kept, as a nested run that has succeeded may yet be redriven."""
        for position, step in steps.items():
            is_final = step.state == State.SUCCEEDED and step.kind == Kind.JOB and not step.ends_run
            if is_final and step.result and step.result_size <= _LONGEST_KEPT:
                self.results[str(position)] = step.result

    def kept_endings(self, expansion_id: str) -> dict[int, Ending]:
        """Those of the steps whose results are kept, as far as a run looks at them."""
        job, succeeded = Kind.JOB.value, State.SUCCEEDED.value
        return {
            (at := int(key)): Ending(
                step_id(expansion_id, at), self.call(at).job, job, succeeded, None, self.steps[at],
                False, False, None, result, None, len(result),
            )
            for key, result in self.results.items()
        }  # fmt: skip

    def call(self, position: int) -> Call:
        return (self.calls[position] if position < len(self.calls) else None) or Call()

    def upstream_of(self, positions: Iterable[int]) -> set[int]:
        """These steps, and all that they wait for at any remove."""
        found, waiting = set(), list(positions)
        while waiting:
            if (position := waiting.pop()) not in found:
                found.add(position)
                waiting += self.call(position).upstreams
        return found


_FIELDS = frozenset(one.name for one in fields(Plan))
_EMPTY = vars(Plan())
