"""Choosing gated jobs for one claim: lanes take turns, and each offers its first job."""

import heapq
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from pydantic_core import from_json

from treadle.model.records import Fact, Gate
from treadle.stores.sqlite.gates import Levels, reopen
from treadle.stores.sqlite.ledger import Ledger

Stream: TypeAlias = Sequence[str]
"""A queue and a job name."""
Rank: TypeAlias = tuple[int, int, int]

_MOST_ROUNDS = 24
_LEAST_LANES = 32


class Head(NamedTuple):
    """A queued job. The best one sorts first."""

    negated_priority: int
    seq: int
    queue: str
    size: int
    id: str
    kind: str
    name: str
    attempts: int
    root: str | None
    gates: Sequence[Gate]


@dataclass(slots=True)
class Lane:
    keys: str
    queue: str
    name: str
    priority: int
    turn: int
    head: int
    gate: str = ""
    jobs: deque[Head] = field(default_factory=deque)
    has_more: bool = False
    """Whether there may be jobs behind those that were loaded."""

    @property
    def rank(self) -> Rank:
        return (-self.priority, self.turn, self.head)

    def face_front(self) -> None:
        if self.jobs:
            self.priority, self.head = -self.jobs[0].negated_priority, self.jobs[0].seq


class Lanes:
    """Works in rounds. Each loads the first open lanes with a few jobs apiece, serves them until
    the best job may be one that it did not load, and saves them."""

    def __init__(self, ledger: Ledger, streams: Sequence[Stream], root: str | None) -> None:
        self.unfinished = False
        """Whether it gave up with open lanes left to look at."""
        self._ledger = ledger
        self._streams = list(streams)
        self._root = root
        self._levels = Levels(ledger)
        self._rounds = 0
        self._exhausted = False
        self._turn = 0
        self._taken: list[int] = []
        self._shut: set[str] = set()
        self._lanes: list[Lane] = []
        self._heap: list[tuple[Rank, int]] = []
        self._horizon: Rank | None = None
        self._kin: defaultdict[str, list[Lane]] = defaultdict(list)
        self._turns: dict[str, int] = {}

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
        lane = self._lanes[self._heap[0][1]]
        job = lane.jobs.popleft()
        self._levels.admit(job.id, job.gates)
        self._taken.append(job.seq)
        lane.face_front()
        self._turn += 1
        self._turns[lane.keys] = self._turn
        for kin in self._kin[lane.keys]:
            kin.turn = self._turn

    def skip_queue(self, queue: str) -> None:
        self._streams = [stream for stream in self._streams if stream[0] != queue]
        self._heap = sorted(entry for entry in self._heap if self._lanes[entry[1]].queue != queue)

    def save(self) -> bool:
        """End the round. True if that opened more lanes."""
        lanes, self._lanes, self._heap, self._horizon = self._lanes, [], [], None
        if not lanes:
            return False
        sql = self._ledger.sql
        if self._turns:
            sql.run("save_turns", self._turns, self._turn)
        if self._root:  # It saw only one run's jobs, so it cannot speak for the lanes.
            self._levels.save()
            return False
        if kept := [lane for lane in lanes if lane.jobs or lane.has_more]:
            places = [(*_place(lane), lane.gate, lane.priority, lane.head) for lane in kept]
            sql.run("save_lanes", places)
        if len(kept) < len(lanes):
            sql.run("drop_lanes", [_place(x) for x in lanes if not (x.jobs or x.has_more)])
        self._levels.save()
        # A lane that is gone, or waits on another gate, may have been opened for room that it
        # did not use. The next in line gets the chance.
        spare = {key for lane in lanes for key in from_json(lane.keys)} - self._shut
        return bool(spare) and reopen(self._ledger, list(spare), len(lanes))

    def _next_in_round(self) -> Head | None:
        while self._heap:
            rank, index = self._heap[0]
            lane = self._lanes[index]
            if not lane.jobs and not lane.has_more:
                heapq.heappop(self._heap)
            elif rank != lane.rank:
                heapq.heapreplace(self._heap, (lane.rank, index))
            elif not lane.jobs or (self._horizon and rank > self._horizon):
                return None
            elif shut := [gate[0] for gate in lane.jobs[0].gates if self._levels.room(gate) < 1]:
                heapq.heappop(self._heap)
                self._hold(lane, shut[0])
            else:
                return lane.jobs[0]
        return None

    def _hold(self, lane: Lane, key: str) -> None:
        lane.gate = key
        self._shut.add(key)
        if not self._root:
            job = lane.jobs[0]
            fact = Fact("limited", job.kind, job.id, job.name, job.attempts, job.root, key)
            self._ledger.facts.append(fact)

    def _load(self, wanted: int) -> None:
        sql = self._ledger.sql
        self._rounds += 1
        most = max(wanted, _LEAST_LANES)
        statement = "all_lanes" if self._root else "open_lanes"
        pages = sql.json(statement, streams=self._streams, most=most)
        lanes = sorted((Lane(*fields) for page in pages for fields in page), key=lambda x: x.rank)
        if len(lanes) >= most and not self._root:
            del lanes[most:]
            self._horizon = lanes[-1].rank
        if not lanes:
            return
        # Later rounds load deeper, in case one lane outranks all the others.
        depth = min(wanted, (wanted // len(lanes) + 1) << (self._rounds - 1)) + 1
        fronts = sql.json(
            "lane_heads", lanes=[_place(lane) for lane in lanes], taken=self._taken, most=depth,
            now=self._ledger.now, root=self._root,
        )  # fmt: skip
        self._kin, self._turns = defaultdict(list), {}
        for lane, jobs in zip(lanes, fronts, strict=True):
            lane.jobs.extend(map(Head._make, jobs))
            lane.has_more = len(jobs) == depth
            lane.face_front()
            self._kin[lane.keys].append(lane)
        self._levels.load(gate[0] for lane in lanes if lane.jobs for gate in lane.jobs[0].gates)
        self._turn = sql.value("last_turn")
        self._lanes = lanes
        self._heap = sorted((lane.rank, index) for index, lane in enumerate(lanes))


def _place(lane: Lane) -> tuple[str, str, str]:
    return (lane.keys, lane.queue, lane.name)
