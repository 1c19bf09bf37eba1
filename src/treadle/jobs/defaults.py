"""An app's default options, and which of them a job or a workflow takes."""

from collections.abc import Mapping
from typing import Any, cast

from treadle.jobs.options import JobOptions
from treadle.jobs.spec import Spec
from treadle.model.states import Kind
from treadle.support.errors import UsageError
from treadle.support.text import check_options

_LIMITS = frozenset({"concurrency", "throttle", "breaker", "debounce"})
_NOT_FOR_RUNS = _LIMITS | {"retry", "timeout", "executor"}
"""On a workflow these are about the whole run: `retry` would repeat its finished steps, and a
limit could keep out its own steps."""


def checked_defaults(given: JobOptions | None) -> JobOptions:
    """A limit's `by` is checked later, against each job's parameters."""
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f"defaults={given!r} is not a dict; give one such as {{'retry': 3}}")
    options: dict[str, Any] = dict(given or {})
    if "name" in options:
        raise UsageError("defaults cannot have a name, as each job needs its own; leave it out")
    check_options(options, JobOptions.__annotations__.keys() - {"name"}, "defaults")
    if options:
        Spec(_any_job, Kind.JOB, _without(options, _LIMITS))
    return cast(JobOptions, options)


def with_defaults(options: JobOptions, defaults: JobOptions, kind: Kind) -> JobOptions:
    return (defaults if kind is Kind.JOB else _without(defaults, _NOT_FOR_RUNS)) | options


def _without(options: Mapping[str, Any], names: frozenset[str]) -> JobOptions:
    return cast(JobOptions, {name: options[name] for name in options if name not in names})


async def _any_job() -> None:
    """Stands in for a job while defaults are checked. Every executor can run it."""
