"""One call of a batch job's function, and the outcome that each of its items gets."""

from collections.abc import Sequence
from typing import Any, cast

from treadle.jobs.batches import BatchSpec
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.states import Phase
from treadle.runtime.running_batch import RunningBatch
from treadle.serialization.signature import Arguments, AsCalled
from treadle.support.errors import ErrorInfo, InvalidResult
from treadle.support.text import counted
from treadle.worker.execution import Execution


def is_item(execution: Execution) -> bool:
    """Whether it is for a batch's function, and not for preparing a step or running an `each`."""
    claim = execution.claim
    return (
        execution.spec.is_batch and claim.phase == Phase.RUN and claim.kind == execution.spec.kind
    )


def as_one(executions: Sequence[Execution]) -> Execution:
    """What runs these, which are the items of a batch or else one job."""
    first = executions[0]
    return BatchCall(executions) if is_item(first) and not isinstance(first, BatchCall) else first


class BatchCall(Execution):
    """The call runs as any job does. An item that gets no outcome of its own gets the call's."""

    __slots__ = ("_called", "_decided", "_items")
    spec: BatchSpec

    def __init__(self, items: Sequence[Execution]) -> None:
        first = items[0]
        super().__init__(first.claim, first.registry, first.store, first.inputs, first.job.host)
        self.job = RunningBatch([item.job for item in items])
        self._items = items
        self._called = items
        """The items that the function gets: all but those whose argument could not be made."""
        self._decided: dict[Execution, ClaimOutcome] = {}
        for item in items:
            item.call = self
        self.stop()

    @property
    def members(self) -> Sequence[Execution]:
        return self._called

    def stop(self) -> None:
        """Cancelling an item discards only its result, unless no other is wanted either."""
        if all(item.stopped for item in reversed(self._items)):
            super().stop()

    def endings(self, outcome: ClaimOutcome) -> list[tuple[Execution, ClaimOutcome]]:
        # A child's death proves nothing against any one of several items.
        if outcome.verdict == Verdict.CRASHED and len(self._called) > 1:
            outcome = outcome._replace(verdict=Verdict.SUSPECTED)
        error = self.take_error()
        for item in self._items:
            item.call = None
            if item not in self._decided:
                item.error = error
                self._decided[item] = outcome._replace(id=item.claim.id, token=item.claim.token)
        return [(item, self._decided[item]) for item in self._items]

    def adopt(self, outcomes: Sequence[ClaimOutcome]) -> ClaimOutcome:
        self._decided.update(zip(self._called, outcomes, strict=True))
        return self.outcome(Verdict.SUCCEEDED)

    def _refers(self) -> bool:
        return any(item._refers() for item in self._items)

    def fill_in_for_child(self) -> ClaimOutcome | None:
        """An item that cannot be filled in ends alone, and is not sent to the child."""
        self._decided = {item: end for item in self._items if (end := item.fill_in_for_child())}
        self._called = [item for item in self._items if item not in self._decided]
        return None if self._called else self.outcome(Verdict.FAILED)

    def arguments(self) -> Arguments:
        """An item whose argument cannot be loaded fails alone, and is left out of the call."""
        parameter, values = self.spec.signature.parameter, []
        for item in self._items:
            try:
                values.append(item.arguments()[parameter])
            except Exception as error:
                self._decided[item] = item._without_arguments(error)
        self._called = [item for item in self._items if item not in self._decided]
        if not self._called:
            raise LookupError("no item is left to call the function with")
        return AsCalled({parameter: values}, positional=1)

    def returned(self, value: object) -> ClaimOutcome:
        if self.stopped:
            return self.outcome(Verdict.RELEASED)
        try:
            results = self._results_in(value)
        except InvalidResult as error:
            return self.raised(error)
        if self.spec.on_results:
            self.spec.on_results(results)
        for item, result in zip(self._called, results, strict=True):
            failed = isinstance(result, BaseException)
            self._decided[item] = item.raised(result) if failed else item.returned(result)
        return self.outcome(Verdict.SUCCEEDED)

    def _results_in(self, value: object) -> Sequence[Any]:
        count = len(self._called)
        if value is None and self.spec.signature.may_return_none:
            return [None] * count
        is_array = type(value).__module__ == "numpy" and getattr(value, "ndim", 0) > 0
        if not (is_array or isinstance(value, list | tuple)):
            raise InvalidResult(
                f"{self.spec.name} returned {type(value).__name__}; return a list with a result "
                "for each item, or annotate it with `-> None`"
            )
        if len(results := cast(Sequence[Any], value)) != count:
            raise InvalidResult(
                f"{self.spec.name} returned {counted(len(results), 'result')} for "
                f"{counted(count, 'item')}; return one for each, in order, with an exception in "
                "the place of an item that failed"
            )
        return results

    def retry_or_fail(self, error: BaseException, info: ErrorInfo) -> ClaimOutcome:
        """Each item has its own policy, and its own count of failures."""
        for item in self._called:
            item.error = error
            self._decided[item] = item.retry_or_fail(error, info)
        return self.outcome(Verdict.FAILED)
