"""Choosing gated jobs for one claim: lanes take turns, and each offers its first job."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from pydantic_core import from_json

from treadle.model.records import Gate, make_event
from treadle.stores.sqlite.gates import Levels, Rank, reopen
from treadle.stores.sqlite.ledger import Ledger
from treadle.stores.sqlite.ready import Head, Ready, Subqueue

_MOST_ROUNDS = 24
_LEAST_LANES = 32


@dataclass(slots=True)
class Lane:
    keys: str
    queue: str
    name: str
    reserved_for: str
    priority: int
    turn: int
    head: int
    gate: str = ""
    jobs: list[Head] = field(default_factory=list)
    """The jobs that were loaded, in reverse order, so that `pop` gives the first."""
    has_more: bool = False
    """Whether there may be jobs behind those that were loaded."""

    def rank(self) -> Rank:
        return (-self.priority, self.turn, self.head)

    def place(self) -> tuple[str, str, str, str]:
        return (self.keys, self.queue, self.name, self.reserved_for)

    def rank_by_first_job(self) -> None:
        if self.jobs:
            self.priority, self.head = -self.jobs[-1].negated_priority, self.jobs[-1].seq


class Lanes:
    """Works in rounds. Each loads the first open lanes with a few jobs apiece, serves them until
    the best job may be one that it did not load, and saves them."""

    _levels: Levels

    def __init__(self, ledger: Ledger, ready: Ready, subqueues: Sequence[Subqueue]) -> None:
        self.unfinished = False
        """Whether it gave up with open lanes left to look at."""
        self._ledger = ledger
        self._ready = ready
        self._subqueues = subqueues
        self._rounds = 0
        self._exhausted = False
        self._taken: list[int] = []
        self._shut: set[str] = set()
        # The attributes below describe the present round.
        self._page = 0
        self._turn = 0
        self._lanes: list[Lane] = []
        self._heap: list[tuple[Rank, int]] = []
        self._horizon: Rank | None = None
        self._by_gate_set: defaultdict[str, list[Lane]] = defaultdict(list)
        self._turns: dict[str, int] = {}
        self._awaited: dict[str, Gate | None] = {}
        """The gates that other lanes wait on; `None` where no loaded job gives the gate's size."""
        self._first_waiting: list[tuple[Rank, str]] = []

    def peek(self, wanted: int) -> Head | None:
        """The next job that can pass its gates."""
        while not self._exhausted:
            if head := self._next_in_round():
                return head
            cut_short = bool(self._heap or self._horizon)
            more = self.save() or cut_short or not self._rounds
            self.unfinished = more and self._rounds == _MOST_ROUNDS
            self._exhausted = not more or self.unfinished
            if not self._exhausted:
                self._load(wanted)
        return None

    def take(self) -> None:
        """Pass the job that `peek` gave through its gates, and send its lane to the back."""
        index = self._heap[0][1]
        lane = self._lanes[index]
        job = lane.jobs.pop()
        self._levels.admit(job.seq, _gates(job.gates))
        self._taken.append(job.seq)
        lane.rank_by_first_job()
        self._turns[lane.keys] = self._turn = self._turn + 1
        for sharer in self._by_gate_set[lane.keys]:
            sharer.turn = self._turn
        heapq.heapreplace(self._heap, (lane.rank(), index))

    def save(self) -> bool:
        """End the round. True if that opened more lanes."""
        lanes, self._lanes, self._heap, self._horizon = self._lanes, [], [], None
        if not lanes:
            return False
        if self._ready.root:
            # A claim for one run sees only a part of a lane, but may have taken its first job.
            served = [lane.place() for lane in lanes if lane.keys in self._turns]
            self._ledger.sql.feed("unpark_lanes", served)
        else:
            self._save_lanes(lanes)
        if self._turns:
            self._ledger.sql.run("save_turns", self._turns, self._turn)
        # These lanes may have been opened for room at a gate that they did not use. So the next
        # lanes on that gate open: more of them each round, in case they cannot use it either.
        spare = {key: room for key in self._awaited if (room := self._spare(key)) > 0}
        self._levels.save(self._shut)
        most = min(self._page, max(spare.values(), default=0) << (self._rounds - 1))
        return bool(spare) and reopen(self._ledger, list(spare), most)

    def _save_lanes(self, lanes: list[Lane]) -> None:
        sql = self._ledger.sql
        kept = [lane for lane in lanes if lane.jobs or lane.has_more]
        sql.feed("save_lanes", [(*x.place(), x.gate, x.priority, x.turn, x.head) for x in kept])
        sql.feed("drop_lanes", [x.place() for x in lanes if not (x.jobs or x.has_more)])
        if parked := {lane.head: lane.gate for lane in kept if lane.gate}:
            self._ledger.events += map(make_event, sql.json("limited_events", parked))

    def _spare(self, key: str) -> int:
        gate = self._awaited[key]
        return 0 if key in self._shut else self._levels.room(gate) if gate else 1

    def _next_in_round(self) -> Head | None:
        while self._heap:
            rank, index = self._heap[0]
            lane = self._lanes[index]
            if not lane.jobs and not lane.has_more:
                heapq.heappop(self._heap)
            elif rank[1] != lane.turn:  # Another lane of its gate set has used their turn.
                heapq.heapreplace(self._heap, (lane.rank(), index))
            elif not lane.jobs or self._may_be_outranked(rank):
                return None
            elif (job := lane.jobs[-1]).expired:
                heapq.heappop(self._heap)
                self._rounds = _MOST_ROUNDS  # Another round would only meet it again.
            elif shut := self._levels.first_shut(_gates(job.gates)):
                heapq.heappop(self._heap)
                lane.gate = shut
                self._shut.add(shut)
            else:
                return job
        return None

    def _may_be_outranked(self, rank: Rank) -> bool:
        """Whether a better job may be in a lane that was not loaded, or that waits on a gate
        which now has room."""
        while self._first_waiting and self._first_waiting[-1][0] < rank:
            if self._spare(self._first_waiting[-1][1]) > 0:
                return True
            self._first_waiting.pop()
        return bool(self._horizon and rank > self._horizon)

    def _load(self, wanted: int) -> None:
        self._rounds += 1
        self._page = max(wanted, _LEAST_LANES)
        statement = "lanes_of_run" if self._ready.root else "open_lanes"
        found = self._ready.json(statement, subqueues=self._subqueues, most=self._page)
        lanes = sorted((Lane(*fields) for fields in found), key=Lane.rank)
        if len(lanes) == self._page and not self._ready.root:
            self._horizon = lanes[-1].rank()
        if not lanes:
            return
        # Later rounds load deeper, in case one lane outranks all the others.
        depth = min(wanted, max(1, wanted // len(lanes)) << (self._rounds - 1)) + 1
        places = [lane.place() for lane in lanes]
        fronts = self._ready.pages(
            "lane_heads", lanes=places, taken=self._taken or None, most=depth
        )
        self._by_gate_set, self._turns = defaultdict(list), {}
        for lane, jobs in zip(lanes, fronts, strict=True):
            lane.jobs, lane.has_more = jobs[::-1], len(jobs) == depth
            lane.rank_by_first_job()
            self._by_gate_set[lane.keys].append(lane)
        self._turn = self._ledger.sql.value("last_turn")
        self._lanes = lanes
        self._heap = sorted((lane.rank(), index) for index, lane in enumerate(lanes))
        self._load_levels()

    def _load_levels(self) -> None:
        keys = {key for lane in self._by_gate_set for key in from_json(lane)}
        self._levels = Levels(self._ledger, keys, [] if self._ready.root else self._subqueues)
        waiting = self._levels.waiting
        firsts = [lane.jobs[-1] for lane in self._lanes if lane.jobs] if waiting else []
        known = {gate.key: gate for job in firsts for gate in _gates(job.gates)}
        self._awaited = {key: known.get(key) for key in waiting}
        self._first_waiting = sorted(((rank, key) for key, rank in waiting.items()), reverse=True)


@lru_cache(maxsize=1024)
def _gates(text: str) -> tuple[Gate, ...]:
    return tuple(Gate(*fields) for fields in from_json(text))
