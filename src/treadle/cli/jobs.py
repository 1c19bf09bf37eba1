"""`treadle jobs`."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import typer
from typer import Option

from treadle import ErrorGroup, JobNotFound, State, Status
from treadle.admin import finding
from treadle.admin.jobs import page_of
from treadle.cli import changes, hints
from treadle.cli.filters import FilterOptions, filtered
from treadle.cli.options import Json, Namespace, Url, existing_store
from treadle.cli.output import job_fields, note, report, say, say_json, say_json_list, table
from treadle.model.time import spoken
from treadle.signals.steps import awaited
from treadle.support.text import clipped

cli = typer.Typer(help="Find, show, cancel, redrive and clean up jobs.", no_args_is_help=True)

T = TypeVar("T")
WithSteps = Annotated[bool, Option(help="Include the steps of runs.")]

_SHOWN_IN_ROW = 60
_SHOWN_STEPS = 100
_SHOWN_VALUE = 4000


@cli.command("list")
@filtered
def list_jobs(
    filters: FilterOptions,
    limit: Annotated[int, Option(help="Jobs on a page.")] = 100,
    cursor: Annotated[str | None, Option(help="From the page before.")] = None,
    steps: WithSteps = True,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """List jobs, newest first."""
    with existing_store(url, namespace) as app:
        page = page_of(app.store, filters.selection(app, steps=steps), limit, cursor)
        if as_json:
            say_json_list(_unless_gone(job_fields, page))
        else:
            headings = [
                "ID",
                "NAME",
                "STATE",
                "QUEUE",
                "ATTEMPTS",
                "ENQUEUED",
                "ARGUMENTS",
                "ERROR",
            ]
            table(headings, _unless_gone(_row, page), "No jobs.")
        if not page:
            hints.note_unknown_names(app, filters)
    if page.cursor:
        note(f"There are more: --cursor {page.cursor}")


def _unless_gone(describe: Callable[[Any], T], listed: Iterable[object]) -> Iterator[T]:
    """A large job is read when its turn comes, and may have been cleaned up by then."""
    for item in listed:
        with suppress(JobNotFound):
            yield describe(item)


def _row(job: Status) -> Sequence[object]:
    given = clipped(_value(job.arguments), _SHOWN_IN_ROW)
    return job.id, job.name, job.state, job.queue, job.attempts, job.enqueued_at, given, job.error


@cli.command()
@filtered
def count(
    filters: FilterOptions,
    steps: WithSteps = True,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Print how many jobs match."""
    with existing_store(url, namespace) as app:
        jobs = finding.count(app.store, filters.selection(app, steps=steps)).jobs
        if not jobs:
            hints.note_unknown_names(app, filters)
    report(as_json, {"count": jobs}, str(jobs))


@cli.command()
@filtered
def errors(
    filters: FilterOptions,
    steps: WithSteps = True,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Group failed jobs by their name and their error's class, the largest group first."""
    with existing_store(url, namespace) as app:
        groups = finding.errors(app.store, filters.selection(app, steps=steps)).groups
        if not groups:
            hints.note_unknown_names(app, filters)
        if as_json:
            say_json_list(_unless_gone(_group_fields, groups))
            return
    rows = (
        (x.count, x.name, x.type, x.latest.finished_at, x.latest.id, _message(x.latest))
        for x in groups
    )
    table(["JOBS", "NAME", "ERROR", "LATEST", "ID", "MESSAGE"], rows, "No errors.")


def _group_fields(group: ErrorGroup) -> dict[str, object]:
    latest = job_fields(group.latest)
    return {"name": group.name, "type": group.type, "count": group.count, "latest": latest}


def _message(job: Status) -> str | None:
    return job.error.message if job.error else None


@cli.command()
def show(id: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Show a job: its arguments, result, checkpoint, attempts, steps, output and logs."""
    with existing_store(url, namespace) as app:
        handle = app.jobs.get(id)
        job, why = handle.status(), handle.why()
        steps = job.steps._sample(_SHOWN_STEPS)
        waits = {step.id: awaited(app.store, step) for step in steps}
        counts = {state: count for state, count in job.steps.counts().items() if count}
        checkpoint, output = job.checkpoint, job.last_output
    if as_json:
        brief = {step.step: _brief(step) | {"waits": waits[step.id]} for step in steps}
        saved = {"checkpoint": checkpoint, "last_output": output}
        say_json(job_fields(job) | saved | {"why": why, "steps": brief, "step_counts": counts})
        return
    lines = [*_overview(job), ("checkpoint", checkpoint is not None and _value(checkpoint))]
    say("\n".join(f"{label + ':':<10} {value}" for label, value in lines if value))
    say(f"\n{why}")
    if job.history:
        say("")
        rows = ((x.attempt, x.outcome, x.started_at, x.worker, x.error) for x in job.history)
        table(["ATTEMPT", "OUTCOME", "STARTED", "WORKER", "ERROR"], rows, "")
    if steps:
        shown = f" ({len(steps)} shown)" if sum(counts.values()) > len(steps) else ""
        say("\n" + ", ".join(f"{count:,} {state}" for state, count in counts.items()) + shown)
        table(
            ["STEP", "STATE", "TIME", "ID"],
            ((s.step, waits[s.id] or s.state, _took(s), s.id) for s in steps),
            "",
        )
    if output:
        say("")
        emitted = ((x.step, x.execution, _value(x.value)) for x in output)
        table(["STEP", "EXECUTION", "LAST OUTPUT"], emitted, "")
    if job.logs:
        say("\n" + "\n".join(f"{line.time:%H:%M:%S} {line.level:<7} {line}" for line in job.logs))
    if job.error and job.error.traceback:
        say(f"\n{job.error.traceback.rstrip()}")


@cli.command()
def stream(
    id: str,
    after: Annotated[str | None, Option(help="The cursor of the last value that you have.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Print a job's output, one value a line, until the job ends."""
    with existing_store(url, namespace) as app:
        for output in app.jobs.get(id).stream(after):
            if as_json:
                say_json(output, compact=True)
            else:
                value = json.dumps(output.value, ensure_ascii=False)
                say(f"{output.step}: {value}" if output.step else value)


def _brief(step: Status) -> dict[str, object]:
    names = ("id", "name", "state", "attempts", "duration", "error")
    return {name: getattr(step, name) for name in names}


def _took(job: Status) -> str | None:
    return None if job.duration is None else spoken(job.duration.total_seconds())


def _value(plain: object) -> str:
    return clipped(json.dumps(plain, ensure_ascii=False), _SHOWN_VALUE)


def _overview(job: Status) -> list[tuple[str, object]]:
    progress = job.progress
    return [
        ("id", job.id),
        ("name", job.name),
        ("state", job.state),
        ("queue", f"{job.queue}, priority {job.priority}"),
        ("run", job.run_id and f"{job.run_id}, step {job.step}"),
        ("enqueued", f"{job.enqueued_at:%Y-%m-%d %H:%M:%S} UTC"),
        ("took", _took(job)),
        (
            "progress",
            progress and f"{progress.completed}/{progress.total} {progress.message or ''}",
        ),
        ("arguments", _value(job.arguments)),
        ("result", job.state is State.SUCCEEDED and _value(job.result)),
        ("error", job.error),
    ]


for _command in (changes.cancel, changes.redrive, changes.reschedule, changes.cleanup):
    cli.command()(_command)
