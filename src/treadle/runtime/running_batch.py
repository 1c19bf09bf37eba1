"""What `current()` is a view of, inside one call of a batch job."""

from collections.abc import Mapping, Sequence

from treadle.jobs.keys import digest
from treadle.jobs.options import dump_stored, load_stored
from treadle.model.exchanges import ProgressUpdate
from treadle.runtime.running import Progress, RunningJob


class RunningBatch(RunningJob):
    """Its progress and log lines go to every item. Its claim is the first item's, less whatever
    another item does not share, so that no item is taken for another's tenant or run."""

    __slots__ = ("_items",)
    is_batch = True

    def __init__(self, items: Sequence[RunningJob]) -> None:
        self._items = {item.id: item for item in items}
        claims = [item.claim for item in items if item.claim]
        stored = [load_stored(options) for options in {claim.options for claim in claims}]
        first, *others = (set(options.get("metadata", {}).items()) for options in stored)
        shared: dict[str, object] = {"metadata": dict(first.intersection(*others))}
        if (ticks := {options.get("tick") for options in stored}) != {None}:
            shared["tick"] = ticks.pop() if len(ticks) == 1 else None
        claim = claims[0]._replace(
            attempt=max(claim.attempt for claim in claims),
            execution=max(claim.execution for claim in claims),
            root=claims[0].root if len({claim.root for claim in claims}) == 1 else None,
            options=dump_stored(shared),
        )
        super().__init__(claim, items[0].store, items[0].host)

    @property
    def id(self) -> str:
        """It is the same only for the same items, so it is safe as an idempotency key."""
        return digest(" ".join(self._items))

    def set_progress(self, progress: Progress) -> None:
        for item in self._items.values():
            item.set_progress(progress)

    def add_line(self, line: object) -> None:
        for item in self._items.values():
            item.add_line(line)

    def add_event(self, what: str, data: Mapping[str, object]) -> None:
        next(iter(self._items.values())).add_event(what, data)

    def relay(self, update: ProgressUpdate) -> None:
        if item := self._items.get(update.id):
            item.relay(update)
