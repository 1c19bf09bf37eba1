"""`ensure` for many calls, a bounded number at a time."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import aclosing, closing
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from treadle.ensuring.pool import Pool
from treadle.ensuring.runtimes import OnLoop
from treadle.ensuring.single import EnsureOptions, Outcome, Policy
from treadle.support.text import checked_count

T = TypeVar("T")
Function: TypeAlias = Callable[[], Any]
AnyIterable: TypeAlias = Iterable[T] | AsyncIterable[T]
Task: TypeAlias = asyncio.Task[Outcome[Any]]
Numbered: TypeAlias = tuple[int, Outcome[Any]]

CONCURRENCY = 10
_AHEAD = 16
"""How many calls are queued for each thread, so that it need not wait for the caller."""


class _Window:
    """The tasks that have started and whose outcomes have not been given out."""

    def __init__(self, size: int, ordered: bool) -> None:
        self.calls: dict[Task, int] = {}
        self._size = checked_count(size, "concurrency")
        self._ordered = ordered
        self._added = 0

    def add(self, call: Task) -> bool:
        """Returns whether it is now full."""
        self.calls[call] = self._added
        self._added += 1
        return len(self.calls) >= self._size

    @property
    def awaited(self) -> list[Task]:
        return [next(iter(self.calls))] if self._ordered else list(self.calls)

    def take(self, done: Iterable[Task]) -> Numbered:
        call = min(done, key=self.calls.__getitem__)
        return self.calls.pop(call), call.result()


def _stream(
    functions: Iterable[Function], policy: Policy, concurrency: int, ordered: bool, ahead: int = 1
) -> Generator[Numbered, None, None]:
    """It reads at most `concurrency * ahead` functions beyond the outcomes that it has given."""
    with closing(Pool(policy, checked_count(concurrency, "concurrency"))) as pool:
        for function in functions:
            pool.add(function)
            if pool.added - pool.taken >= concurrency * ahead:
                yield pool.take(ordered)
        while pool.taken < pool.added:
            yield pool.take(ordered)


async def _astream(
    functions: AnyIterable[Function], policy: Policy, window: _Window
) -> AsyncGenerator[Numbered, None]:
    async def take() -> Numbered:
        done, _ = await asyncio.wait(window.awaited, return_when=asyncio.FIRST_COMPLETED)
        return window.take(done)

    try:
        async for function in _each_of(functions):
            if window.add(asyncio.create_task(policy.run(function, OnLoop()))):
                yield await take()
        while window.calls:
            yield await take()
    finally:
        for task in window.calls:
            task.cancel()
        await asyncio.gather(*window.calls, return_exceptions=True)


async def _each_of(items: AnyIterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


def _in_order(numbered: Iterable[Numbered], policy: Policy) -> list[Outcome[Any]]:
    return [policy.checked(outcome) for _, outcome in sorted(numbered)]


@overload
def ensure_all(
    fns: Iterable[Callable[[], Awaitable[T]]],
    concurrency: int = CONCURRENCY,
    **options: Unpack[EnsureOptions],
) -> list[Outcome[T]]: ...
@overload
def ensure_all(
    fns: Iterable[Callable[[], T]], concurrency: int = CONCURRENCY, **options: Unpack[EnsureOptions]
) -> list[Outcome[T]]: ...
def ensure_all(
    fns: Iterable[Function], concurrency: int = CONCURRENCY, **options: Unpack[EnsureOptions]
) -> list[Outcome[Any]]:
    """`ensure` each function, `concurrency` at a time, and return the outcomes in input order.

    One failure does not stop the rest. With `raises`, the first error is raised once all have
    ended.
    """
    policy = Policy(options)
    return _in_order(_stream(fns, policy, concurrency, False, _AHEAD), policy)


@overload
async def aensure_all(
    fns: AnyIterable[Callable[[], Awaitable[T]]],
    concurrency: int = CONCURRENCY,
    **options: Unpack[EnsureOptions],
) -> list[Outcome[T]]: ...
@overload
async def aensure_all(
    fns: AnyIterable[Callable[[], T]],
    concurrency: int = CONCURRENCY,
    **options: Unpack[EnsureOptions],
) -> list[Outcome[T]]: ...
async def aensure_all(
    fns: AnyIterable[Function], concurrency: int = CONCURRENCY, **options: Unpack[EnsureOptions]
) -> list[Outcome[Any]]:
    """As `ensure_all`, on the running loop. `fns` may be an async iterable."""
    policy = Policy(options)
    stream = _astream(fns, policy, _Window(concurrency, ordered=False))
    return _in_order([numbered async for numbered in stream], policy)


@overload
def ensure_all_streamed(
    fns: Iterable[Callable[[], Awaitable[T]]],
    concurrency: int = CONCURRENCY,
    *,
    ordered: bool = True,
    **options: Unpack[EnsureOptions],
) -> Iterator[Outcome[T]]: ...
@overload
def ensure_all_streamed(
    fns: Iterable[Callable[[], T]],
    concurrency: int = CONCURRENCY,
    *,
    ordered: bool = True,
    **options: Unpack[EnsureOptions],
) -> Iterator[Outcome[T]]: ...
def ensure_all_streamed(
    fns: Iterable[Function],
    concurrency: int = CONCURRENCY,
    *,
    ordered: bool = True,
    **options: Unpack[EnsureOptions],
) -> Iterator[Outcome[Any]]:
    """As `ensure_all`, but yield the outcomes, never more than `concurrency` calls ahead.

    With `ordered=False`, each comes as soon as it is ready.
    """
    policy = Policy(options)
    with closing(_stream(fns, policy, concurrency, ordered)) as stream:
        for _, outcome in stream:
            yield policy.checked(outcome)


@overload
def aensure_all_streamed(
    fns: AnyIterable[Callable[[], Awaitable[T]]],
    concurrency: int = CONCURRENCY,
    *,
    ordered: bool = True,
    **options: Unpack[EnsureOptions],
) -> AsyncIterator[Outcome[T]]: ...
@overload
def aensure_all_streamed(
    fns: AnyIterable[Callable[[], T]],
    concurrency: int = CONCURRENCY,
    *,
    ordered: bool = True,
    **options: Unpack[EnsureOptions],
) -> AsyncIterator[Outcome[T]]: ...
async def aensure_all_streamed(
    fns: AnyIterable[Function],
    concurrency: int = CONCURRENCY,
    *,
    ordered: bool = True,
    **options: Unpack[EnsureOptions],
) -> AsyncIterator[Outcome[Any]]:
    """As `ensure_all_streamed`, for `async for`. `fns` may be an async iterable."""
    policy = Policy(options)
    async with aclosing(_astream(fns, policy, _Window(concurrency, ordered))) as stream:
        async for _, outcome in stream:
            yield policy.checked(outcome)
