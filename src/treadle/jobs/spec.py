"""A job's specification: its function and its checked options."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Optional

from treadle.events.callbacks import Listener
from treadle.events.event import CALLBACK_TYPES
from treadle.events.selector import Selector
from treadle.jobs.keys import digest, key, picker
from treadle.jobs.lifespans import Lifespan
from treadle.jobs.limits import AnyLimit, Breaker, Concurrency, Debounce, Throttle
from treadle.jobs.options import JobOptions, Settings, Stored, WorkflowOptions, checked_timeout
from treadle.model.gates import UNLIMITED
from treadle.model.records import Gate, Unique, Uniqueness
from treadle.model.retry import policies
from treadle.model.states import Kind, Protection
from treadle.model.time import micros
from treadle.serialization.codec import Codec
from treadle.serialization.signature import Arguments, Signature
from treadle.support.errors import UsageError
from treadle.support.modules import module_name
from treadle.support.origins import Origin
from treadle.support.text import check_options, checked_flag, checked_name, choice

_EXAMPLES = {
    Concurrency: "a number, or Concurrency(2, by='tenant')",
    Throttle: "a count and a period, as in Throttle(100, per=60)",
    Breaker: "Breaker(failures=5, cooldown=60)",
    Debounce: "Debounce(seconds)",
}


class Spec:
    """A decorated function and its options, as workers use them. Users hold a `Job` around it."""

    selector: Selector | None = None
    """For a trigger, the events that start it."""
    is_batch = is_callback = is_remote = False
    signature_type = Signature
    undo_protection = Protection.ATTEMPT
    """What a plain job gets to finish when it is cancelled, if its step has an undo."""

    def __init__(self, function: Callable[..., Any], kind: Kind, options: JobOptions) -> None:
        known = WorkflowOptions if kind is Kind.WORKFLOW else JobOptions
        check_options(options, known.__annotations__, f"a {kind}")
        _check_function(function, kind)
        self.function = function
        self.kind = kind
        self.lifespans: tuple[Lifespan, ...] = ()
        """Those whose `jobs=` names it. Its registry keeps this up to date."""
        self.module = module_name(function.__module__)
        self.file: str | None = getattr(sys.modules.get(function.__module__), "__file__", None)
        self.name = checked_name(options.get("name", f"{self.module}.{function.__name__}"), "name")
        self.signature = self.signature_type(function, self.name)
        self.origin = Origin.of(function)
        self.is_in_class = _is_in_class(function)
        if self.is_in_class and next(iter(self.signature.parameters), None) in ("self", "cls"):
            raise method_refusal(function)
        self.is_async = inspect.iscoroutinefunction(function)
        self.wraps_async = not self.is_async and inspect.iscoroutinefunction(
            inspect.unwrap(function, stop=inspect.iscoroutinefunction)
        )
        """A plain decorator stands over an `async def`. It may block, or return the coroutine."""
        self.retries = policies(options.get("retry"))
        self.timeout = checked_timeout(options.get("timeout"))
        self._executor = self._checked_executor(options.get("executor"))
        self.set_debugged(False)
        given: dict[str, Any] = dict(options)
        self.fail_fast = checked_flag(given.get("fail_fast", False), "fail_fast")
        placing: dict[str, Any] = {
            name: given[name] for name in ("queue", "priority", "expires_in") if name in given
        }
        self.settings = replace(Settings().using(placing), chosen=frozenset())
        self.listeners = {
            option: Listener(given[option], option)
            for option in CALLBACK_TYPES
            if given.get(option) is not None
        }

        concurrency = given.get("concurrency")
        if type(concurrency) is int:
            given["concurrency"] = Concurrency(concurrency)
        self.concurrency: Concurrency | None = _limit(given, Concurrency)
        self.throttle: Throttle | None = _limit(given, Throttle)
        self.breaker: Breaker | None = _limit(given, Breaker)
        self.limits: list[AnyLimit] = [
            limit for limit in (self.concurrency, self.throttle, self.breaker) if limit
        ]
        self.debounce: Debounce | None = _limit(given, Debounce)
        self._pickers = {
            type(limit): picker(limit.by, self.signature, self.name)
            for limit in (*self.limits, self.debounce)
            if limit
        }

    def placement(self, stored: Stored) -> tuple[str, float | None]:
        """The executor of an attempt, and the timeout that it keeps. The store keeps a run's."""
        if "timeout" in stored and self.kind is Kind.JOB:
            return self._placement(stored["timeout"])
        return self._usual_placement

    def _placement(self, timeout: float | None) -> tuple[str, float | None]:
        if self.is_debugged:
            on_loop = self._executor == "async" or (self.is_async and not self._executor)
            return "async" if on_loop else "thread", None
        on_thread = timeout is None or self.wraps_async
        usual = "async" if self.is_async else "thread" if on_thread else "process"
        return self._executor or usual, timeout

    @property
    def awaits_on_loop(self) -> bool:
        """Whether a coroutine that it returns on a thread belongs on the worker's event loop."""
        return self.wraps_async and self._executor is None

    def timeout_for(self, stored: Stored) -> float | None:
        return None if self.is_debugged else stored.get("timeout", self.timeout)

    def set_debugged(self, debugged: bool) -> None:
        """Under a debugger it runs in the worker's own process, and has no timeout."""
        self.is_debugged = debugged
        self._usual_placement = self._placement(self.timeout if self.kind is Kind.JOB else None)

    def result_codec(self, kind: str) -> Codec:
        """For the job's own result, or for that of an `each` over it, where items may be gaps."""
        return self._each_codec if kind == Kind.EACH else self.signature.result

    @cached_property
    def _each_codec(self) -> Codec:
        item: Any = Optional[self.signature.result.annotation]  # noqa: UP045
        return Codec(list[item])

    @property
    def is_gated(self) -> bool:
        return bool(self.limits)

    def gates(self, arguments: Arguments) -> Sequence[Gate]:
        gates = []
        if slots := self.concurrency:
            gates.append(Gate(self._key(slots, arguments), slots.limit, 0, slots.ordered))
        if rate := self.throttle:
            gates.append(Gate(self._key(rate, arguments), rate.burst, rate.interval))
        if self.breaker:
            gates.append(Gate(self._key(self.breaker, arguments), UNLIMITED))
        return gates

    def _key(self, limit: AnyLimit, arguments: Arguments) -> str:
        value = self._pickers[type(limit)](arguments)
        return key(kind_of(limit), limit.name or self.name, value)

    def debounce_key(self, debounce: Debounce, arguments: Arguments) -> Unique:
        if debounce.by is None:
            value: object = self.signature.with_defaults(arguments)
        else:
            value = self._pickers[Debounce](arguments)
        name = f"{debounce.mode}:{digest(key('', self.name, value))}"
        if debounce.mode == "leading":
            return Unique(name, Uniqueness.LEADING, micros(debounce.wait))
        return Unique(name, Uniqueness.TRAILING, micros(debounce.max_wait or 0))

    def _checked_executor(self, given: str | None) -> str | None:
        if given is None:
            return None
        executor = choice(given, ("async", "thread", "process"), "executor")
        if self.kind is Kind.WORKFLOW and executor != "thread":
            raise UsageError(f"{self.name} only lays out a graph; set the executor on its steps")
        if executor == "async" and not (self.is_async or self.wraps_async):
            raise UsageError(f"{self.name} would block the event loop; make it `async def`")
        return executor


