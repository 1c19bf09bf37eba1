"""`ensure` for one call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Generic, TypedDict, TypeVar, Unpack, cast, overload

from treadle.ensuring.runtimes import Blocking, Misuse, OnLoop, finish
from treadle.events.bus import is_wanted, let_quick_subscribers_catch_up, publish
from treadle.events.callbacks import Callback, Listener
from treadle.events.event import Event
from treadle.events.logs import Errors, Raised
from treadle.model.failures import describe
from treadle.model.retry import Retry, RetryOption, aborts, next_wait, policies, snooze_of
from treadle.model.time import (
    SECOND,
    Duration,
    check_timing,
    instant,
    micros,
    seconds,
    system_clock,
)
from treadle.support.errors import TreadleError
from treadle.support.text import check_options, clipped, storable

T = TypeVar("T")

ENDLESS = Retry(attempts=None, delay=0.05, max_delay=30)
_CALLBACKS = {"on_success": "job.succeeded", "on_retry": "job.retrying", "on_fail": "job.failed"}


class Rejected(TreadleError):
    """`accept` turned a result down."""

    def __init__(self, value: object) -> None:
        super().__init__(f"accept rejected {clipped(repr(value), 200)}")
        self.value = value


@dataclass(frozen=True, slots=True)
class Outcome(Generic[T]):
    """How an `ensure` ended: with a `value` or an `error`, after this many `attempts`."""

    value: T | None
    error: Exception | None
    attempts: int

    @property
    def ok(self) -> bool:
        """Whether an attempt succeeded."""
        return self.error is None

    def unwrap(self) -> T:
        """The value, or raise the last attempt's error."""
        if self.error is not None:
            raise self.error
        return cast(T, self.value)


class EnsureOptions(TypedDict, total=False):
    """The options of `ensure`, which describes each."""

    retry: RetryOption
    timeout: Duration | None
    accept: Callable[[Any], object] | None
    raises: bool
    delay: Duration | None
    at: datetime | None
    on_success: Callback | int | None
    on_retry: Callback | int | None
    on_fail: Callback | int | None


class Policy:
    """The checked options, and the retry loop that follows them."""

    def __init__(self, options: EnsureOptions) -> None:
        check_options(options, EnsureOptions.__annotations__, "ensure")
        timeout, delay, at = options.get("timeout"), options.get("delay"), options.get("at")
        check_timing(delay, at)
        self.raises = options.get("raises", False)
        self._retries = policies(options.get("retry", ENDLESS))
        self._timeout = None if timeout is None else seconds(timeout, "timeout", positive=True)
        self._accept = options.get("accept")
        self._start_at = instant(at, "at") if at else system_clock() + micros(delay) if delay else 0
        """When the first attempt is due, or zero for at once."""
        self._levels: dict[str, int] = {}
        self._listeners: dict[str, Listener] = {}
        for option, kind in _CALLBACKS.items():
            callback: Any = options.get(option)
            if isinstance(callback, int):
                self._levels[kind] = callback
            elif callback is not None:
                self._listeners[kind] = Listener(callback, option)

    async def run(self, function: Callable[[], Any], runtime: Blocking | OnLoop) -> Outcome[Any]:
        if not callable(function):
            raise Misuse(f"ensure needs a function to call, not {function!r}; use `lambda: ...`")
        failures: dict[str, int] = {}
        attempt, is_heard = 1, self._is_heard

        async def emit(kind: str, raised: Exception | None = None, **data: object) -> None:
            name = storable(getattr(function, "__qualname__", type(function).__name__))
            event = Event(kind, datetime.now(UTC), None, name, attempt, data=data)
            errors: Errors = {None: Raised.here(raised)} if raised else {}
            publish([event], self._levels.get(kind), errors)
            if kind in self._listeners and (rest := self._listeners[kind].notify(event)):
                await runtime.complete(rest)

        wait: float | None = self._start_at and max(0, self._start_at - system_clock()) / SECOND
        while True:
            await runtime.sleep(wait or 0)
            if is_heard("job.started"):
                await emit("job.started")
            try:
                value = await runtime.call(function, self._timeout)
                if self._accept:
                    await _judge(value, self._accept, runtime)
            except Misuse:
                raise
            except Exception as error:
                error = _as_raised(error)
                if (wait := snooze_of(error)) is not None:
                    continue
                wait = self._next_wait(failures, error)
                if wait is None:
                    if is_heard("job.failed"):
                        await emit("job.failed", error, error=describe(error))
                    rejected = error.value if isinstance(error, Rejected) else None
                    return Outcome(rejected, error, attempt)
                if is_heard("job.retrying"):
                    await emit("job.retrying", error=describe(error), delay=round(wait, 3))
                attempt += 1
            else:
                if is_heard("job.succeeded"):
                    await emit("job.succeeded", result=value)
                return Outcome(value, None, attempt)

    def _is_heard(self, kind: str) -> bool:
        """An event costs more than a quick call does, so none is made for nobody."""
        return kind in self._listeners or is_wanted(kind, self._levels.get(kind))

    def _next_wait(self, failures: dict[str, int], error: Exception) -> float | None:
        if aborts(error):
            return None
        retries = self._retries
        if isinstance(error, Rejected):  # `on` is about errors; a rejection is always retried.
            retries = tuple(replace(policy, on=Rejected) for policy in retries[:1])
        return next_wait(retries, failures, error, describe(error, ""))

    def checked(self, outcome: Outcome[T]) -> Outcome[T]:
        let_quick_subscribers_catch_up()
        if self.raises:
            outcome.unwrap()
        return outcome


