"""The PostgreSQL store's part in a copy. `sql/transfer.sql` does the work."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from treadle.model.queries import NameActivity
from treadle.model.time import Micros
from treadle.stores.contract import FORMAT
from treadle.stores.postgres.database import Database
from treadle.stores.postgres.wire import decode
from treadle.stores.transfer import Counters, Part, Transfer


class PostgresTransfer(Transfer):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._page_numbers = count(1)

    def _call(self, action: str, /, **arguments: object) -> Any:
        return decode(self._database.call("transfer", {"action": action, **arguments}))

    def identity(self) -> str:
        return str(self._call("identity"))

    def _pages(self, part: str) -> Iterator[Sequence[Mapping[str, Any]]]:
        page, after = self._call("export", part=part)
        while page:
            yield page
            page, after = self._call("export", part=part, after=after)

    def activity_in(self, minute: Micros) -> list[NameActivity]:
        return list(map(NameActivity._make, self._call("activity_in", minute=minute)))

    def stopping_workers(self) -> list[str]:
        return list(self._call("stopping_workers"))

    def expect(self, ticket: int) -> None:
        self._database.expect(ticket)

    def begin(self, ticket: int) -> bool:
        if begun := bool(self._call("begin", ticket=ticket)):
            self.expect(ticket)
        return begun

    def add(self, records: Sequence[Part]) -> None:
        self._call("import", part=records[0].part, records=records, page=next(self._page_numbers))

    def finish(self, counters: Counters) -> None:
        self._call("finish", counters=counters)
        self.expect(FORMAT)
