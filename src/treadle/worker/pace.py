"""When a worker wants wake-ups, each of which costs a producer something."""

import math
import threading
from collections.abc import Sequence

from treadle.model.records import Claim

_STREAM = 8
"""When this many exchanges in a row have found jobs, the next will probably find some too."""
_STREAM_POLL = 0.002


class Pace:
    """A worker wants no wake-up while its slots are full, or while jobs keep coming anyway."""

    def __init__(self) -> None:
        self.idle = threading.Event()
        """Set while it wants them."""
        self._streak = 0

    def note(self, asked: int, claims: Sequence[Claim]) -> float:
        """Be told of an exchange. Returns the most seconds that may pass before the next."""
        # The steps of a run are no stream: each comes with the exchange that ends the one before.
        arrived = any(not (claim.parent or claim.expansion_id) for claim in claims)
        self._streak = self._streak + 1 if arrived else 0
        has_room = len(claims) < asked
        if has_room and self._streak < _STREAM:
            if not self.idle.is_set():
                self.idle.set()
            return math.inf
        self.idle.clear()
        return _STREAM_POLL if has_room else math.inf
