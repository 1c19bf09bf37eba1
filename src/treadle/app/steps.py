"""The functions that a workflow lays out its graph with, besides `.step()`."""

import dataclasses
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from pydantic import BaseModel

from treadle.app.job import Job
from treadle.jobs.timer import TIMER
from treadle.model.time import Duration, instant, micros
from treadle.serialization.tags import fields_of
from treadle.support.errors import UsageError
from treadle.support.text import suggestion
from treadle.workflows import shapes
from treadle.workflows.layout import active_layout
from treadle.workflows.placeholders import Built, Placeholder

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def each(
    job: Job[Concatenate[T, P], R], items: Iterable[T], /, *args: P.args, **kwargs: P.kwargs
) -> list[R]:
    """Lay out one job for each item, to run in parallel, and stand for the list of their results.

    The item is the job's first argument, and the other arguments go to all. `items` may be a
    placeholder. The results are in the items' order.

    ```python
    sizes = each(measure.using(concurrency=8), list_files.step(folder), unit="kB")
    ```

    Raises:
        UsageError: It is called outside a workflow, or there are over 250,000 items.
    """
    layout = active_layout("each()")
    if not isinstance(job, Job):
        raise UsageError(f"each() needs a job or a workflow first, not {type(job).__name__}")
    spec = job._latest_spec
    settings = job._settings.for_call(spec.signature.bind([None, *args], kwargs))
    return cast(list[R], layout.add_each(spec, settings, items, args, kwargs))


def resolve(value: T, /) -> T:
    """Wait for steps, and give their real results in place of the placeholders in `value`.

    `value` is a placeholder, or a list, tuple or dict that holds some. A skipped step, or a failed
    optional one, gives `None`. The run holds no worker while it waits. Afterwards the workflow's
    function is called again from the top, and must lay out the same steps as before; they are not
    run again.

    ```python
    if resolve(check.step(order)).in_stock:
        ship.step(order)
    ```

    Raises:
        StepFailed: One of the steps failed, expired or was cancelled. If this is caught, those
            steps do not fail the run.
        UsageError: It is called outside a workflow, or over 2,000 times in one run.
    """
    return cast(T, active_layout("resolve()", "wait with handle.result()").resolve(value))


def timer(
    duration: Duration | None = None,
    *,
    until: datetime | None = None,
    after: Sequence[object] = (),
    name: str = "timer",
) -> object:
    """Lay out a step that only waits, for `duration` or `until` a time. It takes no worker.

    Either may be a placeholder. `duration` counts from when the steps in `after` have ended.

    ```python
    resolve(timer(timedelta(days=3)))
    remind.using(after=[timer(until=order.due)]).step(order)
    ```

    Raises:
        UsageError: It is called outside a workflow, or not given exactly one of the two.
    """
    layout = active_layout("timer()", "give a job delay=... or at=...")
    if (duration is None) == (until is None):
        raise UsageError("timer() takes either a duration or until=..., as in timer(60)")
    parameter, option, value = (
        ("duration", "delay", duration) if until is None else ("until", "at", until)
    )
    options: dict[str, Any] = {"name": name, "after": after}
    if isinstance(value, Placeholder):
        return layout.add(TIMER, TIMER.settings.using(options), {parameter: value})
    # These checks name the parameter that the user gave, where `using` would name its own option.
    if duration is not None:
        micros(duration, parameter)
    if until is not None:
        instant(until, parameter)
    return layout.add(TIMER, TIMER.settings.using({**options, option: value}), {})


def build(model: type[T], /, **fields: Any) -> T:
    """A model or dataclass whose fields may be placeholders. It is made once they are known.

    ```python
    return build(Summary, total=add.step(numbers), source="ledger")
    ```

    Raises:
        UsageError: It is called outside a workflow, or a field is unknown or missing.
    """
    active_layout("build()")
    if not (isinstance(model, type) and shapes.is_model(model)):
        raise UsageError(f"build() needs a pydantic model or a dataclass first, not {model!r}")
    known = fields_of(model)
    for name in fields.keys() - known.keys():
        raise UsageError(f"{model.__name__} has no field {name!r}. {suggestion(name, known)}")
    if missing := [name for name in _required(model) if name not in fields]:
        raise UsageError(f"build({model.__name__}) needs a value for {', '.join(missing)}")
    return cast(T, Placeholder(Built(model, fields)))


def _required(model: Any) -> list[str]:
    if issubclass(model, BaseModel):
        return [name for name, field in model.model_fields.items() if field.is_required()]
    return [
        field.name
        for field in dataclasses.fields(model)
        if field.init and field.default is field.default_factory is dataclasses.MISSING
    ]
