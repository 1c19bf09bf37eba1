"""Ids are made by the caller, so that a write can be repeated after a lost reply."""

import os
import time


def new_id() -> str:
    """A unique id that starts with the time, which keeps recent rows together in an index."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(7).hex()}"


def child_id(brood: str, position: int) -> str:
    """The children of one expansion share a prefix, their *brood*, and need no other index."""
    return f"{brood}.{position}"


def brood_of(child: str) -> str:
    return child.partition(".")[0]
