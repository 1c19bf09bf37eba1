"""The options of a job's decorator and of `using`, and those that are stored with a job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypedDict
from uuid import UUID

from pydantic_core import from_json, to_json

from treadle.events.callbacks import Callback
from treadle.jobs.limits import Breaker, Concurrency, Debounce, Throttle
from treadle.model.records import Document
from treadle.model.retry import Retry, RetryOption, policies
from treadle.model.time import DAY, Duration, Micros, check_timing, instant, micros, seconds
from treadle.serialization.signature import Arguments, AsCalled
from treadle.support.errors import UsageError
from treadle.support.numbers import plain_number
from treadle.support.text import check_options, checked_count, checked_flag, checked_name, choice

Priority: TypeAlias = int | Literal["high", "normal", "low"]
Executor: TypeAlias = Literal["async", "thread", "process"]

PRIORITIES = {"high": 10, "normal": 0, "low": -10}


class _Common(TypedDict, total=False):
    name: str
    queue: str
    priority: Priority
    retry: RetryOption
    timeout: Duration | None
    expires_in: Duration | None


class JobOptions(_Common, total=False):
    """The options of `App.job`, which describes each."""

    executor: Executor
    concurrency: Concurrency | int | None
    throttle: Throttle | None
    breaker: Breaker | None
    debounce: Debounce | None
    on_success: Callback | None
    on_retry: Callback | None
    on_fail: Callback | None


class WorkflowOptions(JobOptions, total=False):
    """The options of `App.workflow`."""

    fail_fast: bool


class _AnyStep(TypedDict, total=False):
    needs: Sequence[object]
    after: Sequence[object]
    when: object
    unless: object
    optional: bool
    ends_run: bool


class _StepOnly(_AnyStep, total=False):
    concurrency: int
    undo: Callable[..., Any] | None


class SignalOptions(_AnyStep, total=False):
    """The options of `Signal.using`. `Job.using` describes each."""

    name: str
    queue: str
    priority: Priority


class CallOptions(_Common, _StepOnly, total=False):
    """The options of `Job.using`, which describes each."""

    delay: Duration | None
    at: datetime | None
    idempotency_key: str | None
    idempotency_ttl: Duration
    connection: object


STEP_OPTIONS = frozenset({"name", *_StepOnly.__annotations__})


@dataclass(frozen=True, slots=True)
class Settings:
    """A job's options, checked, with those of any `using` laid over them."""

    queue: str = "default"
    priority: int | None = None
    expires_in: Micros | None = None
    delay: Micros = 0
    at: Micros | None = None
    idempotency_key: str | None = None
    idempotency_ttl: Micros = DAY
    connection: object = None
    stored: Mapping[str, Any] = field(default_factory=dict)
    """What a worker must be told: a `retry` or `timeout` that replaces the job's own."""
    step: Mapping[str, Any] = field(default_factory=dict)
    chosen: frozenset[str] = frozenset()
    """The fields that `using` has set. The others are the job's own."""

    def using(self, options: Mapping[str, Any]) -> "Settings":
        check_options(options, CallOptions.__annotations__, "using()")
        check_timing(options.get("delay"), options.get("at"))
        changes: dict[str, Any] = {}
        stored, step = dict(self.stored), dict(self.step)
        for option, value in options.items():
            if option in STEP_OPTIONS:
                check = _STEP_CHECKS.get(option)
                step[option] = check(value, option) if check else value
            elif option == "retry":
                stored[option] = [policy.dump() for policy in policies(value)]
            elif option == "timeout":
                stored[option] = checked_timeout(value)
            elif option == "delay":
                changes |= {"delay": micros(value or 0), "at": None} if value is not None else {}
            elif option == "at":
                changes |= {"delay": 0, "at": instant(value, option)} if value else {}
            else:
                changes[option] = _CHECKS[option](value, option)
        return replace(self, stored=stored, step=step, chosen=self.chosen.union(changes), **changes)

    def for_call(self, given: Arguments) -> "Settings":
        """With what a worker needs to make the call as it was made."""
        if not isinstance(given, AsCalled):
            return self
        return replace(self, stored={**self.stored, "positional": given.positional})


def checked_timeout(value: Duration | None) -> float | None:
    return None if value is None else seconds(value, "timeout", positive=True)


def _priority(value: Priority, what: str) -> int:
    if isinstance(value, str):
        return PRIORITIES[choice(value, PRIORITIES, what)]
    number = plain_number(value)
    if isinstance(number, bool) or not isinstance(number, int) or abs(number) >= 2**31:
        raise UsageError(
            f"{what}={value!r} is not allowed; give 'high', 'normal', 'low' or a 32-bit int"
        )
    return int(number)


def checked_idempotency_key(value: object, what: str) -> str | None:
    if value is not None and not (isinstance(value, str | int | UUID) and str(value)):
        raise UsageError(f"{what}={value!r} is not a key; give some text, or None")
    return None if value is None else str(value)


def _undo(value: object, what: str) -> object:
    if value is not None and not hasattr(value, "_latest_spec"):
        raise UsageError(f"{what}={value!r} is not a job; decorate it with @app.job")
    return value


_CHECKS: dict[str, Callable[[Any, str], object]] = {
    "queue": checked_name,
    "priority": _priority,
    "expires_in": lambda value, what: None if value is None else micros(value, what, positive=True),
    "idempotency_key": checked_idempotency_key,
    "idempotency_ttl": micros,
    "connection": lambda value, _: value,
}
_STEP_CHECKS: dict[str, Callable[[Any, str], object]] = {
    "name": checked_name,
    "concurrency": checked_count,
    "optional": checked_flag,
    "ends_run": checked_flag,
    "undo": _undo,
}


class Stored(TypedDict, total=False):
    """A job's `options` document."""

    retry: list[dict[str, Any]]
    timeout: float | None
    positional: int
    """For a decorated function, how many arguments the caller gave by position."""
    metadata: dict[str, str]
    """From the app's stamps, such as a trace context. A run passes it to its steps."""
    tick: Micros
    """The instant of the schedule's tick that enqueued it, or its run."""
    schedule: str
    """The name of the schedule that enqueued it."""
    shares: bool
    """It is an item of an `each`, whose plan has the arguments that all the items share."""
    depth: int
    """How many runs are above it."""
    result: Document
    """For an `on_success` callback, the result of its job, if that is short."""
    held: list[str]
    """The concurrency keys that those runs hold."""


def dump_stored(options: Mapping[str, Any]) -> Document | None:
    return to_json(options).decode() if options else None


def load_stored(document: Document | None) -> Stored:
    return from_json(document) if document else {}


def as_called(options: Stored, arguments: Arguments) -> Arguments:
    return AsCalled(arguments, options["positional"]) if "positional" in options else arguments


def stored_retries(options: Stored, default: Sequence[Retry]) -> Sequence[Retry]:
    return [Retry.load(fields) for fields in options["retry"]] if "retry" in options else default
