"""How much each key of each limit is in use, put together from a store's gates and settings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from treadle.jobs.declarations import About
from treadle.jobs.keys import as_typed
from treadle.jobs.limits import Throttle
from treadle.model.gates import (
    ALL_KEYS,
    FOREVER,
    LIMIT_KINDS,
    Cause,
    GateKey,
    Steering,
    code_target,
    end_of_pause,
    is_breaker,
    key_value,
    split_target,
)
from treadle.model.queries import Query
from treadle.model.records import Gate, LimitSettings
from treadle.model.states import ATTEMPT_PHASES, State
from treadle.model.time import SECOND, Micros
from treadle.stores import Store
from treadle.support.documents import load_document

_MOST_GATES = 1_000_000


@dataclass(frozen=True, slots=True)
class Limit:
    """One key of a limit, as `app.limits.list()` found it."""

    name: str
    key: Any
    """The value of `by`, or a tuple of those. `None` for a limit with no `by`, or for all keys."""
    key_text: str | None
    """The key as `treadle limits` takes it."""
    running: int
    waiting: int
    """Its jobs that are due, and have not started."""
    concurrency: int | None
    throttle: Throttle | None
    paused_until: datetime | None
    """`None` unless its jobs are held. The latest `datetime` if that is until it is resumed."""
    reason: str | None
    """`"paused"`, `"snoozed"` or `"breaker"`. The last stays until a trial has succeeded."""
    overridden: bool
    """Whether `set` has given it a size."""
    ordered: bool
    failures: int
    """How many its breaker has counted in a row."""
    holders: tuple[str, ...]
    """The ids of the jobs that are running."""


@dataclass(slots=True)
class Usage:
    gates: dict[str, Gate] = field(default_factory=dict)
    """By kind, as one of the key's jobs carries it."""
    waiting: int = 0
    holders: set[str] = field(default_factory=set)


def usage_of(store: Store) -> dict[tuple[str, str], Usage]:
    """By a limit's name and a key's JSON, for the keys that have jobs queued or running."""
    found: defaultdict[tuple[str, str], Usage] = defaultdict(Usage)

    def note(*gates: Gate) -> list[Usage]:
        met = {}
        for gate in gates:
            kind, name, value = GateKey.parse(gate.key)
            if kind in LIMIT_KINDS:
                met[name, value] = usage = found[name, value]
                usage.gates.setdefault(kind, gate)
        return list(met.values())

    for gates, jobs in store.backlogs():
        for usage in note(*gates):
            usage.waiting += jobs
    # A throttle has no slots, so only the running jobs themselves tell of its keys.
    query = Query([State.RUNNING], limit=500)
    while True:
        records, cursor = store.find(query, largest=0)
        for job in records:
            for usage in note(*job.gates) if job.phase in ATTEMPT_PHASES else ():
                usage.holders.add(job.id)
        if cursor is None:
            break
        query = query._replace(cursor=cursor)
    # Runs that wait for their steps hold slots too, as do cancelled jobs until they stop.
    for key, size, holders, _ in store.gates(None, _MOST_GATES):
        for usage in note(Gate(key, size)) if holders else ():
            usage.holders.update(holders)
    return dict(found)


def paused_jobs(store: Store) -> int:
    """How many queued jobs cannot start until somebody resumes a limit."""
    stored = {settings.target: settings for settings in store.limit_settings(None)}
    if not any(settings.paused_until == FOREVER for settings in stored.values()):
        return 0
    return sum(
        jobs
        for gates, jobs in store.backlogs()
        if any(Steering.of(gate.key, stored).paused_until == FOREVER for gate in gates)
    )


def about(settings: LimitSettings) -> About:
    return _load_about(settings.about or "{}")


@lru_cache(maxsize=256)
def _load_about(document: str) -> About:
    return load_document(About, document)


class Survey:
    """The store's limits at about one moment. `own` is what this process's code declares."""

    def __init__(self, store: Store, own: Mapping[str, LimitSettings]) -> None:
        self._now: Micros = store.now()
        self._stored = {settings.target: settings for settings in store.limit_settings(None)}
        self._declared = {**own, **self._stored}
        self._usage = usage_of(store)

    def names(self) -> set[str]:
        declared = {split_target(target)[0] for target in self._declared}
        return declared | {name for name, _ in self._usage}

    def limits(self, wanted: str | None) -> Iterator[Limit]:
        """Settings for all keys show in each key's row, and have their own if there is none."""
        keys = set(self._usage)
        for target, settings in self._stored.items():
            name, value = split_target(target)
            # A target with `@` holds what the code declares, and is no key.
            if any(settings[1:]) and not value.startswith("@"):
                keys.add((name, value))
        with_keys = {name for name, value in keys if value != ALL_KEYS}
        for name, value in sorted(keys, key=_in_order):
            if wanted in (None, name) and not (value == ALL_KEYS and name in with_keys):
                yield self._limit(name, value)

    def _gates(self, name: str, value: str, usage: Usage) -> Iterator[tuple[Gate, LimitSettings]]:
        """The key's gate of each kind, before any settings, with what the code says of it."""
        for kind in LIMIT_KINDS:
            code = self._declared.get(code_target(kind, name))
            if kind in usage.gates:
                yield usage.gates[kind], code or LimitSettings("")
            elif code and (value == ALL_KEYS or about(code).allows(value)):
                key, size = str(GateKey(kind, name, value)), code.burst or code.concurrency or 0
                yield Gate(key, size, code.interval or 0, about(code).ordered), code

    def _limit(self, name: str, value: str) -> Limit:
        usage = self._usage.get((name, value)) or Usage()
        concurrency = throttle = None
        ordered = False
        # The settings of a key, and of all keys, are the same whatever the gate's kind.
        breaker_key = str(GateKey("breaker", name, value))
        shared = Steering.of(breaker_key, self._stored)
        for carried, code in self._gates(name, value, usage):
            steering = Steering.of(carried.key, self._stored)
            if (gate := steering.sized(carried)).interval:
                throttle = _throttle(gate, (steering.key, steering.all_keys, code))
            elif not is_breaker(gate.key):
                concurrency, ordered = gate.size, gate.ordered
        stop = shared.shut(breaker_key, self._now)
        on_trial = Cause.BREAKER if shared.key.cooldown_until else None
        cause = stop[1] if stop else on_trial
        has_key = value not in ("", ALL_KEYS)
        return Limit(
            name=name,
            key=key_value(value) if has_key else None,
            key_text=as_typed(value) if has_key else None,
            running=len(usage.holders),
            waiting=usage.waiting,
            concurrency=concurrency,
            throttle=throttle,
            paused_until=end_of_pause(stop[0]) if stop else None,
            reason=cause and cause.value,
            overridden=any(x.concurrency or x.interval for x in (shared.key, shared.all_keys)),
            ordered=ordered,
            failures=shared.key.failures or 0,
            holders=tuple(sorted(usage.holders)),
        )


def _throttle(gate: Gate, sources: tuple[LimitSettings, ...]) -> Throttle:
    """With the count and period that it was written with, where those are known."""
    for settings in sources:
        if settings.interval == gate.interval and (rate := about(settings)).limit and rate.per:
            return Throttle(rate.limit, rate.per, gate.size)
    return Throttle(1, gate.interval / SECOND, gate.size)


def _in_order(key: tuple[str, str]) -> tuple[str, int, str]:
    """Whole numbers sort by size."""
    name, value = key
    return name, len(value) if value.isdigit() else 0, value
