"""What befell the workers, and what that excuses."""

import math
from dataclasses import dataclass, field

LEASE = 3


@dataclass
class Harm:
    """Workers are named by their process ids."""

    kills: dict[int, float] = field(default_factory=dict)
    """Also those by a job, and those after SIGTERM."""
    terminated: list[int] = field(default_factory=list)
    """Those that were killed once they had told the store that SIGTERM was stopping them."""
    child_kills: dict[tuple[int, int], float] = field(default_factory=dict)
    """By the worker and the child, when a job killed the child that it ran in."""
    freezes: list[tuple[int, float, float]] = field(default_factory=list)
    exits: dict[int, int] = field(default_factory=dict)
    """Those that ended by themselves after they had begun to work, with their statuses."""
    parents: list[int] = field(default_factory=list)
    """Those that had child processes when they were killed, in the storm or at its end."""
    outlived: list[int] = field(default_factory=list)
    """Those whose child processes were still there a lease after that."""

    def next_blow(self, pid: int, since: float) -> float:
        """When the worker was next killed or frozen, counting a blow that it was still under.

        A worker counts as frozen for a lease after its thaw, as it catches up.
        """
        freezes = (
            start for frozen, start, end in self.freezes if frozen == pid and since <= end + LEASE
        )
        return min([self.kills.get(pid, math.inf), *freezes])

    def explains(self, pid: int, declared_dead_at: float) -> bool:
        return self.next_blow(pid, declared_dead_at) <= declared_dead_at

    def killed_a_child(self, pid: int, since: float, until: float) -> bool:
        return any(
            worker == pid and since <= at <= until for (worker, _), at in self.child_kills.items()
        )
