"""The three documents that signals are stored as.

Each key of a signal has two lists, oldest first: its sends that no step has taken, and its waits.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from treadle.jobs.keys import digest
from treadle.model.documents import ANY_REVISION, DocumentChange, DocumentRecord
from treadle.model.ids import new_id
from treadle.model.records import Document
from treadle.model.time import Micros
from treadle.support.documents import as_json, load_document

SIGNAL = "signal"
"""The kind of sends and of waits. Having one kind lets one read give the first of both."""
RECEIPT = "signal-receipt"


class Channel(NamedTuple):
    """One key of one signal."""

    signal: str
    key: str

    @property
    def sends(self) -> str:
        return f"sends:{digest(as_json(self))}"

    @property
    def waits(self) -> str:
        return f"waits:{digest(as_json(self))}"


@dataclass(frozen=True, slots=True)
class Send:
    """A value that no step has taken yet. It is never changed, and is deleted when one does."""

    channel: Channel
    value: Document
    sent_at: Micros
    retention: Micros | None
    name: str = field(default_factory=lambda: f"send:{new_id()}")

    @classmethod
    def load(cls, record: DocumentRecord) -> Self:
        return load_document(cls, record.body)

    @property
    def expires_at(self) -> Micros | None:
        return None if self.retention is None else self.sent_at + self.retention

    def creation(self, position: int | None = None) -> DocumentChange:
        return DocumentChange(
            SIGNAL, self.name, None, new_id(), as_json(self), list_name=self.channel.sends,
            position=position,
        )  # fmt: skip


@dataclass(frozen=True, slots=True)
class Wait:
    """What a step waits for. It is named by the step's id, and is deleted with the step."""

    channel: Channel
    root: str | None
    ready_at: Micros
    deadline: Micros | None
    served_at: int | None = None
    """Once it has taken a send, the position that it had in its list."""
    retention: Micros | None = None
    """That of the send which it took, in case the send is returned."""

    @classmethod
    def load(cls, record: DocumentRecord) -> Self:
        return load_document(cls, record.body)

    def saving(self, step: str, expected: str | None) -> DocumentChange:
        """A change that stores it outside its list."""
        return DocumentChange(SIGNAL, step, expected, new_id(), as_json(self), owner=step)


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof of a send, whose name refuses a repeat. While it is due, a worker must look at the
    send: to pair it, in case its sender could not, or to drop it once it has expired."""

    channel: Channel
    send: str
    expires_at: Micros | None
    kept_until: Micros | None

    def saving(self, name: str, expected: str | None, due_at: Micros | None) -> DocumentChange:
        return DocumentChange(RECEIPT, name, expected, new_id(), as_json(self), due_at)


def removal(kind: str, name: str, expected: str = ANY_REVISION) -> DocumentChange:
    return DocumentChange(kind, name, expected, new_id(), None)
