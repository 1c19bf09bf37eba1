"""Remote jobs: those whose work is done by another system, such as a BullMQ worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from treadle.jobs.options import JobOptions, Stored
from treadle.jobs.spec import Spec
from treadle.model.exchanges import Claim
from treadle.model.records import Record
from treadle.model.states import FINISHED, Kind, Phase, Protection
from treadle.serialization.signature import Arguments
from treadle.stores import Store
from treadle.support.documents import load_document
from treadle.support.errors import ErrorInfo, UsageError


@dataclass
class RemoteCall:
    """One attempt's call to the other system. It is the job's `plan` document."""

    id: str
    """It is stored before the call is sent, so that a crash cannot send it under a second id."""
    note: str = "is about to be sent"
    """Where the call stands, as `why` says it after the job's name."""
    sent: bool = False
    lines: int = 0
    """How many of the other system's log lines the job has copied."""
    misses: int = 0
    """How many looks in a row have not reached it."""
    rechecks: int = 0

    @classmethod
    def of(cls, job: Record) -> Self | None:
        """The call that a job is waiting on, if it is a remote one. A cancelled job that is still
        claimed may yet send its call, so it counts too."""
        waits = job.kind == Kind.JOB and job.phase == Phase.GATHER and job.plan
        if waits and (job.claimed or job.state not in FINISHED):
            return load_document(cls, job.plan or "")
        return None


class Returned(NamedTuple):
    value: object


class Failed(NamedTuple):
    error: ErrorInfo
    may_retry: bool = True


class Cancelled(NamedTuple):
    """The call was cancelled in the other system, or was withdrawn before it started."""

    reason: str


class Pending(NamedTuple):
    recheck: float | None = None
    """Seconds until the next look, if the call cannot count on a `Store.wake`."""


@dataclass
class Look:
    """One claim of a remote job, as the other system's adapter sees it."""

    claim: Claim
    store: Store
    call: RemoteCall
    arguments: Callable[[], Arguments]
    withdraws: bool
    """Whether to take the call back unless it has started. It must not be sent now."""
    progress: tuple[float, float | None, str | None] | None = None
    lines: list[dict[str, Any]] = field(default_factory=list)
    """The adapter fills in these two with what the other system has reported."""


class RemoteSpec(Spec, ABC):
    """A job whose function only declares its types. `worker/remote.py` runs its claims."""

    is_remote = True
    undo_protection = Protection.UNDOS  # A cancel wakes it, to see whether the call has started.

    def __init__(self, function: Callable[..., Any], options: JobOptions) -> None:
        super().__init__(function, Kind.JOB, options)
        if "executor" in options:
            raise UsageError(f"{self.name} runs in another system; leave out executor=")

    def placement(self, stored: Stored) -> tuple[str, float | None]:
        """The store keeps its timeout."""
        return "thread", None

    @abstractmethod
    def new_call_id(self, claim: Claim, store: Store) -> str:
        """For the attempt that this claim begins."""

    @abstractmethod
    def look(self, look: Look) -> Returned | Failed | Cancelled | Pending:
        """Send the call unless it has been sent, and tell how it stands. It is safe to repeat.

        Whoever learns that there is a reply must `Store.wake` the job. An error fails it for good.
        """
