"""Calling the store again until an outage is over."""

import time
from collections.abc import Callable
from typing import TypeVar

from treadle import StoreUnavailable

T = TypeVar("T")

_RETRY_FOR = 180


def persist(call: Callable[[], T]) -> T:
    give_up = time.monotonic() + _RETRY_FOR
    while True:
        try:
            return call()
        except StoreUnavailable:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.1)
