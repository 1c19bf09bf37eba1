"""What many steps need, kept by a process for as long as they keep coming."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_BYTES = 64 * 2**20
"""Measured by the documents that the values were loaded from. A value counts as half of this at
most, so that even a huge one is kept."""
_KEPT_FOR = 5.0
"""Seconds since a value's last use. Loading it again that seldom costs little."""
_OVERHEAD = 1024


@dataclass(slots=True)
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    size: int = _OVERHEAD
    used_at: float = 0


class Cache:
    """Safe from any thread. Threads that want the same value wait for the one that loads it."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        """The least recently used first."""
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        """`load` gives the value, which must not be `None`, and the size of its document."""
        entry = self._use(key)
        with entry.lock:
            if entry.value is None:
                entry.value, size = load()
                size = min(size, _MOST_BYTES // 2)
                with self._lock:
                    if self._entries.get(key) is entry:
                        entry.size += size
                        self._bytes += size
                self.trim()
            value: T = entry.value
            return value

    def peek(self, key: Hashable) -> Any:
        """The value, or `None` if it has not been loaded. This never waits."""
        return self._use(key).value

    def is_wanted_again(self, key: Hashable) -> bool:
        """False the first time that it is asked."""
        known = key in self._entries
        self._use(key)
        return known

    def trim(self) -> None:
        with self._lock:
            entries, stale = self._entries, time.monotonic() - _KEPT_FOR
            while entries:
                key, oldest = next(iter(entries.items()))
                if oldest.used_at > stale and self._bytes <= _MOST_BYTES:
                    break
                self._bytes -= entries.pop(key).size

    def clear(self) -> None:
        with self._lock:
            self._entries, self._bytes = {}, 0

    def _use(self, key: Hashable) -> _Entry:
        with self._lock:
            if (entry := self._entries.pop(key, None)) is None:
                entry = _Entry()
                self._bytes += entry.size
            self._entries[key], entry.used_at = entry, time.monotonic()
            return entry
