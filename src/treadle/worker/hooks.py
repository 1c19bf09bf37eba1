"""Entering users' context managers, sync or async, from a loop or from a thread."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
)
from typing import Any

from treadle.jobs.lifespans import AnyManager
from treadle.support.errors import UsageError


async def enter_async(stack: AsyncExitStack, manager: AnyManager) -> None:
    """No hook can swallow an error: what its exit returns is ignored."""
    if isinstance(manager, AbstractAsyncContextManager):
        await manager.__aenter__()

        async def leave(*error: Any) -> None:
            await manager.__aexit__(*error)

        stack.push_async_exit(leave)
    else:
        _enter_plain(stack, manager)


def _enter_plain(stack: ExitStack | AsyncExitStack, manager: Any) -> None:
    if not isinstance(manager, AbstractContextManager):
        raise UsageError(
            f"a hook of the app gave {manager!r}; have it `yield` once, or return a context manager"
        )
    manager.__enter__()

    def leave(*error: Any) -> None:
        manager.__exit__(*error)

    stack.push(leave)


def enter_blocking(stack: ExitStack, manager: AnyManager, loop: asyncio.AbstractEventLoop) -> None:
    """An async manager runs on `loop`, where the worker's resources live, in one task from its
    entry to its exit. The context variables that it sets are copied to this thread."""
    if isinstance(manager, AbstractContextManager):
        _enter_plain(stack, manager)
        return
    contexts = OpenContexts(lambda inner: enter_async(inner, manager), loop)
    for variable, value in contexts.entered.result().items():
        variable.set(value)
    stack.push(lambda _, error, __: contexts.leave(error).result())


def wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[Any]) -> Any:
    """Await it on `loop`, with this thread's context variables, and block until it ends."""
    ended: Future[Any] = Future()

    async def relay() -> None:
        try:
            ended.set_result(await awaitable)
        except BaseException as error:  # A `SystemExit` would otherwise stop the loop.
            ended.set_exception(error)

    asyncio.run_coroutine_threadsafe(relay(), loop).result()
    return ended.result()


class OpenContexts:
    """Async context managers that one task keeps open until `leave`, which any thread may call."""

    def __init__(
        self, enter: Callable[[AsyncExitStack], Awaitable[None]], loop: asyncio.AbstractEventLoop
    ) -> None:
        self.entered: Future[contextvars.Context] = Future()
        self._leaving: Future[BaseException | None] = Future()
        self._left = asyncio.run_coroutine_threadsafe(self._hold(enter), loop)

    def leave(self, error: BaseException | None = None) -> Future[None]:
        self._leaving.set_result(error)
        return self._left

    async def _hold(self, enter: Callable[[AsyncExitStack], Awaitable[None]]) -> None:
        stack = AsyncExitStack()
        error: BaseException | None
        try:
            await enter(stack)
        except BaseException as failure:
            error = failure
        else:
            self.entered.set_result(contextvars.copy_context())
            error = await asyncio.shield(asyncio.wrap_future(self._leaving))
        try:
            await stack.__aexit__(*_details(error))
        finally:
            if not self.entered.done():
                self.entered.set_exception(error)


def _details(error: BaseException | None) -> tuple[Any, Any, Any]:
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)
