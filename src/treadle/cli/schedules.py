"""`treadle schedules` and `treadle cron`."""

import dataclasses
from typing import Annotated
from zoneinfo import ZoneInfo

import typer
from typer import Option

from treadle import Schedule
from treadle.cli.options import Json, Namespace, Url, by_default, existing_store
from treadle.cli.output import note, report, say, say_json, table
from treadle.cli.times import zoned
from treadle.cron.expression import parse, parse_stored, upcoming
from treadle.support.text import counted

cli = typer.Typer(help="List, show, pause, resume, trigger, backfill and remove schedules.")


@cli.command("list")
def list_schedules(as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """List the schedules."""
    with existing_store(url, namespace) as app:
        schedules = app.schedules.list()
    if as_json:
        say_json(schedules)
        return
    rows = ((s.name, s.cron, s.timezone, s.paused, s.last_run, s.next_run) for s in schedules)
    empty = "No schedules. Those declared in code appear here once a worker has started."
    table(["NAME", "CRON", "TIMEZONE", "PAUSED", "LAST RUN", "NEXT RUN"], rows, empty)


@cli.command()
def show(name: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Show a schedule."""
    with existing_store(url, namespace) as app:
        _show(app.schedules.get(name), as_json)


@cli.command()
def pause(name: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Stop a schedule from firing."""
    with existing_store(url, namespace) as app:
        _show(app.schedules.pause(name), as_json)


@cli.command()
def resume(name: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Let a schedule fire again, counting from now."""
    with existing_store(url, namespace) as app:
        _show(app.schedules.resume(name), as_json)


@cli.command()
def trigger(name: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Enqueue a schedule's job now, and print its id."""
    with existing_store(url, namespace) as app:
        handle = app.schedules.trigger(name)
    report(as_json, {"id": handle.id}, handle.id)


@cli.command()
def backfill(
    name: str,
    start: Annotated[str, typer.Argument(help="A date or a time, in the schedule's zone.")],
    end: Annotated[str, typer.Argument(help="The same. A tick at this time is left out.")],
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Enqueue a schedule's past ticks from START up to END, and print their ids."""
    with existing_store(url, namespace) as app:
        schedule = app.schedules.get(name)
        zone = ZoneInfo(schedule.timezone)
        first, stop = zoned(start, "START", zone), zoned(end, "END", zone)
        handles = app.schedules.backfill(name, first, stop)
    new = sum(handle.created for handle in handles)
    span = f"from {first.isoformat()} up to {stop.isoformat()}"
    note(f"Enqueued {counted(new, 'tick')} of {schedule.name} ({schedule.cron}), {span}.")
    if new < len(handles):
        note(f"An earlier backfill has yet to finish {counted(len(handles) - new, 'tick')} more.")
    if as_json:
        say_json([{"id": handle.id, "created": handle.created} for handle in handles])
    elif handles:
        say("\n".join(handle.id for handle in handles))


@cli.command()
def remove(name: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Remove a schedule that no running code declares."""
    with existing_store(url, namespace) as app:
        app.schedules.remove(name)
    report(as_json, {"removed": name}, f"Removed {name}.")


def _show(schedule: Schedule, as_json: bool) -> None:
    in_words = parse_stored(schedule.cron, "UTC").in_words()
    fields = dataclasses.asdict(schedule) | {"in_words": in_words}
    lines = (f"{name + ':':<13}{'-' if value is None else value}" for name, value in fields.items())
    report(as_json, fields, "\n".join(lines))


def cron(
    expression: Annotated[
        list[str], typer.Argument(help="In quotes, as in '0 9 * * 1-5' or '@every 90s'.")
    ],
    timezone: Annotated[str, Option(help="An IANA zone.")] = "UTC",
    count: Annotated[int, Option(help="How many runs to list.")] = 5,
    after: Annotated[str | None, Option(help="A time to count from: 2027-01-31T09:30.")] = None,
    as_json: Json = False,
) -> None:
    """Say a cron expression in words, and list its next runs."""
    parsed = parse(" ".join(expression), timezone)
    start = None if after is None else zoned(after, "--after", parsed.zone)
    runs = upcoming(parsed.expression, timezone=timezone, after=start, count=count)
    local = [run.astimezone(parsed.zone) for run in runs]
    fields = {"in_words": parsed.in_words(), "timezone": parsed.zone.key, "next": local}
    lines = [f"{run:%a %Y-%m-%d %H:%M:%S %Z}" for run in local]
    report(as_json, fields, "\n".join([f"{parsed.in_words()} ({parsed.zone.key})", *lines]))


by_default(cli, list_schedules)
