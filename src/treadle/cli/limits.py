"""`treadle limits`."""

import dataclasses
import re
from datetime import datetime
from typing import Annotated

import typer
from typer import Argument, Option

from treadle import App, Limit, Throttle, UsageError
from treadle.cli import hints, times
from treadle.cli.options import Json, Namespace, Url, by_default, existing_store
from treadle.cli.output import say_json, spelled, table
from treadle.jobs.keys import TypedKey, as_typed, readings
from treadle.model.durations import duration
from treadle.model.time import seconds, spoken

cli = typer.Typer(help="List, resize, pause and resume limits, and single keys of them.")

Name = Annotated[str, Argument(help="The limit's name=, or else its job's name.")]
Key = Annotated[
    str | None, Option("--key", help="One key, such as acme, 7 or acme,7. Default: all keys.")
]


@cli.command("list")
def list_limits(
    name: Annotated[str | None, Argument(help="Only this limit.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """List the keys in use, with their running and waiting jobs."""
    with existing_store(url, namespace) as app:
        _show(app, name, None, as_json)


@cli.command("set")
def set_size(
    name: Name,
    key: Key = None,
    concurrency: Annotated[int | None, Option(help="How many may run at once.")] = None,
    throttle: Annotated[
        str | None, Option(help="Starts in a period, such as 100/60, 100/m or 5/10s.")
    ] = None,
    burst: Annotated[
        int | None, Option(help="With --throttle: how many may start together. Default: 1.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Override the size in the code, also for jobs that already wait."""
    if burst is not None and throttle is None:
        raise UsageError(f"--burst {burst} needs a rate; add one, as in --throttle 100/m")
    rate = None if throttle is None else _throttle(throttle, 1 if burst is None else burst)
    with existing_store(url, namespace) as app:
        app.limits.set(name, _typed(key), concurrency=concurrency, throttle=rate)
        _show(app, name, key, as_json)


@cli.command()
def reset(
    name: Name, key: Key = None, as_json: Json = False, url: Url = None, namespace: Namespace = None
) -> None:
    """Go back to the size in the code."""
    with existing_store(url, namespace) as app:
        app.limits.reset(name, _typed(key))
        _show(app, name, key, as_json)


@cli.command()
def pause(
    name: Name,
    key: Key = None,
    until: Annotated[
        str | None, Option(help="A time (UTC), or a length such as 10m. Default: until resumed.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Stop workers from starting a limit's jobs."""
    end = None if until is None else _end(until)
    with existing_store(url, namespace) as app:
        app.limits.pause(name, _typed(key), until=end)
        _show(app, name, key, as_json)


@cli.command()
def resume(
    name: Name, key: Key = None, as_json: Json = False, url: Url = None, namespace: Namespace = None
) -> None:
    """End a pause, a whole key's snooze, or a breaker's cooldown."""
    with existing_store(url, namespace) as app:
        app.limits.resume(name, _typed(key))
        _show(app, name, key, as_json)


def _typed(key: str | None) -> TypedKey | None:
    return None if key is None else TypedKey(key)


def _throttle(text: str, burst: int) -> Throttle:
    if not (found := re.fullmatch(r"\s*(-?\d{1,10})\s*(?:/|per\b)\s*(\S.*)", text, re.IGNORECASE)):
        raise UsageError(f"--throttle {text!r} is not a rate; write it as 100/60, 100/m or 5/10s")
    period = found[2] if found[2][0] in "0123456789." else f"1{found[2]}"
    return Throttle(int(found[1]), duration(period, "the period of --throttle"), burst)


def _end(text: str) -> datetime | float:
    if re.search(r"\d{4}[-/. ]|[-/. ]\d{4}|\d{8}|:", text):
        return times.zoned(text, "--until")
    return duration(text, "--until")


def _show(app: App, name: str | None, key: str | None, as_json: bool) -> None:
    limits = app.limits.list(name)
    if key is not None:
        meant = {as_typed(value) for value in readings(TypedKey(key))}
        in_use = [x.key_text for x in limits if x.key_text and (x.running or x.waiting)]
        limits = [limit for limit in limits if limit.key_text in meant]
        if meant.isdisjoint(in_use):
            hints.note_idle_key(key, in_use)
    if as_json:
        say_json([_fields(limit) for limit in limits])
        return
    headings = ["LIMIT", "KEY", "RUNNING", "WAITING", "CONCURRENCY", "THROTTLE", "STATE"]
    rows = (
        (x.name, x.key_text, x.running, x.waiting, x.concurrency, _rate(x.throttle), _state(x))
        for x in limits
    )
    table(headings, rows, "No key is in use." if key is None else "That key is not in use.")


def _fields(limit: Limit) -> dict[str, object]:
    fields = {field.name: getattr(limit, field.name) for field in dataclasses.fields(limit)}
    if rate := limit.throttle:
        fields["throttle"] = {"limit": rate.limit, "per": rate.per, "burst": rate.burst}
    return fields


def _rate(rate: Throttle | None) -> str | None:
    if not rate:
        return None
    burst = f", burst {rate.burst:,}" * (rate.burst > 1)
    return f"{rate.limit:,} per {spoken(seconds(rate.per, 'per'))}{burst}"


def _state(limit: Limit) -> str | None:
    state = limit.reason
    if limit.paused_until and limit.paused_until.year < datetime.max.year:
        state = f"{state}, ends {spelled(limit.paused_until)}"
    elif state and not limit.paused_until:
        state = f"{state}, on trial"
    words = [state, "overridden" * limit.overridden, "ordered" * limit.ordered]
    return "; ".join(filter(None, words)) or None


by_default(cli, lambda as_json, url, namespace: list_limits(None, as_json, url, namespace))
