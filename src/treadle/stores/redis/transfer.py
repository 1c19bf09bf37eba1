"""The Redis store's part in a copy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import count
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from treadle.model.queries import NameActivity
from treadle.model.states import RETRYING, Phase, State
from treadle.model.time import Micros
from treadle.stores.contract import FORMAT
from treadle.stores.redis.server import Server
from treadle.stores.transfer import Counters, Part, Transfer, WholeDocument, WholeJob, paged
from treadle.support.documents import as_json

_TEXTS = ("payload", "options", "plan", "result", "error", "failures_by_policy", "progress", "logs")
_DOCUMENTS = (*_TEXTS, "history", "upstreams")
"""What `library/documents.lua` keeps apart from a job's row."""
_IN_ROW = [(x.name, x.default) for x in fields(WholeJob) if x.name not in _DOCUMENTS]
_DOCUMENT_FIELDS = [field.name for field in fields(WholeDocument)]
_DIGITS = 6
"""Of each position in a row's `dependents`, which are in hexadecimal."""


class RedisTransfer(Transfer):
    """`read` and `sweep` are the store's ways of reading whole jobs and of working off backlogs."""

    def __init__(
        self,
        server: Server,
        read: Callable[..., Iterator[Any]],
        sweep: Callable[[list[str]], object],
        volatile: bool | None,
    ) -> None:
        self._server, self._read, self._sweep, self._volatile = server, read, sweep, volatile
        self._page_numbers = count(1)

    def identity(self) -> str:
        return self._server.identity()

    def catch_up(self) -> None:
        while roots := self._server.run("export", part="backlog"):
            self._sweep(roots)

    def _pages(self, part: str) -> Iterator[Sequence[Mapping[str, Any]]]:
        if part == WholeJob.part:
            yield from paged(self._jobs(), itemgetter("weight"))
        elif part == WholeDocument.part:
            for kind in self._server.run("export", part="kinds"):
                for page in self._scan(part, kind=kind):
                    yield [
                        dict(zip(_DOCUMENT_FIELDS, [kind, *from_json(x)], strict=False))
                        for x in page
                    ]
        else:
            yield from self._scan(part)

    def _scan(self, part: str, **args: Any) -> Iterator[Any]:
        return self._server.pages("export", part=part, **args)

    def _jobs(self) -> Iterator[dict[str, Any]]:
        for state in (*State, RETRYING):
            for ids in self._scan("ids", state=state):
                yield from map(_given_out, self._read("export_jobs", ids, kinds=_DOCUMENTS))

    def activity_in(self, minute: Micros) -> list[NameActivity]:
        found = self._server.run("activity_by_name", minutes=[str(minute)])
        return list(map(NameActivity._make, found))

    def stopping_workers(self) -> list[str]:
        return list(self._server.run("export", part="stopping"))

    def expect(self, ticket: int) -> None:
        self._server.expect(ticket)

    def begin(self, ticket: int) -> bool:
        self._server.require_scanning()
        if not self._server.run("begin_copy", ticket=ticket, volatile=self._volatile):
            return False
        self.expect(ticket)
        cursor = "0"
        while (cursor := self._server.run("wipe", cursor=cursor)) != "0":
            pass
        return True

    def add(self, records: Sequence[Part]) -> None:
        given = [_taken_in(x) if isinstance(x, WholeJob) else x for x in records]
        self._server.run(
            "import", part=records[0].part, records=given, page=next(self._page_numbers)
        )

    def finish(self, counters: Counters) -> None:
        self._server.run("finish_copy", counters=counters)
        self.expect(FORMAT)


def _given_out(found: Sequence[Any]) -> dict[str, Any]:
    """From what `scripts/export_jobs.lua` gives of a job."""
    job: dict[str, Any] = from_json(found[0])
    job |= zip(_DOCUMENTS, found[1:], strict=True)
    job["weight"] = sum(map(len, filter(None, found)))
    for name in ("history", "upstreams"):
        job[name] = job[name] and from_json(job[name])
    if text := job.get("dependents"):
        job["dependents"] = [
            int(text[at : at + _DIGITS], 16) for at in range(0, len(text), _DIGITS)
        ]
    return job


def _taken_in(job: WholeJob) -> tuple[dict[str, object], dict[str, str]]:
    """The job's row and its documents. A row has no field that is at its default."""
    row = {name: value for name, default in _IN_ROW if (value := getattr(job, name)) != default}
    if job.expansion_id or job.phase == Phase.GATHER:
        row["size"] = job.size  # Even zero marks the row as that of a run.
    if job.dependents:
        row["dependents"] = "".join(f"{position:0{_DIGITS}x}" for position in job.dependents)
    documents = {name: text for name in _TEXTS if (text := getattr(job, name)) is not None}
    if job.upstreams:
        documents["upstreams"] = as_json(job.upstreams)
    if job.history:  # Its times are text, since Lua would round them when it adds to the list.
        documents["history"] = as_json(
            [
                (*past[:2], str(past.started_at), str(past.finished_at), *past[4:])
                for past in job.history
            ]
        )
    return row, documents
