"""What the claims of one exchange need from other jobs of their runs, read together."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from treadle.model.exchanges import Claim, ClaimOutcome
from treadle.model.ids import expansion_of, step_id
from treadle.model.records import Ending, StoredEvent
from treadle.model.states import Kind, Phase, State
from treadle.stores import Store
from treadle.workflows.cache import Cache
from treadle.workflows.lagging import check_ended
from treadle.workflows.references import Reference, is_reference
from treadle.workflows.results import by_position, read_endings
from treadle.workflows.sharing import Shared
from treadle.workflows.wiring import sources

_FEW = 32
_AT_HAND = 2**20
"""The most bytes of results that a step's arguments are made from on the event loop."""
# Looking up an enum's member takes as long as a call.
_PREPARE, _RUN, _GATHER = Phase.PREPARE.value, Phase.RUN.value, Phase.GATHER.value
_JOB, _SUCCEEDED = Kind.JOB.value, State.SUCCEEDED.value


class Inputs:
    """The first claim to ask reads for all, in one round trip. One with many inputs reads its own.

    `outcomes` and `events` are those of the same exchange. The results that it stored, which in a
    chain are all that its claims want, are not read back. Those of earlier exchanges are, as a
    server that fails over may lose them and have the steps run again.
    """

    def __init__(
        self,
        store: Store,
        cache: Cache,
        claims: Sequence[Claim],
        outcomes: Sequence[ClaimOutcome] = (),
        events: Sequence[StoredEvent] = (),
    ) -> None:
        self.store = store
        self.cache = cache
        self._planning: list[Claim] = []
        self._provisional: dict[str, Reference] = {}
        self._wanted: dict[str, dict[int, str]] = {}
        """For each claim, the ids of the steps that it reads, by position."""
        for claim in [x for x in claims if x.parent or x.phase != _RUN]:
            self._note(claim)
        self._stored = _just_stored(outcomes, events) if self._planning or self._wanted else {}
        self._plans: dict[str, Any] = {}
        self._read: dict[str, Ending] | None = None
        self._lock = threading.Lock()
        cache.trim()

    def _note(self, claim: Claim) -> None:
        if claim.phase == _RUN:
            if is_reference(claim.payload) and (it := Reference.load(claim.payload)).provisional:
                self._provisional[claim.id] = it
                self._wanted[claim.id] = _ids(it.expansion_id, (at for at, _ in sources(it.wire)))
        elif claim.phase in (_PREPARE, _GATHER):
            self._planning.append(claim)
        else:  # A redrive. Under a stopped clock, a nested run's new ending could equal its old.
            self.cache.clear()

    # For attempts

    def read_ahead(self, items: Iterable[Claim]) -> None:
        """Read now, so that async jobs can make their arguments on the loop and need no thread.

        `items` are those items of an `each` that share arguments.
        """
        with suppress(Exception):  # Each claim will try again, and report what goes wrong.
            if self._provisional:
                self._endings()
            for item in {item.parent: item for item in items}.values():
                self.shared(item)

    def are_at_hand(self, claim: Claim, shares: bool) -> bool:
        """Whether the claim's arguments can be made without a read of the store."""
        if shares and (not (shared := self.cache.peek(expansion_of(claim.id))) or shared.refers):
            return False
        if claim.id not in self._provisional:
            return not is_reference(claim.payload)
        size, read = len(claim.payload), self._read or {}
        for job_id in self._wanted[claim.id].values():
            if not (step := read.get(job_id)) or step.result is None or step.kind != _JOB:
                return False
            size += step.result_size
        return size <= _AT_HAND and len(self._wanted[claim.id]) <= _FEW

    def provisional(self, claim: Claim) -> Reference | None:
        return self._provisional.get(claim.id)

    def shared(self, item: Claim) -> Shared:
        return self.cache.get(
            expansion_of(item.id), lambda: (shared := Shared(item, self.store), shared.size)
        )

    # For all phases

    def plan_of(self, claim: Claim) -> Any:
        """The wiring or plan of a claim that prepares or gathers. Ask only once."""
        self._endings()
        return self._plans.pop(claim.id)

    def steps_of(self, claim: Claim) -> dict[int, Ending]:
        """The steps that the claim reads, by position.

        An `each` looks only for items that did not succeed, so it may get none if all did.
        """
        read, ids = self._endings(), self._wanted[claim.id]
        if len(ids) <= _FEW:
            return by_position(ids, read)
        gathers_items = claim.kind == Kind.EACH and claim.phase == _GATHER
        if gathers_items and self._all_succeeded(claim.expansion_id):
            return {}
        return by_position(ids, read_endings(self.store, list(ids.values())))

    def wholly_succeeded(self, step: Ending) -> bool:
        """For an `each`, whether every item did."""
        if step.state != _SUCCEEDED or step.kind != Kind.EACH:
            return step.state == _SUCCEEDED

        def count() -> tuple[bool, int]:
            return self._all_succeeded(self.store.get([step.id])[0].expansion_id), 0

        return self.cache.get((step, "wholly succeeded"), count)

    def _all_succeeded(self, expansion_id: str | None) -> bool:
        check_ended(states := self.store.count_steps(expansion_id or "").keys())
        return states <= {State.SUCCEEDED}

    def _endings(self) -> dict[str, Ending]:
        if self._read is None:  # Later claims must not queue up for the lock.
            with self._lock:
                if self._read is None:
                    self._read = self._read_few()
                    self._planning, self._stored = [], {}
        return self._read

    def _read_few(self) -> dict[str, Ending]:
        stored = self._stored
        for claim in self._planning:
            plan = self._plans[claim.id] = from_json(claim.plan or claim.payload)
            wanted = self._wanted[claim.id] = _wanted(claim, plan)
            if claim.phase == _GATHER and claim.kind == Kind.WORKFLOW:
                _complete(stored, wanted, plan)
        few = (some for some in self._wanted.values() if len(some) <= _FEW)
        ids = dict.fromkeys(job_id for some in few for job_id in some.values())
        known = {job_id: stored[job_id] for job_id in ids if job_id in stored}
        return known | read_endings(self.store, [x for x in ids if x not in known])


