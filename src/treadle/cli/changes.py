"""The commands of `treadle jobs` that change jobs, given their ids or a filter."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated

import typer
from typer import Argument, Option

from treadle import App, JobNotFound, UsageError
from treadle.admin import bulk, finding
from treadle.admin.jobs import BATCH, PRUNED_STATES
from treadle.admin.selection import Selection
from treadle.cli import hints
from treadle.cli.filters import FilterOptions, filtered
from treadle.cli.options import Json, Namespace, Url, existing_store, only
from treadle.cli.output import complain, note, report
from treadle.cli.times import zoned
from treadle.client.handle import Handle
from treadle.model.durations import duration
from treadle.model.failures import cancel_reason
from treadle.model.states import FINISHED
from treadle.model.time import check_timing, micros
from treadle.support.batching import batches
from treadle.support.text import counted

Ids = Annotated[list[str] | None, Argument(help="Job ids. Without any, give a filter.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before a bulk change.")]


@filtered
def cancel(
    filters: FilterOptions,
    ids: Ids = None,
    reason: Annotated[str | None, Option(help="Why, to be kept with each job.")] = None,
    yes: Yes = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Cancel jobs, with their steps."""
    _require_one_of(ids, any(filters))
    cancel_reason(reason)
    with existing_store(url, namespace) as app:
        if ids:
            _change_each(app, ids, lambda job: job.cancel(reason), "cancelled", as_json)
            return
        selection = bulk.to_cancel(filters.selection(app))
        chosen = _confirmed(app, filters, selection, "Cancel", yes)
        changed = bulk.cancel(app.store, _among(selection, chosen), reason)
        _report_many(chosen, changed, "cancelled", "already changed, or being undone", as_json)


@filtered
def redrive(
    filters: FilterOptions,
    ids: Ids = None,
    restart: Annotated[bool, Option("--restart", help="Lay runs out from scratch.")] = False,
    yes: Yes = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Run failed, expired or cancelled jobs again. A filter with no --state means failed ones."""
    _require_one_of(ids, any(filters))
    with existing_store(url, namespace) as app:
        if ids:
            _change_each(app, ids, lambda job: job.redrive(restart), "redriven", as_json)
            return
        selection = bulk.to_redrive(filters.selection(app))
        chosen = _confirmed(app, filters, selection, "Redrive", yes)
        changed = bulk.redrive(app.store, _among(selection, chosen), restart)
        cause = "already changed, or a newer job holds the idempotency key"
        _report_many(chosen, changed, "redriven", cause, as_json)


def reschedule(
    ids: Annotated[list[str], Argument(help="Job ids.")],
    delay: Annotated[str | None, Option(help="From now: 0, 30m or 7d.")] = None,
    at: Annotated[str | None, Option(help="A time: 2027-01-31T09:30 (UTC).")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Move jobs that have not started, or that wait to run again, to another time."""
    if (delay is None) == (at is None):
        raise UsageError("give either --delay, such as 0 for now, or --at")
    wait = None if delay is None else duration(delay, "--delay")
    due = None if at is None else zoned(at, "--at")
    check_timing(wait, due)
    with existing_store(url, namespace) as app:
        _change_each(app, ids, lambda job: job.reschedule(wait, due), "rescheduled", as_json)


@filtered
def cleanup(
    filters: FilterOptions,
    ids: Ids = None,
    older_than: Annotated[list[str] | None, Option(help="Finished this long ago: 7d.")] = None,
    yes: Yes = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Delete finished jobs, with their steps. A filter spares failed ones unless --state failed."""
    if ids and older_than:
        raise UsageError("give job ids or --older-than, not both")
    age = micros(duration(only(older_than, "--older-than") or "0", "--older-than"))
    _require_one_of(ids, any(filters) or bool(older_than))
    with existing_store(url, namespace) as app:
        if ids:
            chosen = [app.jobs.get(job_id).id for job_id in ids]
        else:
            before = app.store.now() - age
            old = filters.selection(app).that(lambda job: (job.finished_at or 0) <= before)
            selection = bulk.targets(old, "deleted", FINISHED, PRUNED_STATES)
            chosen = _confirmed(app, filters, selection, "Delete", yes)
        deleted = sum(map(app.store.delete, batches(chosen, BATCH)))
    report(as_json, {"deleted": deleted}, f"{_count(deleted)} deleted.")
    if kept := len(chosen) - deleted:
        note(f"{_count(kept)} kept: unfinished, part of a run, or holding a live key.")


def _require_one_of(ids: Sequence[str] | None, has_filter: bool) -> None:
    if bool(ids) == has_filter:
        raise UsageError("give either job ids, or a filter such as --state, --name or --queue")


def _confirmed(
    app: App, filters: FilterOptions, selection: Selection, verb: str, yes: bool
) -> list[str]:
    """The ids of the jobs that match, once the user has agreed to that many."""
    chosen = [job.id for step in finding.steps(app.store, selection) for job in step.jobs]
    if not chosen:
        hints.note_unknown_names(app, filters)
        hints.note_steps(app, selection)
    elif not yes:
        try:
            typer.confirm(f"{verb} {_count(len(chosen))}?", abort=True, err=True)
        except typer.Abort:
            note("\nNothing was changed. To go ahead without being asked, add --yes.")
            raise typer.Exit(1) from None
    return chosen


def _among(selection: Selection, ids: Sequence[str]) -> Selection:
    """Leaves out the jobs that have come to match since the user was asked."""
    agreed = set(ids)
    return selection.that(lambda job: job.id in agreed)


def _change_each(
    app: App,
    ids: Sequence[str],
    change: Callable[[Handle[object]], bool | None],
    done: str,
    as_json: bool,
) -> None:
    """One job's refusal fails the command, but does not stop the rest."""
    changed, refused = [], False
    for job in [app.jobs.get(job_id) for job_id in ids]:
        try:
            if change(job) is False:
                note(f"Job {job.id} had already finished.")
            else:
                changed.append(job.id)
        except (UsageError, JobNotFound) as error:
            complain(str(error))
            refused = True
    _report(changed, done, as_json)
    if refused:
        raise typer.Exit(2)


def _report_many(
    chosen: Sequence[str], changing: Iterable[str], done: str, cause: str, as_json: bool
) -> None:
    _report(changed := list(changing), done, as_json)
    if left := len(chosen) - len(changed):
        note(f"{_count(left)} left: {cause}.")


def _report(changed: list[str], done: str, as_json: bool) -> None:
    report(as_json, {done: len(changed), "ids": changed}, f"{_count(len(changed))} {done}.")


def _count(jobs: int) -> str:
    return counted(jobs, "job")
