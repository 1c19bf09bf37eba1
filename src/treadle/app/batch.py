"""Functions that `App.batch` has decorated."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol, Self, TypeVar, Unpack, cast, overload

from treadle.app.job import Job
from treadle.jobs.batches import BatchSpec
from treadle.jobs.options import CallOptions
from treadle.support.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")


class Batch(Job[[T], R]):
    """A job whose function takes many items at once. `@app.batch` makes one.

    `enqueue`, `bind`, `step` and `run` take one item, and give that item's result. A plain call
    takes the list, as the function does.
    """

    def using(self, **options: Unpack[CallOptions]) -> Self:
        """As `Job.using`, but an item can have no `timeout` of its own."""
        if "timeout" in options:
            raise UsageError(
                f"{self.name} is a batch, whose timeout is for a whole call; "
                "give timeout= to @app.batch instead"
            )
        other = super().using(**options)
        if "concurrency" in options:
            cast(BatchSpec, self._spec).check_concurrency(other._settings.step["concurrency"])
        return other

    def __call__(self, items: list[T], /) -> list[R]:  # type: ignore[override]
        """Call the plain function, here and now."""
        return cast(list[R], super().__call__(cast(T, items)))


class AsyncBatch(Batch[T, R]):
    """A batch made from an `async def`. Only a plain call differs: it is awaited."""

    def __call__(self, items: list[T], /) -> Coroutine[None, None, list[R]]:  # type: ignore[override]
        return cast(Coroutine[None, None, list[R]], super().__call__(items))


class BatchDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[list[T]], Coroutine[Any, Any, None]], /
    ) -> AsyncBatch[T, None]: ...
    @overload
    def __call__(
        self, function: Callable[[list[T]], Coroutine[Any, Any, Sequence[R | Exception]]], /
    ) -> AsyncBatch[T, R]: ...
    @overload
    def __call__(self, function: Callable[[list[T]], None], /) -> Batch[T, None]: ...
    @overload
    def __call__(
        self, function: Callable[[list[T]], Sequence[R | Exception]], /
    ) -> Batch[T, R]: ...