def _as_raised(error: Exception) -> Exception:
    """Python puts a `RuntimeError` in place of a `StopIteration` that leaves one of our coroutines.

    Its traceback then has only the frame that caught it, unlike that of any error of the caller's.
    """
    is_replacement = error.__traceback__ and not error.__traceback__.tb_next
    cause = error.__cause__
    return cause if is_replacement and isinstance(cause, StopIteration) else error


async def _judge(
    value: object, accept: Callable[[Any], object], runtime: Blocking | OnLoop
) -> None:
    verdict = accept(value)
    if not (await runtime.complete(verdict) if isinstance(verdict, Awaitable) else verdict):
        raise Rejected(value)


@overload
def ensure(fn: Callable[[], Awaitable[T]], **options: Unpack[EnsureOptions]) -> Outcome[T]: ...
@overload
def ensure(fn: Callable[[], T], **options: Unpack[EnsureOptions]) -> Outcome[T]: ...
def ensure(fn: Callable[[], Any], **options: Unpack[EnsureOptions]) -> Outcome[Any]:
    """Call `fn` until it succeeds or `retry` gives up, in this process and with no store.

    ```python
    page = ensure(lambda: fetch(url), retry=Retry(attempts=5), timeout=10).unwrap()
    ```

    Args:
        fn: A function of no arguments, plain or async.
        retry: As for a job. By default it never gives up, and waits from 0.05 to 30 seconds.
        timeout: The longest that one attempt may take.
        accept: A test of the result. One that it rejects is a failed attempt.
        raises: Raise the last error, rather than return a failed `Outcome`.
        delay: How long to wait before the first attempt.
        at: When to make the first attempt.
        on_success: A callback, or the logging level for that event.
        on_retry: Likewise. By default a retry logs a warning.
        on_fail: Likewise.
    """
    policy = Policy(options)
    return policy.checked(finish(policy.run(fn, Blocking())))


@overload
async def aensure(
    fn: Callable[[], Awaitable[T]], **options: Unpack[EnsureOptions]
) -> Outcome[T]: ...
@overload
async def aensure(fn: Callable[[], T], **options: Unpack[EnsureOptions]) -> Outcome[T]: ...
async def aensure(fn: Callable[[], Any], **options: Unpack[EnsureOptions]) -> Outcome[Any]:
    """As `ensure`, on the running loop. A plain function is called on a thread."""
    policy = Policy(options)
    return policy.checked(await policy.run(fn, OnLoop()))
