"""A search's filters as a `Selection`: a query for the store, and tests for what it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self, TypeAlias, TypedDict, Unpack

from treadle.admin.matching import TESTS, Test
from treadle.model.queries import Candidate, Query, Scan
from treadle.model.states import State, stored_states
from treadle.model.time import Micros, instant, micros
from treadle.stores import Store
from treadle.support.errors import UsageError
from treadle.support.text import check_options, checked_name, choice

Names: TypeAlias = str | Iterable[str] | None
"""One value, several of which a job must match any, or `None` for every job."""


class Filters(TypedDict, total=False):
    """The filters of `Jobs.list` besides state, name and queue. It describes each."""

    arguments: Mapping[str, object] | None
    error: str | type[BaseException] | None
    text: str | None
    since: datetime | timedelta | None
    until: datetime | timedelta | None
    schedule: str | None
    limit_key: tuple[str, object] | None


@dataclass(frozen=True, slots=True)
class Selection:
    """The jobs that match some filters."""

    query: Query
    tests: Sequence[Test] = ()
    since: Micros | timedelta | None = None
    until: Micros | timedelta | None = None

    @classmethod
    def of(
        cls,
        state: Names = None,
        name: Names = None,
        queue: Names = None,
        *,
        steps: bool = True,
        error_type: str | None = None,
        **filters: Unpack[Filters],
    ) -> Self:
        """`error_type` is as `error`, but takes no subclasses, and so picks one `ErrorGroup`."""
        check_options(filters, ["state", "name", "queue", *Filters.__annotations__], "a search")
        given: dict[str, Any] = {**filters, "error_type": error_type}
        since, until = (_time(given.get(what), what) for what in ("since", "until"))
        if isinstance(since, int) and isinstance(until, int) and since > until:
            raise UsageError(f"since={given['since']} is after until={given['until']}; swap them")
        if isinstance(since, timedelta) and isinstance(until, timedelta) and since < until:
            raise UsageError(f"since={since} ago is after until={until} ago; swap them")
        return cls(
            job_query(state, name, queue)._replace(top_level=not steps),
            [test(given[what]) for what, test in TESTS.items() if given.get(what) is not None],
            since,
            until,
        )

    @property
    def needs_scan(self) -> bool:
        """Whether it has a filter besides state, name and queue, which stores have indexes for."""
        return bool(self.tests) or self.since is not None or self.until is not None

    @property
    def is_filtered(self) -> bool:
        """Whether any filter was given."""
        return self.needs_scan or any((self.query.states, self.query.names, self.query.queues))

    def where(self, **fields: Any) -> Self:
        """With these fields of its `Query` changed."""
        return replace(self, query=self.query._replace(**fields))

    def that(self, passes: Callable[[Candidate], bool]) -> Self:
        """With one more test, which reads no document."""
        return replace(self, tests=[Test(lambda job, _: passes(job), ()), *self.tests])

    def informed(self, store: Store) -> Self:
        """With tests that have read what they need to know from the store."""
        return replace(self, tests=[x.informed(store) if x.informed else x for x in self.tests])

    def scan(self, store: Store, also: Sequence[str] = ()) -> Scan:
        """What to ask the store for. `also` are more fields for the candidates to have."""
        since, until = (
            store.now() - micros(time) if isinstance(time, timedelta) else time
            for time in (self.since, self.until)
        )
        fields = {*also, *(field for test in self.tests for field in test.fields)}
        if self.query.top_level:  # Only an `each` has its arguments there.
            fields.discard("plan")
        clues = [clue for test in self.tests for clue in test.clues if all(clue)]
        return Scan(self.query, None, sorted(fields), clues, since, until)


def parse_state(state: str) -> State:
    american = isinstance(state, str) and state.strip().lower() == "canceled"
    return State.CANCELLED if american else State(choice(state, list(State), "state"))


def job_query(state: Names, name: Names, queue: Names) -> Query:
    shown = _names(state, "state")
    stored = shown and sorted({x for one in shown for x in stored_states(parse_state(one))})
    return Query(stored, _names(name, "name"), _names(queue, "queue"))


def _names(given: Names, what: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise UsageError(f"{what}=[] would match no job; give a {what}, or leave it out for all")
    return tuple(checked_name(value, what) for value in values)


def _time(given: datetime | timedelta | None, what: str) -> Micros | timedelta | None:
    if isinstance(given, timedelta):
        micros(given, what)
        return given
    return None if given is None else instant(given, what)
