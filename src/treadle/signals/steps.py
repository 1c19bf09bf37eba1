"""A step that waits for a signal.

It never leaves the `prepare` phase. It stores its wait and snoozes until its timeout, and a send
finishes it from outside. Anything may wake it early, so each claim looks at where things stand.
"""

from collections.abc import Mapping
from typing import Any, Protocol

from treadle.model.exchanges import Claim, ClaimOutcome, Verdict
from treadle.model.states import State
from treadle.model.time import LONGEST, SECOND, Micros, micros, spoken
from treadle.signals.borrowing import borrow
from treadle.signals.names import is_signal, key_text, signal_of
from treadle.signals.pairing import pair, unlist
from treadle.signals.stored import SIGNAL, Channel, Wait
from treadle.stores import Store
from treadle.support.text import clipped

_FOR_EVER = micros(LONGEST)


class JobView(Protocol):
    """A record or a status."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def state(self) -> str: ...


def wait_for_send(claim: Claim, store: Store, arguments: Mapping[str, Any]) -> ClaimOutcome:
    """If the step gets a send meanwhile, the store discards this outcome."""
    signal, timeout = signal_of(claim.name), arguments.get("timeout")
    channel = Channel(signal, key_text(signal, arguments["key"]))
    deadline = None if timeout is None else claim.run_at + micros(timeout, "timeout")
    wait = Wait(channel, claim.root, claim.run_at, deadline)
    joining = wait.saving(claim.id, None)._replace(token=claim.token, list_name=channel.waits)
    if not all(store.change_documents([joining])):
        if not (earlier := stored_wait(store, claim.id)):  # The claim has been lost.
            return ClaimOutcome(claim.id, claim.token, Verdict.RELEASED)
        wait = earlier
    # Read first, so that every send which was stored before this time is paired.
    left = _FOR_EVER if wait.deadline is None else wait.deadline - store.now()
    borrow(store, channel)
    pair(store, channel)
    if left > 0:
        return ClaimOutcome(claim.id, claim.token, Verdict.SNOOZED, delay=left)
    unlist(store, store.documents(SIGNAL, [claim.id]))
    return ClaimOutcome(claim.id, claim.token, Verdict.SKIPPED, reason=_timed_out(wait))


def _timed_out(wait: Wait) -> str:
    timeout: Micros = (wait.deadline or 0) - wait.ready_at
    return f"{described(wait.channel)} did not come within {spoken(timeout / SECOND)}"


def described(channel: Channel) -> str:
    return f"the signal {channel.signal} with the key {clipped(channel.key, 200)!r}"


def stored_wait(store: Store, step: str) -> Wait | None:
    return next(map(Wait.load, store.documents(SIGNAL, [step])), None)


def wait_of(store: Store, job: JobView) -> Wait | None:
    """What a job waits for, or did wait for, if it is a signal step that has been ready."""
    return stored_wait(store, job.id) if is_signal(job.name) else None


def awaited(store: Store, job: JobView) -> str | None:
    """In words, the signal that a step is waiting for now, if any."""
    wait = wait_of(store, job) if job.state == State.SCHEDULED else None
    return f"waits for {described(wait.channel)}" if wait else None
