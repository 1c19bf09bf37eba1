"""The results of a run's steps, read from the store when they are wanted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from treadle.jobs.codec import plain
from treadle.jobs.spec import Spec
from treadle.jobs.values import Unfit
from treadle.model.ids import child_id
from treadle.model.records import Ending
from treadle.model.states import State
from treadle.stores import Store
from treadle.workflows.wiring import GAP

_PAGE = 1000


def endings(store: Store, brood: str, positions: Sequence[int]) -> Iterator[Ending]:
    for start in range(0, len(positions), _PAGE):
        ids = [child_id(brood, position) for position in positions[start : start + _PAGE]]
        found = store.endings(ids)
        if len(found) != len(ids):
            raise LookupError("the run has been laid out anew or deleted")
        yield from found


class Results:
    """Called with a step's position, it gives the step's result or `GAP`."""

    def __init__(self, steps: Iterable[tuple[int, Ending]], specs: Mapping[str, Spec]) -> None:
        self._steps = dict(steps)
        self._specs = specs
        self._values: dict[int, Any] = {}

    def succeeded(self, position: int) -> bool:
        return self._steps[position].state == State.SUCCEEDED

    def __call__(self, position: int) -> Any:
        if position not in self._values:
            found = self.succeeded(position)
            self._values[position] = self._load(self._steps[position]) if found else GAP
        return self._values[position]

    def _load(self, step: Ending) -> Any:
        """If this worker does not know the step's job, its consumer's annotation types it."""
        document, spec = step.result or "null", self._specs.get(step.name)
        try:
            return spec.result_codec(step.kind).load(document) if spec else plain(document)
        except Unfit as unfit:
            raise Unfit(f"the stored result of step {step.step} no longer fits ({unfit})") from None
