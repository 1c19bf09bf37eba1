"""How a worker that has room learns of new jobs, at the least cost to itself and to producers."""

import math
import threading
from collections.abc import Sequence

from treadle.model.exchanges import Claim, Exchanged
from treadle.stores.contract import Standby

IDLE_POLL = 0.2
"""Seconds between a worker's looks at the store while it runs nothing."""
_STREAM = 8
"""When this many exchanges in a row have found jobs, the next will probably find some too."""
_STREAM_POLL = 0.002
_LEAST_WAY, _MOST_WAY = 0.001, 0.016
"""Seconds for which a worker makes way for a producer."""


class Pace:
    """After each exchange it picks one of three ways.

    - A worker with nothing to do *stands by*, if its store can: its next exchange waits for work.
    - While jobs keep coming, it just asks again in a moment.
    - Otherwise it wants wake-ups. Each of those costs a producer something.
    """

    def __init__(self, standby: Standby | None) -> None:
        self.idle = threading.Event()
        """Set while it wants wake-ups."""
        self._standby = standby
        self._stands_by = False
        self._streak = 0
        self._way = 0.0

    def note(self, asked: int, claims: Sequence[Claim], spare: float) -> float:
        """Be told of an exchange, and of the seconds for which the worker has nothing else to do.

        Returns the most seconds that may pass before the next.
        """
        # The steps of a run are no stream: each comes with the exchange that ends the one before.
        arrived = any(not (claim.parent or claim.expansion_id) for claim in claims)
        self._streak = self._streak + 1 if arrived else 0
        has_room, stood_by = len(claims) < asked, self._stands_by
        can_stand_by = self._standby is not None and self._standby.works()
        # A standby may last longer than was asked, so it leaves a margin.
        stands_by = self._stands_by = can_stand_by and has_room and spare > 2 * IDLE_POLL
        if stands_by or not has_room or self._streak >= _STREAM:
            self.idle.clear()
        elif not claims and not self.idle.is_set():
            self.idle.set()
        if stands_by and not stood_by:  # After one in vain it pauses, as other queues may be busy.
            return 0
        return _STREAM_POLL if has_room and not self.idle.is_set() else math.inf

    def make_way(self, reply: Exchanged) -> float:
        """Be told of an exchange that took every job. Returns the least seconds until the next.

        Where producers and workers share one lock, an exchange for every few jobs would take it
        from a busy producer half of the time. So the pause doubles while the two keep meeting.
        """
        if reply.crowded:
            self._way = min(2 * self._way or _LEAST_WAY, _MOST_WAY)
        else:
            self._way = self._way / 2 if reply.claims and self._way > _LEAST_WAY else 0
        return self._way

    def stand_by(self) -> bool:
        """Call it just before an exchange. Returns whether that will wait for a wake-up."""
        if not (self._standby and self._stands_by):
            return False
        self._standby.hold_next(IDLE_POLL)
        if not self._stands_by:  # Another thread has just called `cut_short`.
            self._standby.cut_short()
        return True

    def close(self) -> None:
        if self._standby:
            self._standby.close()

    def cut_short(self) -> None:
        """Let the next exchange, or the one that is waiting, go ahead. Safe in a signal handler."""
        self._stands_by = False
        if self._standby:
            self._standby.cut_short()
