"""The commands that look at the system as a whole, and `migrate`."""

import socket
from contextlib import suppress
from itertools import islice
from typing import Annotated

import typer
from typer import Argument, Option

from treadle import App, JobNotFound, ScheduleNotFound, TriggerNotFound
from treadle.cli.options import Json, Namespace, Url, app_without_code, existing_store
from treadle.cli.output import note, report, say, say_json, table
from treadle.client.why import Why, explain
from treadle.client.workers import starvation_of
from treadle.events.logs import as_fields, summary
from treadle.model.durations import duration
from treadle.model.time import spoken

cli = typer.Typer()


@cli.command()
def why(
    id: Annotated[str, Argument(help="A job's id, or a schedule's or trigger's name.")],
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Say why a job, a run, a schedule or a trigger is not running, and what to try."""
    with existing_store(url, namespace) as app:
        answer = _why(app, id)
    report(as_json, {"why": answer.text, "try": answer.command, "stuck": answer.stuck}, str(answer))


def _why(app: App, subject: str) -> Why:
    try:
        return explain(app.store, app.store.get([app.jobs.get(subject).id])[0])
    except JobNotFound as no_job:
        try:
            return app.schedules.why(subject)
        except ScheduleNotFound as no_schedule:
            with suppress(TriggerNotFound):
                return app.triggers.why(subject)
            raise JobNotFound(f"{no_job}; and {no_schedule}") from None


@cli.command()
def events(
    filters: Annotated[list[str] | None, Argument(help="Types, globs or channels.")] = None,
    after: Annotated[str | None, Option(help="Go on from an event's cursor.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Exit after this many events.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Follow the events of every process on the store."""
    with existing_store(url, namespace) as app, suppress(KeyboardInterrupt):
        feed = app.events(*filters or (), after=after)
        note(f"Following events in {app.store.location}")
        for event in islice(feed, limit):
            if as_json:
                fields = as_fields(event) | {"type": event.type, "cursor": event.cursor}
                say_json(fields, compact=True)
            else:
                say(f"{event.time.astimezone():%H:%M:%S} {summary(event)}")


@cli.command()
def workers(as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """List the live workers."""
    with existing_store(url, namespace) as app:
        found, full = app.workers(), app.store.why_full()
    if as_json:
        say_json(found)
        return
    rows = (
        (
            worker.id, f"{worker.busy}/{worker.concurrency}", ", ".join(worker.queues or ["all"]),
            len(worker.jobs), worker.paused, worker.healthy and not (full or worker.blocked),
            worker.started_at,
        )
        for worker in found
    )  # fmt: skip
    headings = ["ID", "BUSY", "QUEUES", "JOBS", "PAUSED", "HEALTHY", "STARTED"]
    table(headings, rows, "No live workers. Start one with: treadle worker TARGET")
    for worker in found:
        if worker.starved:
            say(starvation_of(worker))
        if worker.shortage:
            say(f"worker {worker.id} {worker.shortage}")
    if found and full:
        say(f"workers have stopped claiming jobs: {full}")


@cli.command()
def health(
    host: Annotated[str | None, Option(help="Whose workers to check. Default: this host.")] = None,
    within: Annotated[str, Option(help="How long a claim loop may be silent.")] = "30",
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """For a container's probe: exit 0 if this host has workers, and they can take jobs."""
    host, silence = host or socket.gethostname(), duration(within, "--within")
    with existing_store(url, namespace) as app:
        found = [worker for worker in app.workers() if worker.host == host]
        full = app.store.why_full()
    problems = [
        f"worker {worker.id} has not claimed for {spoken(worker.claim_age)}"
        for worker in found
        if worker.claim_age >= silence
    ]
    problems += [f"workers have stopped claiming jobs: {full}"] if full else []
    problems += [f"worker {worker.id} {worker.shortage}" for worker in found if worker.blocked]
    problems += [] if found else [f"no live worker on {host}"]
    # Starvation alone does not fail the probe: a restart would run the same jobs again.
    notes = [starvation_of(worker) for worker in found if worker.starved]
    notes += [f"worker {x.id} {x.shortage}" for x in found if x.shortage and not x.blocked]
    fields = {"healthy": not problems, "workers": len(found), "problems": problems, "notes": notes}
    report(as_json, fields, "; ".join([*(problems or ["healthy"]), *notes]))
    raise typer.Exit(1 if problems else 0)


@cli.command()
def migrate(
    sql: Annotated[bool, Option("--sql", help="Print PostgreSQL's statements instead.")] = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Create the store's schema, or bring it up to date."""
    with app_without_code(url, namespace) as app:
        if sql:
            print(app.store.migration_sql())
            return
        version, location = app.store.migrate(), app.store.location
    text = f"{location} is at schema version {version}."
    report(as_json, {"store": location, "version": version}, text)


@cli.command()
def dashboard(
    port: Annotated[int, Option(min=0, max=65535)] = 8321,
    host: Annotated[str, Option(help="Any address but loopback needs --token.")] = "127.0.0.1",
    token: Annotated[str | None, Option(envvar="TREADLE_DASHBOARD_TOKEN")] = None,
    read_only: Annotated[bool, Option("--read-only", help="Allow no changes.")] = False,
    root_path: Annotated[str, Option(help="The prefix that a proxy strips.")] = "",
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve the dashboard."""
    from treadle.dashboard import serve

    with existing_store(url, namespace) as app:
        app.queues()  # A store that is missing or unreachable is refused now.
        serve(app, host=host, port=port, token=token, read_only=read_only, root_path=root_path)
