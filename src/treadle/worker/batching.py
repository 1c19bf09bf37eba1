"""Gathering the claimed items of batch jobs into calls."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

from treadle.jobs.batches import BatchSpec
from treadle.model.exchanges import Cap
from treadle.model.states import SUSPECT_FROM
from treadle.runtime.registry import Registry
from treadle.worker.batch_call import BatchCall, is_item
from treadle.worker.execution import Execution


@dataclass(eq=False)
class _Filling:
    due: float
    items: list[Execution] = field(default_factory=list)


class Batcher:
    """A call takes its slot with its first item. It is then *filling*, and further items need no
    slot. Only the dispatcher's thread changes this."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.filling: dict[BatchSpec, _Filling] = {}
        self.in_use = False
        self.has_grown = False
        """Whether the last claim added to a call that still has room."""

    def admit(self, claimed: list[Execution]) -> list[Execution]:
        """Keep the items, and return the rest with the calls that are now full."""
        if not (self.in_use or any(execution.spec.is_batch for execution in claimed)):
            return claimed
        self.in_use, ready, grown = True, [], set()
        for execution in claimed:
            # An item that may have killed a process runs alone, so that it fails no other.
            claim, spec = execution.claim, cast(BatchSpec, execution.spec)
            if not is_item(execution) or claim.suspicion >= SUSPECT_FROM or claim.crashes:
                ready.append(execution)
                continue
            if spec not in self.filling:
                self.filling[spec] = _Filling(time.monotonic() + spec.wait)
            self.filling[spec].items.append(execution)
            grown.add(spec)
            if len(self.filling[spec].items) == spec.size:
                ready.append(BatchCall(self.filling.pop(spec).items))
        self.has_grown = not grown.isdisjoint(self.filling)
        return ready

    def one_per_slot(self, executions: Iterable[Execution]) -> Iterable[Execution]:
        """With the items of each call counted once. Safe from any thread."""
        if not self.in_use:
            return executions
        joined = {item for filling in list(self.filling.values()) for item in filling.items[1:]}
        return {x.call or x for x in executions if x not in joined}

    def rooms(self) -> list[Cap]:
        """How many more items each filling call takes, under any of its job's names."""
        specs, aliases = self._registry.specs, self._registry.aliases
        return [
            Cap(
                frozenset([spec.name, *(name for name in aliases if specs[name] is spec)]),
                spec.size - len(filling.items),
            )
            for spec, filling in self.filling.items()
        ]

    def take_stopped(self) -> list[Execution]:
        """Remove the items that were cancelled while they waited."""
        stopped = []
        for spec, filling in list(self.filling.items()):
            stopped += [item for item in filling.items if item.stopped]
            filling.items = [item for item in filling.items if not item.stopped]
            if not filling.items:
                del self.filling[spec]
        return stopped

    def take_due(self, *, everything: bool) -> Sequence[Execution]:
        """The calls that have waited long enough."""
        now = math.inf if everything else time.monotonic()
        due = [spec for spec, filling in self.filling.items() if filling.due <= now]
        return [BatchCall(self.filling.pop(spec).items) for spec in due]

    def due_in(self) -> float:
        return min((x.due for x in self.filling.values()), default=math.inf) - time.monotonic()
