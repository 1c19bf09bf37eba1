"""What SQL and Lua must agree on with Python. Each store fills these into its code by name.

Records cross to a store as JSON arrays, so code asks for a position by its field's name, such as
`NewJob.queue`. A field can then be added without shifting what other code reads.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from treadle.model.documents import ANY_REVISION, DocumentChange
from treadle.model.exchanges import Cap, ClaimOutcome, Effect, Feedback, ProgressUpdate
from treadle.model.gates import FOREVER, LIMIT_KINDS, Cause
from treadle.model.records import (
    LEFT_OUT,
    Answer,
    Expansion,
    Gate,
    LimitChange,
    NewJob,
    NewStep,
    PastAttempt,
    Unique,
)
from treadle.model.states import (
    ATTEMPT_PHASES,
    FINISHED,
    MAX_CRASHES,
    MAX_HISTORY,
    REDRIVABLE,
    Protection,
    Reason,
)
from treadle.model.time import MINUTE
from treadle.stores.contract import (
    ACTIVITY_KEPT,
    CLAIM_BYTES,
    EVENTS_KEPT,
    FAILURES_KEPT,
    FORMAT,
    MOST_AHEAD,
    OUTPUT_MARK,
    PAGE_BYTES,
    SCAN_BYTES,
    TURNS,
)
from treadle.stores.transfer import PAGE_ROWS, PAGE_SIZE, TICKETS, Slot

BATCH = 1000
"""The most rows in one statement, events in one batch, or timers in one transaction."""
REOPENED = 200
"""The most gates of one limit whose lanes are reopened in one step."""

Blanks: TypeAlias = Mapping[str, str]

_NUMBERS = {
    "ACTIVITY_KEPT": ACTIVITY_KEPT,
    "BATCH": BATCH,
    "CLAIM_BYTES": CLAIM_BYTES,
    "EVENTS_KEPT": EVENTS_KEPT,
    "FAILURES_KEPT": FAILURES_KEPT,
    "FOREVER": FOREVER,
    "FORMAT": FORMAT,
    "MAX_CRASHES": MAX_CRASHES,
    "MAX_HISTORY": MAX_HISTORY,
    "MINUTE": MINUTE,
    "MOST_AHEAD": MOST_AHEAD,
    "PAGE_BYTES": PAGE_BYTES,
    "PAGE_ROWS": PAGE_ROWS,
    "PAGE_SIZE": PAGE_SIZE,
    "SCAN_BYTES": SCAN_BYTES,
    "REOPENED": REOPENED,
    "TICKETS": TICKETS,
    "TURNS": TURNS,
}
_SETS = {"ATTEMPT_PHASES": ATTEMPT_PHASES, "FINISHED": FINISHED, "REDRIVABLE": REDRIVABLE}
_RECORDS = (ClaimOutcome, DocumentChange, Expansion, Gate, NewJob, NewStep, ProgressUpdate, Unique)


def positions(record: str, fields: Iterable[str], first: int = 0) -> Blanks:
    """Where each field is in an array, in a language that counts from `first`."""
    return {f"{record}.{field}": str(place) for place, field in enumerate(fields, first)}


def constants(first: int, as_set: Callable[[list[str]], str]) -> Blanks:
    """Every constant as source code. `as_set` writes a set, given its members in quotes."""
    blanks = {name: str(number) for name, number in _NUMBERS.items()}
    words = (*Reason, *Answer, *Protection, *Cause, *Effect)
    blanks |= {f"{type(word).__name__}.{word.name}": f"'{word}'" for word in words}
    blanks["ANY_REVISION"] = f"'{ANY_REVISION}'"
    blanks["LEFT_OUT"] = f"'{LEFT_OUT}'"
    blanks["OUTPUT_MARK"] = f"'{OUTPUT_MARK}'"
    blanks["LIMIT_KINDS"] = ", ".join(f"'{kind}'" for kind in LIMIT_KINDS)
    for name, members in _SETS.items():
        blanks[name] = as_set(sorted(f"'{member}'" for member in members))
    for record in (*_RECORDS, Cap, Feedback, LimitChange, PastAttempt, Slot):
        blanks |= positions(record.__name__, record._fields, first)
    return blanks


SQL_CONSTANTS = constants(0, lambda members: f"({', '.join(members)})")
