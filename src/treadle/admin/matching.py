"""The filters that look inside a job's documents, and so are decided in Python."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from treadle.admin import arguments
from treadle.admin.arguments import Defaults
from treadle.admin.clues import Spellings, argument_clues, clue, folded, plainest_piece, text_clues
from treadle.jobs import keys
from treadle.jobs.options import load_stored
from treadle.model.failures import error_of
from treadle.model.gates import escaped
from treadle.model.queries import Candidate
from treadle.model.records import Document
from treadle.model.states import Reason
from treadle.serialization.values import SECRETS
from treadle.stores import Store
from treadle.support.documents import as_json
from treadle.support.errors import ErrorInfo, UsageError
from treadle.support.modules import class_name
from treadle.support.text import checked_name, clipped, storable
from treadle.workflows.references import REFERENCE_START

MAX_TEXT = 1000
MAX_ARGUMENTS = 20
_CLASS = re.compile(r"[\w<>]+(\.[\w<>]+)*")


class Test(NamedTuple):
    """A filter that Python decides, the fields that it reads, and what narrows it in a store."""

    passes: Callable[[Candidate, Store], bool]
    fields: Sequence[str]
    clues: Sequence[Spellings] = ()
    informed: "Callable[[Store], Test] | None" = None
    """Gives the test to use in its place, if that depends on what a store knows."""


# Arguments that are not in the payload as JSON: those that an `each` shares, and references.
_ELSEWHERE = clue('"shared":"', REFERENCE_START)
_ARGUMENTS = ("payload", "plan")
_OWN_ERRORS = [
    error
    for state, reason in (("cancelled", None), ("expired", None), ("failed", Reason.CRASHED))
    if (error := error_of(state, reason, None))
]
"""The errors that a job's state and reason stand for, which no store has as text."""


def _has_arguments(given: object) -> Test:
    if not isinstance(given, Mapping) or not 0 < len(given) <= MAX_ARGUMENTS:
        raise UsageError(
            f"arguments={clipped(repr(given), 100)} is not a filter; give a dict of 1 to "
            f'{MAX_ARGUMENTS} paths and their values, such as {{"order.tenant": "acme"}}'
        )
    wanted = [
        (_path(path), [arguments.comparable(x, repr(path)) for x in arguments.readings(value)])
        for path, value in given.items()
    ]
    test = _arguments_test(wanted, None)
    return test._replace(informed=lambda store: _arguments_test(wanted, Defaults(store, wanted)))


def _arguments_test(wanted: arguments.Wanted, defaults: Defaults | None) -> Test:
    def passes(job: Candidate, store: Store) -> bool:
        stored = arguments.arguments_of(job, store)
        return all(
            any(arguments.is_same(x, y) for x in arguments.values_at(stored, path) for y in values)
            or (defaults is not None and defaults.match(job, stored, path))
            for path, values in wanted
        )

    # A job that took a default has no trace of it for a store to look for.
    written = [one for one in wanted if not (defaults and defaults.names[one[0]])]
    clues = [clue + _ELSEWHERE for one in written for clue in argument_clues(*one)]
    return Test(passes, _ARGUMENTS, clues)


def _path(given: object) -> str:
    steps = [step.strip() for step in _text(given, "a path in arguments").split(".")]
    if not all(steps):
        raise UsageError(f"the path {given!r} has an empty part; write it as order.tenant")
    return storable(".".join(steps))


def _has_text(given: object) -> Test:
    wanted = folded(_text(given, "text"))

    def is_in(error: ErrorInfo) -> bool:
        # People paste an error as it is shown, with its class before the message.
        return wanted in folded(
            f"{error.type}: {error.message}" if ": " in wanted else error.message
        )

    def passes(job: Candidate, store: Store) -> bool:
        if (error := last_error(job)) and is_in(error):
            return True
        texts = arguments.texts_in(arguments.arguments_of(job, store).values())
        return any(wanted in folded(text) for text in texts)

    pieces = wanted.replace(": ", "\n")  # A class and its message are stored apart.
    clues = [] if any(map(is_in, _OWN_ERRORS)) else [x + _ELSEWHERE for x in text_clues(pieces)]
    return Test(passes, (*_ARGUMENTS, "error", "reason"), clues)


def _has_error(given: object) -> Test:
    if isinstance(given, type) and issubclass(given, BaseException):
        given = class_name(given)
    if not isinstance(given, str) or not (found := _CLASS.fullmatch(_text(given, "error"))):
        raise UsageError(
            f"error={clipped(repr(given), 100)} is not an exception's class or its name, such as "
            "'ConnectionError'; to look in the message, use text"
        )
    *modules, name = folded(found[0]).split(".")

    @lru_cache(maxsize=256)
    def is_one_of(classes: tuple[str, ...]) -> bool:
        # A package often offers a class of a submodule, as `requests.ConnectionError` is.
        paths = (folded(kind).split(".") for kind in classes)
        return any(path[-1] == name and set(modules) <= set(path[:-1]) for path in paths)

    return _error_test(lambda error: is_one_of((error.type, *error.bases)), name)


def _has_error_type(given: object) -> Test:
    name = _text(given, "error_type")
    return _error_test(lambda error: error.type == name, folded(name))


def _error_test(matches: Callable[[ErrorInfo], bool], name: str) -> Test:
    def passes(job: Candidate, _: Store) -> bool:
        return (error := last_error(job)) is not None and matches(error)

    return Test(passes, ["error"], [] if any(map(matches, _OWN_ERRORS)) else text_clues(name))


def last_error(job: Candidate) -> ErrorInfo | None:
    """What `Status.error` would be."""
    return _error_of(job.state, job.reason, job.error)


_error_of: Callable[[str, str | None, Document | None], ErrorInfo | None]
_error_of = lru_cache(maxsize=64)(error_of)  # In an outage, many jobs have the very same error.


def _has_schedule(given: Any) -> Test:
    name = checked_name(given, "schedule")

    def passes(job: Candidate, _: Store) -> bool:
        return load_stored(job.options).get("schedule") == name

    return Test(passes, ["options"], [clue(f'"schedule":{as_json(name)}')])


def _has_limit_key(given: object) -> Test:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UsageError(
            f"limit_key={clipped(repr(given), 100)} is not a limit's name and a key; "
            'give both, as in ("crm", "acme"), or None for every key'
        )
    name, key = given
    matches = keys.key_matcher(name, key)
    is_secret = any(
        isinstance(x, SECRETS) for x in (key if isinstance(key, tuple | list) else [key])
    )

    def passes(job: Candidate, _: Store) -> bool:
        return not is_secret and any(map(matches, job.gate_keys or ()))

    spellings = [escaped(name.strip())] if key is None else keys.readings(key)
    return Test(passes, ["gates"], [clue(*map(plainest_piece, spellings))])


def _text(given: object, what: str) -> str:
    if not isinstance(given, str) or not 0 < len(given.strip()) <= MAX_TEXT:
        raise UsageError(
            f"{what} is {clipped(repr(given), 100)}; give a text of 1 to {MAX_TEXT:,} characters"
        )
    return given.strip()


TESTS: dict[str, Callable[[object], Test]] = {
    "schedule": _has_schedule,
    "limit_key": _has_limit_key,
    "arguments": _has_arguments,
    "error": _has_error,
    "error_type": _has_error_type,
    "text": _has_text,
}
