"""When to try again, and after how long."""

import inspect
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal, TypeAlias

from treadle.model.failures import describe_one, leaves
from treadle.model.time import SECOND, Duration, Micros, micros, seconds
from treadle.support.errors import Abort, ErrorInfo, TreadleError, UsageError
from treadle.support.modules import class_name
from treadle.support.text import checked_count, checked_flag, choice

ErrorClasses: TypeAlias = type[BaseException] | Sequence[type[BaseException]]


_A_DAY = timedelta(days=1)


class Snooze(TreadleError):
    """Raise in a job to run it again later without spending an attempt.

    Args:
        seconds: How long it waits, in seconds or as a `timedelta`.
        whole_key: Also hold, for as long, every job that shares a key of one of its limits. It is
            for an answer such as HTTP 429, which the other jobs would get too.
    """

    whole_key = False

    def __init__(self, seconds: Duration, whole_key: bool = False) -> None:
        super().__init__(seconds)
        self.whole_key = checked_flag(whole_key, "whole_key")
        self.seconds = micros(seconds, "Snooze") / SECOND


@dataclass(frozen=True, slots=True)
class _Named:
    """Error classes by name, as a stored `Retry` has them."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    """When to try again after an error, and how long to wait first.

    ```python
    @app.job(retry=[Retry(attempts=None, on=ConnectionError), Retry(attempts=3)])
    def fetch(url: str) -> bytes: ...
    ```

    In a list, the first policy that matches applies, and each counts its own attempts.

    Args:
        attempts: All runs, the first included. `None` has no end.
        delay: The first wait, or a function of `(attempt, error)` that gives each wait exactly.
        backoff: `"exponential"` doubles each wait, and `"fixed"` does not.
        max_delay: No wait is longer. By default a day, or `delay` if that is longer.
        jitter: Each wait moves by up to this fraction of itself, either way.
        on: The error classes to retry, or a predicate of the error.
    """

    attempts: int | None = 3
    delay: Duration | Callable[[int, Any], Duration] = 1
    """The first wait, or a function of the attempt and the error that gives each exact wait."""
    backoff: Literal["exponential", "fixed"] = "exponential"
    max_delay: Duration = _A_DAY
    """By default a day, or `delay` if that is longer."""
    jitter: float = 0.2
    on: ErrorClasses | Callable[[Any], bool] | _Named = Exception

    def __post_init__(self) -> None:
        if self.attempts is not None:
            checked_count(self.attempts, "attempts")
        for function in (self.delay, self.on):
            if inspect.iscoroutinefunction(function):
                raise UsageError(f"Retry cannot await {function.__name__}; make it a plain `def`")
        first = 0 if callable(self.delay) else seconds(self.delay, "delay")
        if self.max_delay is _A_DAY and first > _A_DAY.total_seconds():
            object.__setattr__(self, "max_delay", first)
        seconds(self.max_delay, "max_delay")
        backoff = choice(self.backoff, ("exponential", "fixed"), "backoff")
        object.__setattr__(self, "backoff", backoff)
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise UsageError(f"jitter={self.jitter!r} is not allowed; give a fraction from 0 to 1")
        self._class_names()

    def matches(self, error: BaseException, info: ErrorInfo) -> bool:
        """Whether this policy applies to the error, of which `info` is the stored form."""
        names = self._class_names()
        if names is None:
            return callable(self.on) and bool(self.on(error))
        return any(name in info.bases for name in names)

    def wait(self, attempt: int, error: BaseException) -> float:
        """The seconds to wait after this policy's `attempt`th failure."""
        longest = seconds(self.max_delay, "max_delay")
        if callable(self.delay):
            return min(longest, seconds(self.delay(attempt, error), "delay()"))
        doublings = min(attempt - 1, 100) if self.backoff == "exponential" else 0
        wait: float = min(longest, seconds(self.delay, "delay") * 2**doublings)
        return min(longest, wait * (1 + random.uniform(-self.jitter, self.jitter)))

    def dump(self) -> dict[str, Any]:
        """The policy as JSON, to be stored with a job. Raises `UsageError` if it has functions."""
        names = self._class_names()
        if names is None or callable(self.delay):
            raise UsageError(
                "a Retry given to using() is stored with the job, so its `delay` and `on` cannot "
                "be functions; put it on the job's decorator, or use seconds and error classes"
            )
        return {
            "attempts": self.attempts,
            "delay": seconds(self.delay, "delay"),
            "backoff": self.backoff,
            "max_delay": seconds(self.max_delay, "max_delay"),
            "jitter": self.jitter,
            "on": names,
        }

    @classmethod
    def load(cls, fields: dict[str, Any]) -> "Retry":
        """A policy from what `dump` gave. Fields that a later release may add are ignored."""
        known = {name: fields[name] for name in fields.keys() & cls.__dataclass_fields__}
        return cls(**{**known, "on": _Named(tuple(fields["on"]))})

    def _class_names(self) -> tuple[str, ...] | None:
        """`None` when `on` is a predicate."""
        if isinstance(self.on, _Named):
            return self.on.names
        if callable(self.on) and not isinstance(self.on, type):
            return None
        classes = self.on if isinstance(self.on, list | tuple | set) else [self.on]
        for kind in classes:
            if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                raise UsageError(f"on={kind!r} is not an error class; give classes or a predicate")
        return tuple(class_name(kind) for kind in classes)  # type: ignore[arg-type]


