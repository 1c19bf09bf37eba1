"""Printing. Results go to standard output and all else to standard error, always as plain text."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console as RichConsole
from rich.text import Text

from treadle import State, Status
from treadle.events.console import print_logs
from treadle.model.time import spoken
from treadle.support.text import choice, clipped, printable

STYLES: Mapping[str, str] = {
    State.WAITING: "dim",
    State.SCHEDULED: "yellow",
    State.QUEUED: "blue",
    State.RUNNING: "cyan",
    State.SUCCEEDED: "green",
    State.FAILED: "red",
    State.CANCELLED: "magenta",
    State.EXPIRED: "red",
    State.SKIPPED: "dim",
}
_LEVELS = ("debug", "info", "warning", "warn", "error", "critical")


def say(text: str) -> None:
    print(printable(text, lines=True), flush=True)


def note(text: str) -> None:
    print(printable(text, lines=True), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    note(f"treadle: {text}")


def say_json(value: object, *, compact: bool = False) -> None:
    print(_as_json(value, None if compact else 2), flush=True)


def say_json_list(values: Iterable[object]) -> None:
    """Prints what `say_json` would of a list, but holds only one of the values at a time."""
    before = "[\n"
    for value in values:
        item = _as_json([value], 2).removeprefix("[\n").removesuffix("\n]")
        print(before, item, sep="", end="")
        before = ",\n"
    print("[]" if before == "[\n" else "\n]", flush=True)


def _as_json(value: object, indent: int | None) -> str:
    return json.dumps(to_jsonable_python(value, timedelta_mode="float"), indent=indent)


def report(as_json: bool, value: object, text: str) -> None:
    if as_json:
        say_json(value)
    else:
        say(text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """One line a row, which a narrow terminal cuts short. rich's own tables take 1 ms a row."""
    lines = [[Text(heading, "bold") for heading in headings], *([*map(cell, row)] for row in rows)]
    if len(lines) == 1:
        note(empty)
        return
    widths = [max(text.cell_len for text in column) for column in zip(*lines, strict=True)]
    for line in lines:
        for text, width in zip(line[:-1], widths, strict=False):
            text.pad_right(width - text.cell_len + 2)
    page = Text("\n").join(Text().join(line) for line in lines)
    if sys.stdout.isatty():
        RichConsole().print(page, no_wrap=True, overflow="ellipsis")
    else:
        print(page.plain)


def cell(value: object) -> Text:
    style = STYLES[value] if isinstance(value, State) else ""
    return Text(printable(clipped(spelled(value), 200)), style)


def spelled(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        gap = (value - datetime.now(UTC)).total_seconds()
        return f"in {spoken(gap)}" if gap > 0 else f"{spoken(-gap)} ago"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def job_fields(status: Status) -> dict[str, Any]:
    """A status as an object for JSON output, without its steps."""
    names = (field.name for field in dataclasses.fields(status) if field.name != "steps")
    logs = [
        {"time": line.time, "level": line.level, "message": line.message, "fields": line.fields}
        for line in status.logs
    ]
    fields = {name: getattr(status, name) for name in names}
    return fields | {"logs": logs, "duration": status.duration}


@contextmanager
def output_kept_clean() -> Iterator[None]:
    """What the user's code and its subprocesses print goes to standard error meanwhile."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def configure_logging(level: str = "info", format: str = "auto") -> None:
    """Print Treadle's events, and other loggers' records unless the user's code has set that up."""
    style = choice(format, ("auto", "text", "json"), "--log-format")
    as_json = style == "json" or (style == "auto" and not sys.stderr.isatty())
    least = choice(level, _LEVELS, "--log-level").upper()
    print_logs(sys.stderr, least, as_json=as_json, always=style == "json")
