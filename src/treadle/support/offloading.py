"""Blocking calls from a coroutine, on Treadle's own threads.

Treadle never uses the loop's default pool. That belongs to users' code, which may fill it, and a
job is not over until what it gave to that pool has returned.
"""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from treadle.support import system

T = TypeVar("T")


def offload(function: Callable[..., T], *args: object, slow: bool = False) -> asyncio.Future[T]:
    """Start the call on a thread, with the caller's context variables.

    A `slow` call is one that waits for jobs or hooks. It gets a thread of its own, because what it
    waits for may need the shared ones.
    """
    pool = ThreadPoolExecutor(1, "treadle-waiting") if slow else _shared_pool()
    future = pool.submit(contextvars.copy_context().run, function, *args)
    if slow:
        pool.shutdown(wait=False)
    return asyncio.wrap_future(future)


@cache
def _shared_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="treadle-offload")


system.at_fork(after_in_child=_shared_pool.cache_clear)  # Threads do not survive a fork.
