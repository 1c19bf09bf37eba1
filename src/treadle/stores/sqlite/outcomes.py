"""Storing the commonest outcome: the success of a job that nothing else depends on.

It changes no row but the job's own, and loading that would cost more than saving it does. Every
other outcome is for `Lifecycle`.
"""

from collections.abc import Sequence
from itertools import compress

from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.records import make_event
from treadle.model.states import State
from treadle.stores.sqlite.ledger import Ledger

_RUNNING, _SUCCEEDED = str(State.RUNNING), str(State.SUCCEEDED)
_NOTHING_MORE = ClaimOutcome("", 0, Verdict.SUCCEEDED)[4:]
"""The fields that follow the result, in an outcome that has nothing else to say."""


def settle_unattached(
    ledger: Ledger, worker: str, outcomes: Sequence[ClaimOutcome]
) -> Sequence[ClaimOutcome]:
    """Returns the outcomes that it has left."""
    bare = [x.verdict == _SUCCEEDED and x[4:] == _NOTHING_MORE for x in outcomes]
    ids = [outcome.id for outcome in compress(outcomes, bare) if outcome.id not in ledger.rows]
    if not (claims := ids and ledger.sql.json("unattached_claims", ids, worker)):
        return outcomes
    left, results = [], []
    for outcome, is_bare in zip(outcomes, bare, strict=True):
        claim = claims.pop(job_id := outcome.id, None)  # Only a job's first outcome may have it.
        if not (is_bare and claim and claim[0] == outcome.token):
            left.append(outcome)
            continue
        _, seq, kind, attempt, queue, name = claim
        results.append((seq, outcome.result))
        ledger.hints.append(job_id)
        ledger.moves.append((_RUNNING, _SUCCEEDED, queue, name, None))
        ledger.events.append(
            make_event((_SUCCEEDED, kind, job_id, name, attempt, None, None, None))
        )
    ledger.save_endings(results, _SUCCEEDED, None, claimed=False)
    return left
