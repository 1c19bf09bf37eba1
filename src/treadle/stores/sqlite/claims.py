"""Choosing the next jobs for a worker, and starting them."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice

from treadle.model.exchanges import Claim, Scope, make_claim
from treadle.model.records import make_event
from treadle.model.states import ATTEMPT_PHASES, State
from treadle.stores.contract import CLAIM_BYTES, TURNS
from treadle.stores.sqlite.lanes import Lanes
from treadle.stores.sqlite.ledger import Ledger
from treadle.stores.sqlite.ready import Head, Ready
from treadle.stores.sqlite.statements import LARGE

_MOST_EMPTY_LEVELS = 32
_PAYLOAD = Claim._fields.index("payload")


def claim(ledger: Ledger, worker: str, scope: Scope, free: int) -> tuple[list[Claim], bool]:
    """The claims, and whether asking again at once might give more."""
    ready = Ready(ledger, worker, scope)
    if not ready.registered:
        return [], False
    batch = _Batch(ledger, ready, worker, scope, free)
    if ready.several_queues and not scope.root:
        _take_turns(batch, scope.order)
    else:
        batch.take_best(None, -math.inf)
    batch.start()
    more = len(batch.jobs) < free and (batch.unfinished or not batch.free)
    return _claims(ledger, batch.jobs) if batch.jobs else [], more


def _claims(ledger: Ledger, jobs: Sequence[Head]) -> list[Claim]:
    rows = ledger.sql.json("claims", [job.seq for job in jobs], LARGE)
    if large := {job.seq: row for job, row in zip(jobs, rows, strict=True) if job.size > LARGE}:
        for seq, payload in ledger.sql.rows("payloads", list(large)):
            large[seq][_PAYLOAD] = payload
    claims: list[Claim] = list(map(make_claim, rows))
    if ledger.queued:
        ledger.queued.difference_update(job.id for job in claims)
    ledger.events += [
        make_event(("started", job.kind, job.id, job.name, job.attempt, job.root, None, None))
        for job in claims
        if job.phase in ATTEMPT_PHASES
    ]
    return claims


def _take_turns(batch: "_Batch", order: Sequence[str]) -> None:
    """Work down the priorities. At each, the queues that have it take turns until they run dry."""
    turn = math.ceil(batch.free / TURNS)
    served, below = dict.fromkeys(order), math.inf
    for _ in range(batch.free + _MOST_EMPTY_LEVELS):
        if not batch.free or batch.unfinished or not (level := batch.level(below)):
            return
        priority, queues, next_priority = level
        if len(queues) == 1:  # It has no rival until it comes down to another queue's priority.
            below = -math.inf if next_priority is None else next_priority + 1
            if batch.take_best(queues[0], below):
                served[queues[0]] = served.pop(queues[0], None)
            continue
        tied, below = set(queues), priority
        waiting = deque([*sorted(tied.difference(served)), *filter(tied.__contains__, served)])
        while waiting and batch.free:
            most = min(turn, batch.free) if len(waiting) > 1 else batch.free
            taken = batch.take_turn(waiting, priority, most)
            queue = waiting.popleft()
            if taken:
                served[queue] = served.pop(queue, None)
            if taken == most:
                waiting.append(queue)
    batch.unfinished = True


class _Batch:
    """The jobs that one exchange starts."""

    def __init__(self, ledger: Ledger, ready: Ready, worker: str, scope: Scope, free: int) -> None:
        self.free = free
        """How many more it takes. Zero also once its payloads are too large."""
        self.jobs: list[Head] = []
        self.unfinished = False
        self._ledger = ledger
        self._ready = ready
        self._worker = worker
        self._caps = dict(scope.caps)
        """How many more claims each set of names allows."""
        self._started = self._size = 0
        self._read_ahead: dict[str, list[Head]] = {}
        """The ungated jobs for the coming turns, by queue."""

    def level(self, below: float) -> tuple[int, list[str], int | None] | None:
        self._catch_up()
        return self._ready.level(below)

    def take_best(self, queue: str | None, lowest: float) -> int:
        """Take all that fit, down to a priority that no other queue has. Returns how many."""
        before, again = len(self.jobs), True
        while again and self.free:
            self._catch_up()
            ungated = self._ready.best_ungated(self.free, lowest)
            again = self._take(ungated, queue, self.free, lowest)
        return len(self.jobs) - before

    def take_turn(self, waiting: deque[str], priority: int, most: int) -> int:
        """Take up to `most` from the first of the queues that wait. Returns how many."""
        queue, before, ready = waiting[0], len(self.jobs), self._ready
        if queue not in self._read_ahead or len(waiting) == 1:
            self._catch_up()
            coming = list(islice(waiting, self.free))
            self._read_ahead = ready.ungated_turns(coming, priority, most, self.free)
        ungated, left = self._read_ahead.pop(queue), most
        while self._take(ungated, queue, left, priority):
            self._catch_up()
            left = most - (len(self.jobs) - before)
            ungated = ready.ungated_turns([queue], priority, left, left)[queue]
        return len(self.jobs) - before

    def start(self) -> None:
        """Make the jobs that were taken `running`, if they are not yet."""
        if jobs := self.jobs[self._started :]:
            ledger, queued, running = self._ledger, State.QUEUED, State.RUNNING
            ledger.sql.rows("start", [job.seq for job in jobs], self._worker, ledger.now)
            ledger.moves += [(queued, running, x.queue, x.name, x.reserved_for) for x in jobs]
            self._started = len(self.jobs)

    def _catch_up(self) -> None:
        """Before reading on, put the jobs that were taken out of the way."""
        self._read_ahead.clear()
        self.start()
        self._ledger.flush()

    def _take(self, ungated: list[Head], queue: str | None, most: int, lowest: float) -> bool:
        """Take the best of these jobs and of those in the queue's lanes.

        True if it stopped to shut a name or a queue, so that the jobs must be read again.
        """
        subqueues = self._ready.gated(queue)
        lanes = Lanes(self._ledger, self._ready, subqueues) if subqueues else None
        limited = self._caps or self._ready.room
        jobs, size, shut = self.jobs, self._size, False
        others = iter(ungated)
        plain, before = next(others, None), len(jobs)
        for wanted in range(most, 0, -1):
            job = lanes.peek(wanted) if lanes else None
            if lanes and job and -job.negated_priority >= lowest and not (plain and plain < job):
                lanes.take()
            elif not plain:
                break
            elif shut := bool(plain.expired):
                self._ready.shut(names=[plain.name])
                break
            else:
                job, plain = plain, next(others, None)
            jobs.append(job)
            size += job.size
            if size >= CLAIM_BYTES or (limited and (shut := self._count(job))):
                break
        if lanes:
            lanes.save()
            self.unfinished |= lanes.unfinished
            self.start()  # A breaker tells its trial by the time at which that started.
        if shut:
            self._read_ahead.clear()
        self._size = size
        self.free = self.free - (len(jobs) - before) if size < CLAIM_BYTES else 0
        return shut and len(jobs) - before < most

    def _count(self, job: Head) -> bool:
        """Count a job against its cap and its queue's concurrency. True if that shut either."""
        room, shut = self._ready.room, False
        for names in self._caps:
            if job.name in names:
                self._caps[names] -= 1
                if shut := not self._caps[names]:
                    self._ready.shut(names=names)
        if job.queue in room:
            room[job.queue] -= 1
            if not room[job.queue]:
                self._ready.shut(queues=[job.queue])
                return True
        return shut
