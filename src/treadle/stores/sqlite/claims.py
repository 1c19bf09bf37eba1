"""Choosing the next jobs for a worker, and starting them."""

from collections import deque

from treadle.model.records import Claim, Fact, Scope
from treadle.model.states import ATTEMPT_PHASES, State
from treadle.stores.contract import CLAIM_BYTES
from treadle.stores.sqlite.lanes import Head, Lanes
from treadle.stores.sqlite.ledger import Ledger


def claim(ledger: Ledger, worker: str, scope: Scope, free: int) -> tuple[list[Claim], bool]:
    """The claims, and whether asking again at once might give more."""
    seqs, more = _choose(ledger, worker, scope, free)
    if not seqs:
        return [], more
    ledger.sql.run("start", seqs=seqs, worker=worker, now=ledger.now)
    claims = list(map(Claim._make, ledger.sql.json("claims", seqs)))
    ledger.counts.subtract((State.QUEUED, job.queue, job.name) for job in claims)
    ledger.counts.update((State.RUNNING, job.queue, job.name) for job in claims)
    ledger.facts += [
        Fact("started", job.kind, job.id, job.name, job.attempt, job.root)
        for job in claims
        if job.phase in ATTEMPT_PHASES
    ]
    return claims, more


def _choose(ledger: Ledger, worker: str, scope: Scope, free: int) -> tuple[list[int], bool]:
    registered, streams, room = ledger.sql.json("prospects", worker)
    streams = [
        (queue, name)
        for queue, name in streams
        if name in scope.names
        and (scope.queues is None or queue in scope.queues)
        and room.get(queue, 1) > 0
    ]
    if not (registered and streams):
        return [], False

    fronts = ledger.sql.json(
        "ungated_heads", streams=streams, most=free, now=ledger.now, root=scope.root
    )
    ungated = deque(sorted(Head._make(job) for jobs in fronts for job in jobs))
    lanes = Lanes(ledger, streams, scope.root)
    chosen: list[int] = []
    size = 0
    while len(chosen) < free and size < CLAIM_BYTES:
        job = lanes.peek(free - len(chosen))
        if job and not (ungated and ungated[0] < job):
            lanes.take()
        elif ungated:
            job = ungated.popleft()
        else:
            break
        chosen.append(job.seq)
        size += job.size
        if job.queue in room:
            room[job.queue] -= 1
            if not room[job.queue]:
                lanes.skip_queue(job.queue)
                ungated = deque(other for other in ungated if other.queue != job.queue)
    lanes.save()
    return chosen, len(chosen) < free and (lanes.unfinished or size >= CLAIM_BYTES)
