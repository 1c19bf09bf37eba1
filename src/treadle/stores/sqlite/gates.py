"""Slots and throttles, and the lanes in which gated jobs wait for them.

A lane is the queued jobs of one subqueue that have the same gate keys. It is *open*, and so
looked at by claims, or it waits on one shut gate. When that gate gets room, only its first lanes
are opened; a claim that leaves room at a gate opens the next. So the work of a claim does not
depend on how many jobs or lanes wait.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TypeAlias

from treadle.model.gates import Steering, is_breaker, targets_of
from treadle.model.records import Gate, LimitSettings
from treadle.model.time import Micros
from treadle.stores.constants import BATCH
from treadle.stores.sqlite.ledger import Ledger, Row
from treadle.stores.sqlite.lines import Lines
from treadle.stores.sqlite.ready import Subqueue

Rank: TypeAlias = tuple[int, int, int]
"""A lane's negated priority, its turn and its first job. The best one sorts first."""


class Traffic:
    """Jobs that join lanes and jobs that leave their slots, in one transaction."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._joined: dict[tuple[str, str, str, str], tuple[int, int]] = {}
        self._left: list[int] = []
        self._lines = Lines(ledger)

    def join(self, row: Row) -> None:
        if not (keys := row.gate_keys):
            return
        if line := row.line:
            self._lines.join(row, line)
        else:
            lane = (keys, row.queue, row.name, row.reserved_for or "")
            rank = (-row.priority, row.seq)
            self._joined[lane] = min(rank, self._joined.get(lane, rank))

    def withdraw(self, row: Row, *, finished: bool = False) -> None:
        """Call it before a job leaves the queue unclaimed. A parked lane opens when its first job
        leaves, because the next job may carry a larger limit."""
        if line := row.line:
            self._lines.leave(row, line, finished=finished)
        elif row.gate_keys:
            self.join(row)
            self._ledger.wake_workers = True

    def leave(self, row: Row) -> None:
        self._left.append(row.seq)

    def refill_throttles(self) -> None:
        if keys := self._ledger.sql.json("throttles_due", self._ledger.now, BATCH):
            self._ledger.sql.run("throttles_served", keys)
            reopen(self._ledger, keys, 1)

    def flush(self) -> None:
        sql = self._ledger.sql
        if self._joined:
            lanes = [(*lane, -rank, seq) for lane, (rank, seq) in self._joined.items()]
            sql.run("join_lanes", lanes)
        if self._left and (keys := sql.json("slots_of", self._left)):
            freed = Counter(keys)
            sql.run("free_slots", self._left)
            reopen(self._ledger, list(freed), max(freed.values()))
        self._lines.flush()
        self._joined.clear()
        self._left.clear()


def reopen(ledger: Ledger, keys: Sequence[str], most: int) -> bool:
    opened = ledger.sql.run("reopen_lanes", keys, most) > 0
    ledger.wake_workers |= opened
    return opened


def _best_waiting(
    ledger: Ledger, keys: Sequence[str], subqueues: Sequence[Subqueue]
) -> dict[str, Rank]:
    served = set(map(tuple, subqueues))
    best: dict[str, Rank] = {}
    for key, subqueue, rank in ledger.sql.json("waiting_ranks", keys):
        if tuple(subqueue) in served:
            best[key] = min(tuple(rank), best.get(key, tuple(rank)))
    return best


class Levels:
    """How full some gates are while one round of a claim passes jobs through them.

    A throttle is kept as the time at which its bucket is full again; each token taken moves that
    on by one interval.
    """

    def __init__(
        self, ledger: Ledger, keys: Collection[str], subqueues: Sequence[Subqueue]
    ) -> None:
        self._ledger = ledger
        self._taken: dict[str, int] = {}
        self._full_at: dict[str, Micros] = {}
        self._slots: list[tuple[str, str, int, int]] = []
        self._throttles: dict[str, Gate] = {}
        self._intervals: dict[str, Micros | None] = {}
        self._in_force: dict[Gate, Gate] = {}
        self._shared: dict[tuple[object, ...], tuple[int, int, bool]] = {}
        self._first_in_line: list[int] = []
        targets = {target for key in keys for target in targets_of(key) or ()}
        found = ledger.sql.json("limit_settings", targets) if targets else ()
        self._settings = {fields[0]: LimitSettings._make(fields) for fields in found}
        awaited = []
        for key, taken, full_at, interval, is_awaited in ledger.sql.json("gate_levels", list(keys)):
            self._taken[key], self._full_at[key], self._intervals[key] = taken, full_at, interval
            if is_awaited:
                awaited.append(key)
        self.waiting = _best_waiting(ledger, awaited, subqueues) if awaited and subqueues else {}
        """For each gate on which lanes of these subqueues wait, the rank of the best."""

    def room(self, carried: Gate) -> int:
        key, size, interval, _ = gate = self._in_force.get(carried) or self._steered(carried)
        if not interval:
            return size - self._taken[key]
        now, old_interval = self._ledger.now, self._intervals[key] or carried.interval
        if interval != old_interval and self._full_at[key] > now:
            lacking = min((self._full_at[key] - now) / old_interval, size)
            self._full_at[key] = now + math.ceil(lacking * interval)
        self._throttles[key], self._intervals[key] = gate, interval
        return size + min(0, (now - self._full_at[key]) // interval)

    def _steered(self, carried: Gate) -> Gate:
        """The gate as its limit's settings make it. Keys with none of their own come out alike."""
        targets = targets_of(carried.key)
        if not targets:
            gate = carried
        elif targets.key in self._settings:
            gate = self._apply_settings(carried)
        else:
            if (alike := (targets.code, carried[1:])) not in self._shared:
                self._shared[alike] = self._apply_settings(carried)[1:]
            gate = Gate(carried.key, *self._shared[alike])
        self._in_force[carried] = gate
        return gate

    def _apply_settings(self, carried: Gate) -> Gate:
        """A gate that is stopped has no slots."""
        key = carried.key
        steering = Steering.of(key, self._settings)
        if steering.shut(key, self._ledger.now):
            return Gate(key, 0)
        if (cooled_at := steering.key.cooldown_until) and is_breaker(key):
            return Gate(key, 1 + self._ledger.sql.value("stragglers", key, cooled_at))
        return steering.sized(carried)

    def first_shut(self, gates: Sequence[Gate]) -> str | None:
        for gate in gates:
            if self.room(gate) < 1:
                return gate.key
        return None

    def admit(self, seq: int, gates: Sequence[Gate]) -> None:
        for key, size, interval, ordered in map(self._in_force.__getitem__, gates):
            if ordered:
                self._first_in_line.append(seq)
            if interval:
                self._full_at[key] = max(self._full_at[key], self._ledger.now) + interval
            else:
                self._taken[key] += 1
                self._slots.append((key, "", seq, size))

    def save(self, shut: Collection[str]) -> None:
        """Call it after saving the lanes, because a throttle gets a timer only if a lane waits on
        it or this claim found it shut."""
        self._ledger.sql.feed("take_slots", self._slots)
        if self._first_in_line:
            self._ledger.sql.run("stay_first", self._first_in_line)
        buckets = [
            (key, size, self._full_at[key], interval, key in shut)
            for key, size, interval, _ in self._throttles.values()
        ]
        self._ledger.sql.feed("save_throttles", buckets)
