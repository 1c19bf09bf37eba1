"""The claims of a worker as a whole: checking them against its own list, and giving them up."""

from collections.abc import Sequence

from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.stores.sqlite.lifecycle import Lifecycle


def release_strays(life: Lifecycle, worker: str, active: Sequence[tuple[str, int]]) -> None:
    """Take back the claims that never reached the worker."""
    claims = {(job_id, token) for job_id, token, _ in life.ledger.sql.json("claims_of", worker)}
    if strays := claims.difference(active):
        life.settle(worker, [ClaimOutcome(*claim, Verdict.UNSTARTED) for claim in sorted(strays)])


def revoked(
    life: Lifecycle, worker: str, active: Sequence[tuple[str, int]]
) -> list[tuple[str, int]]:
    """Those of the worker's claims whose outcome is no longer wanted."""
    claims = life.ledger.sql.json("claims_of", worker)
    wanted = {(job_id, token) for job_id, token, running in claims if running}
    return [claim for claim in active if claim not in wanted]


def retire(life: Lifecycle, worker: str, *, crashed: bool) -> None:
    unexpected = crashed and not life.ledger.sql.value("is_stopping", worker)
    verdict = Verdict.SUSPECTED if unexpected else Verdict.RELEASED
    claims = life.ledger.sql.json("claims_of", worker)
    life.settle(worker, [ClaimOutcome(job_id, token, verdict) for job_id, token, _ in claims])
    life.ledger.sql.run("forget_worker", worker)
