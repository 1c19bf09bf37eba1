"""Making the specs of triggers, from `@app.on` and from a job's callback options."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from treadle.events.callbacks import Listener
from treadle.events.event import Event, callback_name, selected
from treadle.events.logs import logger
from treadle.events.selector import Selector, callback_selector
from treadle.jobs.options import JobOptions, load_stored
from treadle.jobs.spec import Spec
from treadle.model.retry import Snooze
from treadle.model.states import Kind, State
from treadle.runtime.running import running
from treadle.support.errors import InvalidResult, JobNotFound, StoreUnavailable, UsageError
from treadle.support.text import checked_flag, checked_name
from treadle.workflows.results import load_result

_FIRST = 2**31 - 1
"""A callback follows its job at once, ahead of any backlog."""


def checked_selector(filters: Sequence[str], of: Iterable[Any] | None, steps: bool) -> Selector:
    """`of` has names and globs."""
    if filters and callable(filters[0]):
        raise UsageError('@app.on needs to know the events; write @app.on("error") or the like')
    checked_flag(steps, "steps")
    names = None if of is None else tuple(sorted(set(map(_checked_subject, of))))
    if names == ():
        raise UsageError("of=[] would match no event; name a job, or leave it out for all")
    return Selector(tuple(sorted(selected(filters))), names, steps)


def _checked_subject(name: object) -> str:
    if not isinstance(name, str):
        raise UsageError(
            f"of={name!r} is not a job; give a job, a name, a glob such as 'billing.*', "
            "or a list of those"
        )
    return checked_name(name, "of")


class TriggerSpec(Spec):
    """A job whose function takes the event as its first argument, or takes nothing."""

    def __init__(
        self, function: Callable[..., Any], selector: Selector | None, options: JobOptions
    ) -> None:
        super().__init__(function, Kind.JOB, options)
        self.selector = selector
        if not (first := next(iter(self.signature.parameters.values()), None)):
            return
        hint = first.annotation
        is_other_class = isinstance(hint, type) and hint not in (first.empty, Any, object, Event)
        is_variadic = first.kind in (first.VAR_POSITIONAL, first.VAR_KEYWORD)
        if is_other_class or is_variadic or self.signature.required - {first.name}:
            raise UsageError(
                f"{self.name} is started by an event, which is all that it is given; "
                "let it take `event: Event`, or no argument"
            )
        self.signature.fixed_hints[first.name] = Event


class CallbackSpec(TriggerSpec):
    """The job that calls one of another job's callbacks."""

    is_callback = True

    def __init__(self, job: Spec, option: str, specs: Mapping[str, Spec]) -> None:
        def call_back(event: Event) -> Any:
            return _call_back(job.listeners[option], event, job, specs)

        super().__init__(call_back, None, {"queue": job.settings.queue, "priority": _FIRST})
        self.name = callback_name(option, job.name)
        self.selector = callback_selector(self.name)
        # A child process finds it by importing its job.
        call_back.__qualname__ = job.function.__qualname__
        self.module, self.file = job.module, job.file

    @property
    def awaits_on_loop(self) -> bool:
        return True


def _call_back(
    listener: Listener, event: Event, job: Spec, specs: Mapping[str, Spec]
) -> Awaitable[None] | None:
    if event.type.endswith(".succeeded") and listener.takes_event:
        try:
            event.data["result"] = _result(event, job, specs)
        except StoreUnavailable:
            raise Snooze(1) from None
        except (InvalidResult, JobNotFound) as error:
            logger.warning("the callback of %s gets no result: %s", job.name, error)
    called = listener.call(event)
    return _without_value(called) if inspect.isawaitable(called) else None


def _result(event: Event, job: Spec, specs: Mapping[str, Spec]) -> object:
    """A short result travels with the callback. A long one is read from its job."""
    this = running.get()
    assert this and this.claim and this.store
    if (document := load_stored(this.claim.options).get("result")) is None:
        found = this.store.endings([event.job_id or ""])
        if not found or found[0].state != State.SUCCEEDED:
            raise JobNotFound(f"job {event.job_id} has been deleted or started again")
        document = found[0].result or "null"
    return load_result(document, job, job.kind, this.store, specs)


async def _without_value(awaitable: Awaitable[object]) -> None:
    await awaitable