def _just_stored(
    outcomes: Sequence[ClaimOutcome], events: Sequence[StoredEvent]
) -> dict[str, Ending]:
    """The plain steps that an exchange made succeed. An outcome with no event was discarded."""
    results = {outcome.id: outcome.result for outcome in outcomes}
    if len(results) < len(outcomes):  # A job has two, and its event does not say which counted.
        return {}
    return {
        job_id: Ending(
            job_id, name, kind, what, None, name, False, False, None, result, None, len(result)
        )
        for what, kind, job_id, name, *_ in events
        if what == _SUCCEEDED and kind == _JOB and job_id
        if (result := results.get(job_id)) and len(result) <= _AT_HAND
    }


def _complete(stored: dict[str, Ending], wanted: Mapping[int, str], plan: Any) -> None:
    """A run also looks at its steps' names, and at `ends_run`, neither of which an event has."""
    for position, job_id in wanted.items():
        if (step := stored.pop(job_id, None)) and plan.get("never_ends_early"):
            stored[job_id] = step._replace(step=plan["steps"][position])


def _wanted(claim: Claim, plan: Any) -> dict[int, str]:
    if claim.phase == _PREPARE:
        return _ids(expansion_of(claim.id), plan["inputs"])
    size = plan["size"] if claim.kind == Kind.EACH else len(plan.get("steps", ()))
    positions = plan.get("decisive") or range(size)
    if kept := plan.get("results"):
        positions = [at for at in positions if str(at) not in kept]
    return _ids(claim.expansion_id or "", positions)


def _ids(expansion_id: str, positions: Iterable[int]) -> dict[int, str]:
    return {position: step_id(expansion_id, position) for position in positions}
