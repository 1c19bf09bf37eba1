"""Comparing what an operator gives with the arguments of a stored job, without the job's code."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from pydantic_core import from_json, to_json

from treadle.client.status import stored_arguments
from treadle.jobs.parameter_defaults import declared_defaults, digest_of
from treadle.model.queries import Candidate
from treadle.model.records import Document
from treadle.model.states import Kind, Phase, State
from treadle.serialization.tags import tagged, untagged
from treadle.stores import Store
from treadle.support.errors import InvalidResult, JobNotFound, UsageError
from treadle.support.text import clipped, storable
from treadle.workflows.references import is_provisional
from treadle.workflows.results import whole

Wanted: TypeAlias = Sequence[tuple[str, list[object]]]
"""Each path of a filter, and the `comparable` values of which it must have one."""

_WORDS = {"true": True, "false": False, "null": None, "none": None}


@dataclass(frozen=True, slots=True)
class Typed:
    """A value as a person typed it, which does not say whether `42` is a number or text."""

    text: str

    def readings(self) -> list[object]:
        """Each value that it could stand for."""
        text = storable(self.text)
        cleaned = text.strip()
        found: list[object] = [*dict.fromkeys([text, cleaned])]
        if cleaned.lower() in _WORDS:
            return [*found, _WORDS[cleaned.lower()]]
        for read in (from_json, UUID):
            with suppress(ValueError):
                found.append(read(cleaned))
        return found


def typed_arguments(pairs: Iterable[str]) -> dict[str, object]:
    """The filter `arguments`, from texts such as `order.tenant=acme`."""
    arguments: dict[str, object] = {}
    for pair in pairs:
        path, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(
                f"the argument {clipped(pair, 100)!r} has no value; "
                "write PATH=VALUE, as in order.tenant=acme"
            )
        if arguments.setdefault(path.strip(), Typed(value)) != Typed(value):
            raise UsageError(f"the argument {path.strip()!r} is given two values; keep one")
    return arguments


def readings(given: object) -> list[object]:
    """The values that a filter's value stands for."""
    return given.readings() if isinstance(given, Typed) else [given]


def comparable(value: object, what: str) -> object:
    """A filter's value in the form in which `arguments_of` gives a job's."""
    if isinstance(value, datetime | Decimal):  # Equal ones are stored as different texts.
        return value
    try:
        return _without_secrets(to_json(tagged(value), inf_nan_mode="strings").decode())
    except (ValueError, TypeError, RecursionError):
        raise UsageError(
            f"{what} is {clipped(repr(value), 100)}, which no job could have been given; "
            "give a value that can be stored as JSON"
        ) from None


def as_shown(jobs: Sequence[Candidate], store: Store) -> Sequence[Candidate]:
    """The jobs, without the provisional payloads of steps that no worker has claimed yet."""
    if not (steps := {job.id: job for job in jobs if is_provisional(job.payload)}):
        return jobs
    past_waiting = [job.id for job in steps.values() if job.state != State.WAITING]
    unclaimed = steps.keys() - {job.id for job in store.get(past_waiting, 0) if job.worker}
    return [job._replace(payload=None) if job.id in unclaimed else job for job in jobs]


def arguments_of(job: Candidate, store: Store) -> dict[str, Any]:
    """A job's arguments as plain JSON. Each secret is an object that is equal to no other."""
    try:
        return dict(_without_secrets(whole(stored_arguments(job), store)))
    except (JobNotFound, InvalidResult):  # They refer to results that are gone.
        return {}


class Defaults:
    """Tells which jobs get a wanted value from a parameter's default, for one search."""

    def __init__(self, store: Store, wanted: Wanted) -> None:
        declared = declared_defaults(store)
        self.names: dict[str, set[str]] = {}
        """For each path, the names of the jobs whose default for it is a wanted value."""
        for path, values in wanted:
            digests = set(filter(None, map(digest_of, values)))
            self.names[path] = {name for name in declared if declared[name].get(path) in digests}
        self._store = store
        self._shared: dict[str, Collection[str]] = {}

    def match(self, job: Candidate, given: Collection[str], path: str) -> bool:
        """Whether the job left this parameter to a default that is wanted.

        `given` is from `arguments_of`, and so is also empty if the arguments are not known.
        """
        if job.name not in self.names[path] or path in given:
            return False
        is_known = bool(given) or (job.payload == "{}" and job.phase != Phase.PREPARE)
        return is_known and path not in self._shared_with(job)

    def _shared_with(self, job: Candidate) -> Collection[str]:
        """The parameters that an `each` fills for its item. One read serves all the items."""
        siblings = job.id.rpartition(".")[0]
        if siblings and siblings not in self._shared:
            parents = self._store.get([x.parent for x in self._store.get([job.id]) if x.parent])
            shared = [stored_arguments(parent) for parent in parents if parent.kind == Kind.EACH]
            self._shared[siblings] = [name for document in shared for name in from_json(document)]
        return self._shared.get(siblings, ())


def _without_secrets(document: Document) -> Any:
    return untagged(document, {}, reveal=lambda _: object())


def values_at(value: object, path: str) -> Iterator[object]:
    """What a dotted path leads to. A key may have dots of its own, so there can be several."""
    if isinstance(value, list):
        place, _, rest = path.partition(".")
        if place.isascii() and place.isdecimal() and int(place[:18]) < len(value):
            yield from values_at(value[int(place)], rest) if rest else [value[int(place)]]
    elif isinstance(value, dict):
        if path in value:
            yield value[path]
        dot = -1
        while (dot := path.find(".", dot + 1)) >= 0:
            yield from values_at(value.get(path[:dot]), path[dot + 1 :])


def is_same(stored: object, wanted: object) -> bool:
    """Whether a stored value is the `comparable` one. Unlike `==`, it tells 1 from True."""
    if isinstance(wanted, datetime | Decimal):
        read = datetime.fromisoformat if isinstance(wanted, datetime) else Decimal
        with suppress(ValueError, ArithmeticError):
            return read(str(stored)) == wanted
        return False
    return stored == wanted and isinstance(stored, bool) == isinstance(wanted, bool)


def texts_in(values: Iterable[object]) -> Iterator[str]:
    """The text of every string, number and key in these values, at any depth."""
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            yield from value
            yield from texts_in(value.values())
        elif isinstance(value, list):
            yield from texts_in(value)
        elif isinstance(value, int | float):
            yield to_json(value).decode()
