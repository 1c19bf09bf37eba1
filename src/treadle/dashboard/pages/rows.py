"""What the pages with long tables share."""

import re
from dataclasses import dataclass
from typing import Self

from starlette.requests import Request

from treadle.admin.selection import parse_state
from treadle.client.status import Status, status_of
from treadle.dashboard.addresses import given
from treadle.model.records import LEFT_OUT, Record
from treadle.model.states import State
from treadle.stores import Store
from treadle.support.errors import UsageError
from treadle.workflows.references import has_reference, is_reference

PAGE_SIZE = 50
_LARGEST_PREVIEWED = 200_000


def brief(record: Record, store: Store) -> Status:
    """An untyped status for a row of a table, with nothing parsed that may be megabytes long."""
    refers = is_reference(record.payload) or has_reference(record.plan)
    size = len(record.payload) + len(record.plan or "")
    if refers or size > _LARGEST_PREVIEWED or LEFT_OUT in (record.payload, record.plan):
        record = record._replace(payload="{}", plan=None)
    return status_of(record._replace(result=None, logs=None), store, {})


def given_state(request: Request) -> State | None:
    return parse_state(state) if (state := given(request, "state")) else None


@dataclass(frozen=True, slots=True)
class Pager:
    page: int
    total: int
    fills_last: bool = False
    """Whether the last page starts early enough to be full."""

    @classmethod
    def of(cls, request: Request, total: int, opening_row: int = 0) -> Self:
        """A page past the end is the last, since a live list can shrink under its reader."""
        page = given(request, "page") or str(1 + opening_row // PAGE_SIZE)
        if not re.fullmatch("[1-9][0-9]{0,8}", page):
            raise UsageError(f"page={page!r} is not a page; give a whole number of 1 or more")
        return cls(min(int(page), cls(1, total).last), total)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // PAGE_SIZE))

    @property
    def start(self) -> int:
        return max(0, self.stop - PAGE_SIZE) if self.fills_last else (self.page - 1) * PAGE_SIZE

    @property
    def stop(self) -> int:
        return min(self.total, self.page * PAGE_SIZE)