RetryOption: TypeAlias = Retry | Sequence[Retry] | int | None


def policies(retry: RetryOption) -> tuple[Retry, ...]:
    """Any form of the `retry` option as a list of policies."""
    if retry is None:
        return ()
    if isinstance(retry, Retry):
        return (retry,)
    if type(retry) is int and retry >= 0:
        return (Retry(attempts=retry + 1),)
    if isinstance(retry, list | tuple) and all(isinstance(policy, Retry) for policy in retry):
        return tuple(retry)
    raise UsageError(
        f"retry={retry!r} is not allowed; give a number of retries, a Retry, or a list of Retry"
    )


def snooze_of(error: BaseException) -> float | None:
    """The seconds that a `Snooze` asks for, or the longest in a group that holds nothing else."""
    members = leaves(error)
    asked = [member.seconds for member in members if isinstance(member, Snooze)]
    return max(asked) if len(asked) == len(members) else None


def snooze_delay(error: BaseException) -> Micros | None:
    """How long the job that raised the error is to wait, if it snoozes.

    With no delay, it would be claimed again ahead of the job that it is waiting for, for ever.
    """
    return None if (asked := snooze_of(error)) is None else max(micros(asked), SECOND // 1000)


def key_snooze_of(error: BaseException) -> float | None:
    """The longest that a `Snooze` in the error asks its whole key to wait."""
    snoozes = [member for member in leaves(error) if isinstance(member, Snooze)]
    return max((snooze.seconds for snooze in snoozes if snooze.whole_key), default=None)


def next_wait(
    retries: Sequence[Retry], failures: dict[str, int], error: BaseException, info: ErrorInfo
) -> float | None:
    """The wait before the next attempt, or `None` to give up.

    `failures` is how many each policy has met so far, by its position; this one is added to it.
    A group is retried if each error in it would be, after the longest of their waits.
    """
    waits: list[float] = []
    matched: dict[int, BaseException] = {}
    for member in leaves(error):
        member_info = info
        if member is not error:
            if isinstance(member, Snooze):
                waits.append(member.seconds)
                continue
            # A member has the group's classes too, so that `on=ExceptionGroup` matches it.
            member_info = describe_one(member)
            member_info = replace(member_info, bases=member_info.bases + describe_one(error).bases)
        position = next((n for n, x in enumerate(retries) if x.matches(member, member_info)), None)
        if position is None:
            return None
        matched.setdefault(position, member)
    for position, member in matched.items():
        policy = retries[position]
        count = failures[str(position)] = failures.get(str(position), 0) + 1
        if policy.attempts is not None and count >= policy.attempts:
            return None
        waits.append(policy.wait(count, member))
    return max(waits)


def aborts(error: BaseException) -> bool:
    """Whether it is an `Abort`, or a group with one in it."""
    return any(isinstance(member, Abort) for member in leaves(error))
