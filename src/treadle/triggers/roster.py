"""The one document that lists a store's triggers, and says how far each has read."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from treadle.events.selector import Selector, callback_selector
from treadle.model.documents import DocumentChange
from treadle.model.ids import new_id
from treadle.model.records import NewJob
from treadle.model.time import Micros
from treadle.stores import Store
from treadle.support.documents import as_json, load_document

_KIND, _NAME = "triggers", "roster"


@dataclass
class Roster:
    """A cursor moves only in the commit that enqueues the jobs for the events that it passes, and
    only if nobody else has changed the roster first. So each event starts each trigger once."""

    cursors: dict[str, list[str]] = field(default_factory=dict)
    """The triggers at each cursor. They all share one, unless workers know different triggers."""
    selectors: dict[str, Selector] = field(default_factory=dict)
    """As last declared, so that all workers agree. That of a callback follows from its name."""
    absences: dict[str, Micros] = field(default_factory=dict)
    """For each trigger that no live worker knows, how long workers have run without it."""
    counted_at: Micros = 0
    """The time up to which `absences` are counted."""
    revision: str | None = None

    @classmethod
    def load(cls, store: Store) -> Self:
        found = store.documents(_KIND, [_NAME])
        return load_document(cls, found[0].body) if found else cls()

    def save(self, store: Store, jobs: Collection[NewJob] = ()) -> bool:
        """Store it and the jobs together. False if somebody else has changed it first."""
        expected, self.revision = self.revision, new_id()
        body = as_json(self) if self.cursors else None
        change = DocumentChange(_KIND, _NAME, expected, self.revision, body, jobs=list(jobs))
        return all(store.change_documents([change]))

    def names(self) -> frozenset[str]:
        return frozenset().union(*self.cursors.values())

    def selector(self, name: str) -> Selector:
        return callback_selector(name) or self.selectors[name]

    def declare(self, name: str, selector: Selector) -> None:
        self.absences.pop(name, None)
        if not callback_selector(name):
            self.selectors[name] = selector

    def move(self, names: Collection[str], cursor: str | None) -> None:
        """Put these triggers at a cursor, or with `None` at no cursor."""
        moved = set(names)
        groups = {old: set(group) - moved for old, group in self.cursors.items()}
        if cursor:
            groups[cursor] = groups.get(cursor, set()) | moved
        self.cursors = {place: sorted(group) for place, group in groups.items() if group}

    def drop(self, name: str) -> None:
        self.move([name], None)
        self.selectors.pop(name, None)
        self.absences.pop(name, None)
