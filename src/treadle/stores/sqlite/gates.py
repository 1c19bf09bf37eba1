"""Slots and throttles, and the lanes in which gated jobs wait for them.

A lane is the queued jobs of one queue and name that have the same gate keys. It is *open*, and so
looked at by claims, or it waits on one shut gate. When that gate gets room, only its first lanes
are opened; a claim that leaves room at a gate opens the next. So the work of a claim does not
depend on how many jobs or lanes wait.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from treadle.model.records import Gate
from treadle.model.states import ATTEMPT_PHASES
from treadle.model.time import Micros
from treadle.stores.sqlite.ledger import BATCH, Ledger, Row
from treadle.stores.support import as_json


class Traffic:
    """Jobs that join lanes and jobs that leave their slots, in one transaction."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._joined: dict[tuple[str, str, str], tuple[int, int]] = {}
        self._left: list[str] = []

    def join(self, row: Row) -> None:
        if not row.gates or row.phase not in ATTEMPT_PHASES:
            row.lane = ""
            return
        row.lane = as_json([gate[0] for gate in row.gates])
        lane, rank = (row.lane, row.queue, row.name), (-row.priority, row.seq)
        self._joined[lane] = min(rank, self._joined.get(lane, rank))

    def leave(self, row: Row) -> None:
        self._left.append(row.id)

    def refill_throttles(self) -> None:
        self._ledger.flush()
        if keys := self._ledger.sql.json("throttles_due", self._ledger.now, BATCH):
            self._ledger.sql.run("throttles_served", keys)
            reopen(self._ledger, keys, 1)

    def flush(self) -> None:
        sql = self._ledger.sql
        if self._joined:
            lanes = [(*lane, -rank, seq) for lane, (rank, seq) in self._joined.items()]
            sql.run("join_lanes", lanes)
        if self._left and (freed := Counter(sql.json("slots_of", self._left))):
            sql.run("free_slots", self._left)
            reopen(self._ledger, list(freed), max(freed.values()))
        self._joined.clear()
        self._left.clear()


def reopen(ledger: Ledger, keys: Sequence[str], most: int) -> bool:
    opened = ledger.sql.run("reopen_lanes", keys, most) > 0
    ledger.news |= opened
    return opened


class Levels:
    """How full the gates are while one claim passes jobs through them.

    A throttle is kept as the time at which its bucket is full again; each token taken moves that
    on by one interval.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._taken: dict[str, int] = {}
        self._full_at: dict[str, Micros] = {}
        self._slots: list[tuple[str, str, str, int]] = []
        self._throttles: dict[str, Gate] = {}

    def load(self, keys: Iterable[str]) -> None:
        if unknown := set(keys) - self._taken.keys():
            for key, (taken, full_at) in self._ledger.sql.json("gate_levels", unknown).items():
                self._taken[key], self._full_at[key] = taken, full_at

    def room(self, gate: Gate) -> int:
        key, size, interval = gate
        if not interval:
            return size - self._taken[key]
        self._throttles[key] = gate
        return size + min(0, (self._ledger.now - self._full_at[key]) // interval)

    def admit(self, job_id: str, gates: Sequence[Gate]) -> None:
        for key, size, interval in gates:
            if interval:
                self._full_at[key] = max(self._full_at[key], self._ledger.now) + interval
            else:
                self._taken[key] += 1
                self._slots.append((key, job_id, "", size))

    def save(self) -> None:
        """Call it after saving the lanes: a throttle gets a timer only if one waits on it."""
        if self._slots:
            self._ledger.sql.run("take_slots", self._slots)
        if self._throttles:
            buckets = [
                (key, size, self._full_at[key], self._full_at[key] - (size - 1) * interval)
                for key, size, interval in self._throttles.values()
            ]
            self._ledger.sql.run("save_throttles", buckets)
        self._slots, self._throttles = [], {}