def kind_of(limit: AnyLimit) -> str:
    """The first part of its gates' keys."""
    return "shared-" * bool(limit.name) + type(limit).__name__.lower()


def each_name(job: str) -> str:
    """The name of the node that an `each` over this job adds to a run."""
    return f"each({job})"


def without_each(name: str) -> str:
    """The job's name in what `each_name` gave. A job's own name stays as it is."""
    return name[len("each(") : -1] if name.startswith("each(") and name.endswith(")") else name


def method_refusal(function: Callable[..., Any]) -> UsageError:
    return UsageError(
        f"{function.__qualname__} is a method, and a worker would have no object or class to call "
        "it on; make it a @staticmethod, or a function that makes the object and calls the method"
    )


def _is_in_class(function: Callable[..., Any]) -> bool:
    """Whether it was written in a class's body, and is neither bound nor static."""
    scope = function.__qualname__.rpartition(".")[0]
    unbound = inspect.isfunction(inspect.unwrap(function, stop=inspect.ismethod))
    in_class = bool(scope) and not scope.endswith(">")
    return in_class and unbound and not isinstance(function, staticmethod)


def _limit(options: dict[str, Any], kind: type) -> Any:
    value = options.get(option := kind.__name__.lower())
    if value is not None and not isinstance(value, kind):
        raise UsageError(f"{option}={value!r} does not say enough; give {_EXAMPLES[kind]}")
    return value


def _check_function(function: Callable[..., Any], kind: Kind) -> None:
    if isinstance(function, classmethod):
        raise method_refusal(function.__func__)
    if not callable(function) or not inspect.isroutine(inspect.unwrap(function)):
        raise UsageError(
            f"{function!r} is not a function; write @app.{kind} above a `def`, "
            "and give its options by keyword"
        )
    name = function.__name__
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{name} is a generator, which a worker cannot finish; return a list")
    if kind is Kind.WORKFLOW and inspect.iscoroutinefunction(function):
        raise UsageError(f"{name} only lays out a graph, and awaits nothing; make it a plain `def`")
