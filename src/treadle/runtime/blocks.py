"""The blocks that a job can open with `with` or `async with`: limits and spans."""

import asyncio
import json
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Self, TypeAlias

from treadle.jobs.keys import key as gate_key
from treadle.model.exchanges import Claim
from treadle.model.ids import new_id
from treadle.model.records import Gate
from treadle.runtime.waiting import refuse_on_worker_loop
from treadle.stores import Store
from treadle.support.errors import JobCancelled, StoreUnavailable, UsageError
from treadle.support.offloading import offload
from treadle.support.stragglers import Stragglers
from treadle.support.text import checked_count

Emit: TypeAlias = Callable[[str, Mapping[str, object]], None]

_inside: ContextVar[tuple[str, ...]] = ContextVar("treadle_limits", default=())
"""The keys of the blocks that enclose the running code."""


def limits_entered() -> int:
    """How many `current().limit(...)` blocks the calling code is inside."""
    return len(_inside.get())


def block_name(key: str) -> object:
    """What `current().limit(...)` was given, from its gate's key. A long one was cut short."""
    text = key.split(":", 2)[2]
    with suppress(ValueError):
        return json.loads(text)
    return text


class Limit:
    """A block from `current().limit(...)`. Its slot is freed when it ends, or the attempt does."""

    def __init__(
        self,
        key: str,
        size: int,
        claim: Claim | None,
        store: Store | None,
        emit: Emit,
        cancelled: Callable[[], bool],
    ) -> None:
        self._gate = Gate(gate_key("block", "limit", key), checked_count(size, "n"))
        self._claim = claim
        self._store = store
        self._emit = emit
        self._cancelled = cancelled
        self._holders: list[str] = []

    def __enter__(self) -> None:
        refuse_on_worker_loop("`with current().limit(...)`", "use `async with`")
        holder, pauses = new_id(), self._pauses()
        while not self._acquire(holder):
            time.sleep(next(pauses))
        self._entered(holder)

    def __exit__(self, *_: object) -> None:
        self._release(self._left())

    async def __aenter__(self) -> None:
        holder, pauses = new_id(), self._pauses()
        while True:
            asking = offload(self._acquire, holder)
            try:
                if await asyncio.shield(asking):
                    break
            except asyncio.CancelledError:  # The request goes on, and may yet win a slot.
                if await asking:
                    await offload(self._release, holder)
                raise
            await asyncio.sleep(next(pauses))
        self._entered(holder)
        Stragglers().begin()

    async def __aexit__(self, *_: object) -> None:
        holder = self._left()
        try:
            await Stragglers.end().wait()
        finally:
            await offload(self._release, holder)

    def _entered(self, holder: str) -> None:
        self._holders.append(holder)
        _inside.set((*_inside.get(), self._gate.key))

    def _left(self) -> str:
        _inside.set(_inside.get()[:-1])
        return self._holders.pop()

    def _pauses(self) -> Iterator[float]:
        if _inside.get().count(self._gate.key) >= self._gate.size:
            raise UsageError(
                f"this code is already inside every slot of {self._gate.key}, and would wait for "
                "itself; enter the limit once"
            )
        self._emit("limit.reached", {"key": self._gate.key})
        pause = 0.002
        while not self._cancelled():
            yield pause * random.uniform(0.5, 1)
            pause = min(pause * 2, 0.1)
        raise JobCancelled(f"the job was stopped while it waited for {self._gate.key}")

    def _acquire(self, holder: str) -> bool:
        if not (self._claim and self._store):
            return True
        with suppress(StoreUnavailable):
            if self._store.acquire(self._claim.id, self._claim.token, self._gate, holder):
                self._emit("limit.acquired", {"key": self._gate.key})
                return True
        return False

    def _release(self, holder: str) -> None:
        while self._claim and self._store:
            try:
                self._store.release(self._claim.id, self._gate.key, holder)
            except StoreUnavailable:
                if self._cancelled():
                    return
                time.sleep(0.25)
            else:
                self._emit("limit.released", {"key": self._gate.key})
                return


class Span:
    """A timed block, from `current().span(...)`. Leaving it emits a `span` event."""

    def __init__(self, name: str, fields: Mapping[str, object], emit: Emit) -> None:
        self._data = {**fields, "name": name}
        self._emit = emit

    def __enter__(self) -> Self:
        self._began = time.perf_counter()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        data = {**self._data, "duration": round(time.perf_counter() - self._began, 6)}
        self._emit("span", data | ({"raised": kind.__name__} if kind else {}))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)
