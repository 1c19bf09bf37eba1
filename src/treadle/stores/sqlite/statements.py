"""The named statements in `sql/`, and a connection that runs them by name.

In a statement, `{x}` stands for a constant, another statement, or a blank that the caller fills.

A statement works on a whole batch in one step, because every step gives up the GIL, and getting
it back beside a busy thread takes milliseconds. So rows come out as one JSON value, and go in as
the blank `{items}`, which `Session.feed` fills with `VALUES`.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import apsw
from pydantic_core import from_json

from treadle.stores.constants import SQL_CONSTANTS, positions
from treadle.stores.support import sources
from treadle.support.documents import as_json

PACKAGE = "treadle.stores.sqlite"
KEPT_PREPARED = 300
"""How many statements a connection keeps prepared. One that is fed has a text for each size."""
LARGE = 4000
"""The size from which a document is worth a step of its own, rather than copies in a batch."""
_MOST_ITEMS = 128
_COLLECTIONS = (list, tuple, dict, set, frozenset)


@cache
def _library() -> Mapping[str, str]:
    """A statement that takes a JSON list of arrays names their fields in an `-- item:` line, and
    reads the field `seq` of each as `value->>{item.seq}`."""
    library = {}
    for _, text in sources(PACKAGE, "sql"):
        for section in text.split("-- name: ")[1:]:
            name, _, body = section.partition("\n")
            fields = " ".join(re.findall(r"(?m)^-- item:(.*)", body)).split()
            sql = re.sub(r"(?m)^--.*\n", "", body).strip()
            library[name] = _filled(sql, {**SQL_CONSTANTS, **positions("item", fields)})
    return library


def _filled(sql: str, blanks: Mapping[str, str]) -> str:
    """Blanks that are not among these stay as they are."""
    return re.sub(r"\{([\w.]+)\}", lambda blank: blanks.get(blank[1], blank[0]), sql)


def qualified(sql: str, namespace: str) -> str:
    return re.sub(r"\[([a-z_]+)\]", rf'"{namespace}.\1"', sql)


@lru_cache(maxsize=1024)
def _statement(
    namespace: str, name: str, blanks: tuple[tuple[str, str], ...], items: int = 0, fields: int = 0
) -> str:
    item = f"({','.join('?' * fields)})"
    parts = {**_library(), **dict(blanks), "items": f"VALUES {','.join([item] * items)}"}
    sql = parts[name]
    while "{" in sql:
        sql = sql.format_map(parts)
    return qualified(sql, namespace)


class Session:
    """Parameters go by position or by name; a collection is passed as JSON."""

    def __init__(self, connection: apsw.Connection, namespace: str, **blanks: str) -> None:
        self.connection = connection
        self.kept: dict[str, frozenset[str]] = {}
        """What `keep` has put in each temporary table. A rollback makes that unknown."""
        self._namespace = namespace
        self._blanks = tuple(blanks.items())

    def filled(self, **blanks: str) -> "Session":
        """The same session, with SQL of Treadle's own in its statements' blanks."""
        return Session(self.connection, self._namespace, **blanks)

    def rows(self, statement: str, /, *values: object, **named: object) -> list[Any]:
        bindings: Any = (
            {name: as_json(x) if isinstance(x, _COLLECTIONS) else x for name, x in named.items()}
            if named
            else [as_json(x) if isinstance(x, _COLLECTIONS) else x for x in values]
        )
        sql = _statement(self._namespace, statement, self._blanks)
        return self.connection.execute(sql, bindings).fetchall()

    def stream(self, statement: str, /, *values: Any) -> apsw.Cursor:
        """The rows, read only as they are asked for. Close it before the transaction ends."""
        return self.connection.execute(_statement(self._namespace, statement, self._blanks), values)

    def run(self, statement: str, /, *values: object, **named: object) -> int:
        """Returns the number of rows changed."""
        before = self.connection.total_changes()
        self.rows(statement, *values, **named)
        return self.connection.total_changes() - before

    def feed(self, statement: str, items: Sequence[Sequence[Any]], *values: object) -> int:
        """Run a statement on these rows, and return the number of rows changed.

        They hold no collections. `values` are the parameters that follow them. Rows go a power of
        two at a time, so that few texts need preparing.
        """
        done = changed = 0
        while left := len(items) - done:
            size = _MOST_ITEMS if left > _MOST_ITEMS else 1 << (left.bit_length() - 1)
            sql = _statement(self._namespace, statement, self._blanks, size, len(items[0]))
            bindings: Any = [*chain.from_iterable(items[done : done + size]), *values]
            self.connection.execute(sql, bindings)
            done, changed = done + size, changed + self.connection.changes()
        return changed

    def keep(self, table: str, members: frozenset[str]) -> None:
        """Make `temp.<table>` hold a set that may be large, and is seldom changed."""
        old = self.kept.get(table)
        if members is not old and members != old:
            sql = self.filled(table=table)
            if old is None:
                sql.run("empty_set")
            sql.run("change_set", members.difference(old or ()), (old or members) - members)
        self.kept[table] = members

    def value(self, statement: str, /, *values: object, **named: object) -> Any:
        return self.rows(statement, *values, **named)[0][0]

    def json(self, statement: str, /, *values: object, **named: object) -> Any:
        return from_json(self.rows(statement, *values, **named)[0][0])
