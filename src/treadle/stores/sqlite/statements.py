"""The named statements in `sql/`, and a connection that runs them by name.

In a statement, `{x}` stands for a constant, another statement, or a blank that the caller fills.

A statement works on a whole batch in one step, because every step gives up the GIL, and getting
it back beside a busy thread takes milliseconds. So rows come out as one JSON value, and go in as
the blank `{items}`, which `Session.feed` fills with `VALUES`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any, TypeVar

import apsw
from pydantic_core import from_json, to_json

from treadle.stores.constants import SQL_CONSTANTS, positions
from treadle.stores.support import sources

PACKAGE = "treadle.stores.sqlite"
KEPT_PREPARED = 500
"""How many texts a connection keeps prepared."""
LARGE = 4000
"""The size from which a document is worth a step of its own, rather than copies in a batch."""
_SIZES = (128, 64, 32, *range(16, 0, -1))
"""How many rows a statement is fed at once. Each size has a text, which must be prepared."""

T = TypeVar("T")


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


class _Texts(dict[str | tuple[str, int, int], str]):
    """Statements as they are run: by name or, if fed, by name, rows and fields in a row."""

    def __init__(self, namespace: str, blanks: Mapping[str, str]) -> None:
        self._namespace = namespace
        self._blanks = blanks

    def __missing__(self, key: str | tuple[str, int, int]) -> str:
        name, items, fields = (key, 0, 0) if isinstance(key, str) else key
        item = f"({','.join('?' * fields)})"
        parts = {**_library(), **self._blanks, "items": f"VALUES {','.join([item] * items)}"}
        sql = parts[name]
        while "{" in sql:
            sql = sql.format_map(parts)
        # Indentation is dropped, since apsw reads the whole text to find it among the prepared.
        text = self[key] = re.sub(r"\n +", "\n", qualified(sql, self._namespace))
        return text


@lru_cache(maxsize=256)
def _texts(namespace: str, /, **blanks: str) -> _Texts:
    return _Texts(namespace, blanks)


def _bind_as_json(cursor: apsw.Cursor, number: int, value: object) -> str:
    return to_json(value).decode()


class Session:
    """Parameters go by position or by name; a collection is passed as JSON."""

    def __init__(self, connection: apsw.Connection, namespace: str, **blanks: str) -> None:
        connection.convert_binding = _bind_as_json
        self.connection = connection
        self.kept: dict[str, frozenset[str]] = {}
        """What `keep` has put in each temporary table. A rollback makes that unknown."""
        self._namespace = namespace
        self._texts = _texts(namespace, **blanks)

    def filled(self, **blanks: str) -> "Session":
        """The same session, with SQL of Treadle's own in its statements' blanks."""
        return Session(self.connection, self._namespace, **blanks)

    def rows(self, statement: str, /, *values: Any, **named: Any) -> list[Any]:
        return self.connection.execute(self._texts[statement], named or values).fetchall()

    def value(self, statement: str, /, *values: Any, **named: Any) -> Any:
        """For a statement that gives one column of one row."""
        return self.connection.execute(self._texts[statement], named or values).get

    def json(self, statement: str, /, *values: Any, **named: Any) -> Any:
        return from_json(self.connection.execute(self._texts[statement], named or values).get)

    def stream(self, statement: str, /, *values: Any) -> apsw.Cursor:
        """The rows, read only as they are asked for. Close it before the transaction ends."""
        return self.connection.execute(self._texts[statement], values)

    def run(self, statement: str, /, *values: object, **named: object) -> int:
        """Returns the number of rows changed."""
        before = self.connection.total_changes()
        self.rows(statement, *values, **named)
        return self.connection.total_changes() - before

    def feed(self, statement: str, items: Sequence[Sequence[Any]], *values: Any) -> int:
        """Run a statement on these rows, and return the number of rows changed.

        `values` are the parameters that follow them.
        """
        if (count := len(items)) not in _SIZES:
            return sum(self.feed(statement, some, *values) for some in _in_sizes(items))
        sql = self._texts[statement, count, len(items[0])]
        self.connection.execute(sql, [*chain(*items, values)])
        return self.connection.changes()

    def keep(self, table: str, members: frozenset[str]) -> None:
        """Make `temp.<table>` hold a set that may be large, and is seldom changed."""
        old = self.kept.get(table)
        if members is not old and members != old:
            sql = self.filled(table=table)
            if old is None:
                sql.run("empty_set")
            sql.run("change_set", members.difference(old or ()), (old or members) - members)
        self.kept[table] = members


def _in_sizes(items: Sequence[T]) -> Iterator[Sequence[T]]:
    done = 0
    for size in _SIZES:
        while len(items) - done >= size:
            yield items[done : done + size]
            done += size
