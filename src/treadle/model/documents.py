"""Documents that are stored by themselves, and changes to them."""

from collections.abc import Sequence
from typing import NamedTuple

from treadle.model.records import Document, NewJob, StoredEvent
from treadle.model.time import Micros


class DocumentRecord(NamedTuple):
    """A document that is stored by itself, under a kind and a name."""

    kind: str
    name: str
    revision: str
    body: Document
    due_at: Micros | None
    owner: str | None = None
    list_name: str | None = None
    position: int | None = None
    """Its place in that list."""


ANY_REVISION = "*"


class DocumentChange(NamedTuple):
    """Replaces a whole document. A name, or a list's, has no NUL and at most 1,000 characters."""

    kind: str
    name: str
    expected: str | None
    """The revision that must be stored for the change to be made. `None` expects no document, and
    `ANY_REVISION` skips the check."""
    revision: str
    """A new id."""
    body: Document | None
    """`None` removes the document."""
    due_at: Micros | None = None
    jobs: Sequence[NewJob] = ()
    events: Sequence[StoredEvent] = ()
    owner: str | None = None
    """A job that must exist. The document is deleted with it."""
    token: int | None = None
    """If given, the owner must be `running` under this token."""
    list_name: str | None = None
    """A list of this kind for it to be in. It joins at the back, or keeps its place there."""
    position: int | None = None
    """Its place in the list, instead. The store's own are positive, and rise across lists."""
    result: Document | None = None
    """If given, the owner succeeds with this result. It must be unfinished and in the `prepare`
    phase, with every upstream passed. If it is claimed, its worker's report is discarded."""
    deaths: tuple[int, int] | None = None
    """If given with a `token`, the owner's new `crashes` and `suspicion`."""
