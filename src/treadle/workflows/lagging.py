"""Noticing a read that is behind what the reader knows, so that it is tried again.

A store refuses to read from a replica. But after an unplanned failover, the new primary may lack
the last writes, and the old one may not know yet that it has been replaced. A step that seems
unfinished there must not pass for one that gave no result.
"""

from collections.abc import Iterable

from treadle.model.exchanges import Claim
from treadle.model.records import Record
from treadle.model.states import FINISHED, State
from treadle.stores import Store
from treadle.support.errors import StoreUnavailable


def check_ended(states: Iterable[str]) -> None:
    """For the states of steps that are known to have ended."""
    if not FINISHED.issuperset(states):
        raise _behind()


def record_of(claim: Claim, store: Store) -> Record:
    """It also raises for a claim that has been lost, whose outcome would be discarded anyway."""
    for record in store.get([claim.id]):
        if record.state == State.RUNNING and record.phase == claim.phase:
            return record
    raise _behind()


def _behind() -> StoreUnavailable:
    return StoreUnavailable("the store gave an old answer, as it may after a failover; try again")
