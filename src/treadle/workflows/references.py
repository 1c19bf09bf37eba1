"""Documents that point at the results of steps, in place of a copy of them.

The result of an `each` is always a reference to its items. A step's arguments, the items of an
`each` and a run's result are references when a copy would be over `MAX_COPY`. Whoever wants the
value reads the results in pieces. They last, unchanged, for as long as the job that refers to them.

A step that needs no preparing is laid out with a *provisional* reference as its arguments.
"""

from typing import NamedTuple, Self

from pydantic_core import from_json

from treadle.model.records import Document
from treadle.serialization.codec import MAX_VALUE
from treadle.support.documents import as_json
from treadle.workflows.wiring import Wire

MAX_COPY = MAX_VALUE
_KEY = "$treadle.reference"
REFERENCE_START = f'{{"{_KEY}":'
"""No value starts so, as one with such a key is wrapped in `$treadle.with`."""


class Reference(NamedTuple):
    expansion_id: str
    """The id of the expansion whose steps the wire reads."""
    wire: Wire
    """For an `each` it is `["items", count]`, and for arguments a `build` with no class name."""
    size: int = 0
    """For a run's result, about how many bytes a copy would have."""
    provisional: bool = False
    """Whether its steps may not have ended, and its value has yet to be checked."""

    def dump(self) -> Document:
        return as_json({_KEY: tuple(self)})

    @classmethod
    def load(cls, document: Document) -> Self:
        return cls(*from_json(document)[_KEY])


def is_reference(document: Document | None) -> bool:
    return document is not None and document.startswith(REFERENCE_START)


def is_provisional(document: Document | None) -> bool:
    return is_reference(document) and Reference.load(document or "").provisional


def has_reference(plan: Document | None) -> bool:
    """Whether the plan of an `each` may refer to its shared arguments."""
    return plan is not None and _KEY in plan


def is_too_large_to_copy(size: int) -> bool:
    return size > MAX_COPY
