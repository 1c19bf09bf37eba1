"""Ids are made by the caller, so that a write can be repeated after a lost reply."""

import os
import time

_RANDOM_BYTES = 7


def new_id() -> str:
    """A unique id that starts with the time, which keeps recent rows together in an index."""
    return _now() + os.urandom(_RANDOM_BYTES).hex()


def new_ids(count: int) -> list[str]:
    """Many ids for little more than the cost of one. They rise, as an index takes them best."""
    if count == 1:
        return [new_id()]
    tails: set[str] = set()
    while missing := count - len(tails):
        tails.update(os.urandom(_RANDOM_BYTES * missing).hex(" ", _RANDOM_BYTES).split())
    now = _now()
    return [now + tail for tail in sorted(tails)]


def _now() -> str:
    return f"{time.time_ns() // 1_000_000:011x}"


def step_id(expansion_id: str, position: int) -> str:
    """The steps of one expansion have its id as their prefix, so finding them needs no index."""
    return f"{expansion_id}.{position}"


def expansion_of(step: str) -> str:
    """The expansion id in a step's id."""
    return step.partition(".")[0]
