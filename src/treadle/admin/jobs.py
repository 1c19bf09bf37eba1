"""`app.jobs`: finding jobs, acting on many, and cleaning up."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from treadle.admin import bulk, finding
from treadle.admin.finding import ErrorGroup
from treadle.admin.selection import Filters, Names, Selection, parse_state
from treadle.client.handle import Handle, not_found
from treadle.client.status import Status, status_of
from treadle.model.records import Ending
from treadle.model.states import FINISHED, State
from treadle.model.time import Duration, micros
from treadle.runtime.registry import Registry
from treadle.signals.names import is_signal
from treadle.stores import Store
from treadle.support.errors import UsageError
from treadle.support.text import checked_count, checked_name

PRUNED_STATES = tuple(sorted(FINISHED - {State.FAILED}))
"""Failed jobs stay until somebody has looked at them."""
BATCH = 500
MAX_PAGE = 100_000


@dataclass(frozen=True, slots=True)
class Page:
    """One page of `app.jobs.list(...)`. Iterating over it gives its `items`."""

    items: Sequence[Status]
    cursor: str | None
    """Pass it back for the next page. `None` on the last."""

    def __iter__(self) -> Iterator[Status]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class Jobs:
    """`app.jobs`: the stored jobs of every name."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def get(self, id: str) -> Handle[Any]:
        """A handle for any job. Its result is plain JSON; `job.get(id)` gives a typed one.

        Raises:
            JobNotFound: No job has this id.
        """
        return Handle(self._registry.store, look_up(self._registry.store, id).id)

    def list(
        self,
        state: Names = None,
        name: Names = None,
        queue: Names = None,
        limit: int = 100,
        cursor: str | None = None,
        *,
        steps: bool = True,
        **filters: Unpack[Filters],
    ) -> Page:
        """A page of the jobs that match every filter, newest first. No filter matches a secret.

        ```python
        for job in app.jobs.list("failed", arguments={"order.tenant": "acme"}):
            print(job.id, job.error)
        ```

        Stores have indexes for `state`, `name` and `queue`. The other filters look through the
        jobs that those leave.

        Args:
            state: Only jobs in this state, or in any of a list.
            name: Only jobs of this name, or of any of a list.
            queue: Only jobs in this queue, or in any of a list.
            limit: The most jobs on the page.
            cursor: The `cursor` of the page before.
            steps: With False, leave out the steps of runs.
            arguments: Only jobs that have these values at these dotted paths, given or by default.
            error: Only jobs whose last error is of this class, or of a subclass. A name will do.
            text: Only jobs with this text in an argument or the error's message, in any case.
            since: Only jobs enqueued at or after this time. A `timedelta` means that long ago.
            until: Only jobs enqueued before this time.
            schedule: Only jobs that the schedule of this name enqueued.
            limit_key: Only jobs under a limit's key, as in `("crm", "acme")`. `None` is any key.

        Raises:
            UsageError: A filter is unknown or malformed.
        """
        selection = Selection.of(state, name, queue, steps=steps, **filters)
        return page_of(self._registry.store, selection, limit, cursor)

    def count(
        self,
        state: Names = None,
        name: Names = None,
        queue: Names = None,
        *,
        steps: bool = True,
        **filters: Unpack[Filters],
    ) -> int:
        """How many jobs `list` would give for these filters, on all its pages."""
        selection = Selection.of(state, name, queue, steps=steps, **filters)
        return finding.count(self._registry.store, selection).jobs

    def errors(
        self,
        state: Names = None,
        name: Names = None,
        queue: Names = None,
        *,
        steps: bool = True,
        **filters: Unpack[Filters],
    ) -> Sequence[ErrorGroup]:
        """Failed jobs, grouped by their name and their error's class, the largest group first.

        ```python
        for group in app.jobs.errors(since=timedelta(hours=1)):
            print(group.count, group.name, group.type, group.latest.id)
        ```

        It takes the filters of `list`. With `state="scheduled"`, it groups the jobs that wait to
        retry.
        """
        selection = Selection.of(state, name, queue, steps=steps, **filters)
        return finding.errors(self._registry.store, selection).groups

    def cancel(
        self,
        state: Names = None,
        name: Names = None,
        queue: Names = None,
        *,
        reason: str | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Cancel the unfinished top-level jobs that match, with their steps, and return how many.

        ```python
        app.jobs.cancel(arguments={"tenant": "acme"}, reason="the account was closed")
        ```

        It takes the filters of `list`, and `reason` as `Handle.cancel` does. It commits a batch
        at a time, and leaves alone the jobs that are enqueued after it began.

        Raises:
            UsageError: There is no filter, one is malformed, or `state` is a finished one.
        """
        selection = Selection.of(state, name, queue, **filters)
        return sum(1 for _ in bulk.cancel(self._registry.store, selection, reason))

    def redrive(
        self,
        state: Names = None,
        name: Names = None,
        queue: Names = None,
        *,
        restart: bool = False,
        **filters: Unpack[Filters],
    ) -> int:
        """Run the failed top-level jobs that match again, each once, and return how many.

        ```python
        app.jobs.redrive(error="ConnectionError", since=timedelta(hours=2))
        ```

        It takes the filters of `list`, and `restart` as `Handle.redrive` does. Expired and
        cancelled jobs are taken only if `state` names them. A job whose idempotency key a newer
        one holds is left as it is.

        Raises:
            UsageError: There is no filter, one is malformed, or `state` cannot be redriven.
        """
        selection = Selection.of(state, name, queue, **filters)
        return sum(1 for _ in bulk.redrive(self._registry.store, selection, restart))

    def cleanup(self, older_than: Duration, state: State | str | None = None) -> int:
        """Delete the jobs that finished this long ago, with their steps, and return how many.

        Failed jobs go only with `state="failed"`, and one whose key is live never does.
        """
        age, deleted = micros(older_than, "older_than"), 0
        while count := self._registry.store.prune(age, _cleanable_states(state), BATCH):
            deleted += count
        return deleted


def page_of(store: Store, selection: Selection, limit: int, cursor: str | None) -> Page:
    if checked_count(limit, "limit") > MAX_PAGE:
        raise UsageError(f"limit={limit} is over {MAX_PAGE:,}; follow the page's cursor")
    found = finding.page(store, selection, limit, cursor)
    return Page([status_of(record, store, {}) for record in found.records], found.cursor)


def drain(registry: Registry, name: str | None, queue: str | None) -> list[Handle[Any]]:
    """Make the scheduled jobs due now, and return their handles. See `App.drain`."""
    store, specs = registry.store, registry.specs
    handles: list[Handle[Any]] = []
    name, queue = _filter(name, "name"), _filter(queue, "queue")
    names = [name]
    waiting = {count.name for count in store.counts() if count.state == State.SCHEDULED}
    # A step that waits for a signal is scheduled too. Made due, it would only wait again.
    if any(map(is_signal, waiting)):
        names = [one for one in sorted(waiting) if name in (None, one) and not is_signal(one)]
    for one in names:
        while ids := store.drain(one, queue, BATCH):
            handles += [Handle(store, x.id, specs, specs.get(x.name)) for x in store.endings(ids)]
            if len(ids) < BATCH:
                break
    return handles


def look_up(store: Store, job_id: object) -> Ending:
    """A job by its id as it was typed or pasted."""
    cleaned = str(job_id).strip().lower()
    found = store.endings([cleaned]) if re.fullmatch(r"[0-9a-f]{1,40}(\.\d{1,9})?", cleaned) else []
    if not found:
        raise not_found(store, job_id)
    return found[0]


def _cleanable_states(state: str | None) -> Sequence[State]:
    if state is None:
        return PRUNED_STATES
    if not parse_state(state).finished:
        raise UsageError(f"state={state!r} is unfinished; cancel such jobs before cleaning up")
    return [parse_state(state)]


def _filter(value: str | None, what: str) -> str | None:
    return None if value is None else checked_name(value, what)
