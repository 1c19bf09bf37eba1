"""Changing the settings of limits: on request, by outcomes' feedback, and as time passes."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from treadle.model.exchanges import Effect, Feedback
from treadle.model.gates import FOREVER, LIMIT_KINDS, Cause, is_breaker, targets_of
from treadle.model.records import LimitChange, StoredEvent
from treadle.model.time import Micros
from treadle.stores.constants import REOPENED
from treadle.stores.contract import FAILURES_KEPT
from treadle.stores.sqlite.gates import reopen
from treadle.stores.sqlite.ledger import Ledger, Row
from treadle.stores.transfer import WholeLimit


@dataclass(slots=True)
class _Settings(WholeLimit):
    """A row of the table `limit_settings`."""

    reopened: str | None = None
    """The last gate that `_reopen` has done, while more are to follow."""

    @property
    def cause(self) -> Cause | None:
        if self.paused_until:
            return Cause.PAUSED
        if self.cooldown_until:
            return Cause.BREAKER
        return Cause.SNOOZED if self.snoozed_until else None


def set_limits(ledger: Ledger, changes: Sequence[LimitChange]) -> None:
    for target, fields in changes:
        old = _load(ledger, target)
        given: Any = fields
        if (new := replace(old, **given)) != old:
            _save(ledger, old, new, loosened=True)


def take_feedback(ledger: Ledger, row: Row, feedback: Feedback) -> None:
    for key, *_ in row.gates or ():
        if not (targets := targets_of(key)):
            continue
        if feedback.effect == Effect.SNOOZE:
            old = _load(ledger, targets.key)
            until = max(old.snoozed_until or 0, ledger.now + feedback.wait)
            _save(ledger, old, replace(old, snoozed_until=until))
        elif is_breaker(key):
            _tell_breaker(ledger, _load(ledger, targets.key), row.started_at or 0, feedback)


def _tell_breaker(ledger: Ledger, old: _Settings, started_at: Micros, feedback: Feedback) -> None:
    if started_at < (old.cooldown_until or 0):
        return
    if feedback.effect == Effect.FAILURE:
        failures, until = (old.failures or 0) + 1, ledger.now + feedback.wait
        new = replace(old, failures=failures, forget_at=until + FAILURES_KEPT)
        if old.cooldown_until or failures >= feedback.failures:
            new.cooldown_until = until
        _save(ledger, old, new)
    elif old.failures:
        new = replace(old, failures=None, cooldown_until=None)
        _save(ledger, old, new, loosened=bool(old.cooldown_until))


def fire_timers(ledger: Ledger) -> None:
    for target in ledger.sql.json("limits_due", ledger.now):
        old = _load(ledger, target)
        _save(ledger, old, replace(old))


def _load(ledger: Ledger, target: str) -> _Settings:
    found = ledger.sql.rows("limit_row", target)
    return _Settings(*found[0]) if found else _Settings(target)


def _save(ledger: Ledger, old: _Settings, new: _Settings, *, loosened: bool = False) -> None:
    """`loosened` says that the change may let jobs start. So may a timer that is due."""
    now = ledger.now
    if new.paused_until and new.paused_until <= now:
        new.paused_until, loosened = None, True
    if new.snoozed_until and new.snoozed_until <= now:
        new.snoozed_until = None
    if not new.failures or (new.forget_at or FOREVER) <= now:
        new.failures = new.cooldown_until = new.forget_at = None
    _record_events(ledger, old, new)
    if loosened or (old.wake_at or FOREVER) <= now:
        new.reopened = _reopen(ledger, new.target, "" if loosened else new.reopened or "")
    times = (new.paused_until, new.snoozed_until, new.cooldown_until, new.forget_at)
    coming = (time for time in times if time and now < time < FOREVER)
    new.wake_at = now if new.reopened else min(coming, default=None)
    if new == _Settings(new.target):
        ledger.sql.run("drop_limit", new.target)
    else:
        ledger.sql.run("save_limit", *astuple(new))
    ledger.wake_workers |= new.wake_at != old.wake_at


def _record_events(ledger: Ledger, old: _Settings, new: _Settings) -> None:
    def record(what: str, cause: Cause, until: Micros | None = None) -> None:
        data = str(until) if until else None
        ledger.events.append(StoredEvent(what, None, None, new.target, 0, None, str(cause), data))

    if new.paused_until and new.paused_until != old.paused_until:
        record("limit.paused", Cause.PAUSED, new.paused_until)
    elif new.cooldown_until and new.cooldown_until != old.cooldown_until:
        record("limit.paused", Cause.BREAKER, new.cooldown_until)
    elif new.snoozed_until and not old.snoozed_until:
        record("limit.paused", Cause.SNOOZED, new.snoozed_until)
    elif not new.cause and (old.cause or new.paused_until == 0 != old.paused_until):
        record("limit.resumed", old.cause or Cause.PAUSED)


def _reopen(ledger: Ledger, target: str, after: str) -> str | None:
    """Open the first lanes on the target's gates. If more gates follow, return the last done."""
    name, _, rest = target.partition(":")
    if not rest.startswith(("*", "@")):
        reopen(ledger, [f"{kind}:{target}" for kind in LIMIT_KINDS], 1)
        return None
    keys: list[str] = []
    for kind in LIMIT_KINDS:
        start, end = max(after, f"{kind}:{name}:"), f"{kind}:{name};"
        keys += ledger.sql.json("awaited_gates", start, end, REOPENED - len(keys))
    keyless = [] if after else [f"{kind}:{name}" for kind in LIMIT_KINDS]
    reopen(ledger, keys + keyless, 1)
    return keys[-1] if len(keys) == REOPENED else None
