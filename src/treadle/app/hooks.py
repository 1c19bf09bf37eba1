"""Checking what is given to `@app.around` and `@app.lifespan`."""

import inspect
from collections.abc import Iterable
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeAlias

from treadle.app.job import Job
from treadle.jobs.lifespans import Lifespan
from treadle.model.states import Kind
from treadle.runtime.registry import Registry
from treadle.support.errors import UsageError
from treadle.support.origins import Origin
from treadle.support.text import checked_name

SomeJobs: TypeAlias = Job[..., Any] | str | Iterable[Job[..., Any] | str]
"""A job, a name, a glob or a list of those."""


def as_manager(factory: Any) -> Any:
    """A generator that yields once counts as a context manager."""
    if inspect.isasyncgenfunction(factory):
        return asynccontextmanager(factory)
    return contextmanager(factory) if inspect.isgeneratorfunction(factory) else factory


def as_list(jobs: SomeJobs) -> list[Job[..., Any] | str]:
    return list(jobs) if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]


def add_lifespan(registry: Registry, resources: Any, jobs: SomeJobs | None) -> None:
    if isinstance(resources, Job) or not callable(resources):
        raise UsageError(
            f"{resources!r} cannot be a lifespan; write @app.lifespan, or "
            "@app.lifespan(jobs=[...]), above a function that yields once"
        )
    origin = Origin.of(resources)
    names = None if jobs is None else tuple(_name(job, registry) for job in as_list(jobs))
    if names == ():
        raise UsageError(
            f"with jobs=[] the lifespan {origin.name} would never open; name a job, or leave "
            "jobs= out to open it in every process"
        )
    registry.add_lifespan(Lifespan(origin.name, as_manager(resources), names), origin)


def _name(job: object, registry: Registry) -> str:
    if isinstance(job, str):
        return checked_name(job, "jobs")
    if not isinstance(job, Job) or job._registry is not registry:
        raise UsageError(
            f"jobs= has {job!r}, which is not a job of this app; give the function that "
            "@app.job returned, or its name"
        )
    if job._spec.kind is Kind.WORKFLOW:
        raise UsageError(
            f"jobs= has the workflow {job.name}, which only lays out steps; "
            "name the jobs that its steps run"
        )
    return job.name
