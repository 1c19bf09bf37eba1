"""The operations of the Redis store that change nothing.

Times and other long numbers arrive as text, and an empty list as `{}`, since that is how
Redis's Lua writes JSON.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from pydantic_core import from_json

from treadle.model.documents import DocumentRecord
from treadle.model.ids import step_id
from treadle.model.queries import (
    Activity,
    Backlog,
    Candidate,
    Count,
    GateRecord,
    Listing,
    NameActivity,
    OutputRow,
    Query,
    QueueRecord,
    Scan,
    Scanned,
    WorkerRecord,
)
from treadle.model.records import Clue, Ending, EventEntry, Gate, LimitSettings, PastAttempt, Record
from treadle.model.states import State
from treadle.model.time import Micros
from treadle.stores.contract import MOST_AHEAD, Store
from treadle.stores.redis.replies import events_in
from treadle.stores.redis.server import Server
from treadle.stores.support import bad_cursor, batch_of, cursor_expired, entries_of, position_of
from treadle.support.batching import batches

_MINUTES_AT_ONCE = 15
_FINISHED_AT = Candidate._fields.index("finished_at")


class RedisReader(Store):
    _server: Server

    def now(self) -> Micros:
        return int(self._server.run("now"))

    def get(self, ids: Sequence[str], largest: int | None = None) -> list[Record]:
        return list(map(_record, self._read("get", ids, largest=largest)))

    def endings(self, ids: Sequence[str], largest: int | None = None) -> list[Ending]:
        found = self._read("endings", ids, largest=largest)
        return [
            Ending._make((*fields, _number(finished_at), result, error, size, queue))
            for *fields, finished_at, result, error, size, queue in found
        ]

    def _read(self, script: str, ids: Sequence[str], **args: Any) -> Iterator[Any]:
        done = 0
        while done < len(ids):
            some = ids[done : done + self._server.batch]
            (count, found), large = self._server.run(script, ids=some, **args)
            done += count
            for fields in found if large else ():
                for at, field in enumerate(fields):
                    if isinstance(field, dict) and field:
                        fields[at] = large[field["large"]].decode()
            yield from found

    def find(self, query: Query, largest: int | None = None) -> Listing:
        found: list[tuple[int, str]] = []
        while (wanted := min(query.limit + 1 - len(found), self._server.batch)) > 0:
            after = str(found[-1][0]) if found else query.cursor
            page = self._server.run("find", **_page(query._replace(limit=wanted, cursor=after)))
            found += page
            if len(page) < wanted:
                break
        records = self.get([job_id for _, job_id in found[: query.limit]], largest)
        if query.states is not None:  # A job may have moved on between the two reads.
            records = [record for record in records if record.state in query.states]
        cursor = str(found[query.limit - 1][0]) if len(found) > query.limit else None
        return Listing(records, cursor)

    def scan(self, scan: Scan) -> Scanned:
        query = scan.query._replace(limit=min(scan.query.limit, self._server.batch))
        found, reached = self._server.run(
            "scan", **_page(query, scan.stop), fields=scan.fields, clues=scan.clues,
            since=scan.since, until=scan.until,
        )  # fmt: skip
        for fields in found:
            fields[_FINISHED_AT] = _number(fields[_FINISHED_AT])
        return Scanned(list(map(Candidate._make, found)), reached)

    def count_steps(self, expansion_id: str) -> Mapping[str, int]:
        steps, letters = self._server.run("step_states", expansion_id=expansion_id)
        return {state: n for state, letter in letters.items() if (n := steps.count(letter))}

    def find_steps(self, expansion_id: str, states: Sequence[str], limit: int) -> list[str]:
        steps, letters = self._server.run("step_states", expansion_id=expansion_id)
        wanted = {letters[state] for state in states}
        positions = (at for at, letter in enumerate(steps) if letter in wanted)
        return [step_id(expansion_id, position) for position in islice(positions, limit)]

    def ahead(self, job_id: str) -> int:
        return min(int(self._server.run("ahead", id=job_id)), MOST_AHEAD)

    def counts(self) -> list[Count]:
        totals: Counter[tuple[str, str, str]] = Counter()
        for queue, name, state, jobs in self._server.run("counts"):
            totals[queue, name, state] += jobs
        return [Count(*key, jobs) for key, jobs in sorted(totals.items()) if jobs]

    def activity(self, since: Micros = 0) -> list[Activity]:
        found = self._server.run("activity")
        return sorted(Activity(int(at), state, n) for at, state, n in found if int(at) >= since)

    def activity_by_name(self, since: Micros) -> list[NameActivity]:
        totals: Counter[tuple[str, str]] = Counter()
        minutes = sorted({str(activity.minute) for activity in self.activity(since)})
        for some in batches(minutes, _MINUTES_AT_ONCE):
            for name, state, jobs in self._server.run("activity_by_name", minutes=some):
                totals[name, state] += jobs
        return [NameActivity(*key, jobs) for key, jobs in sorted(totals.items())]

    def last_finished(self, state: str, limit: int) -> list[str]:
        return list(self._server.run("last_finished", state=state, limit=limit))

    def longest_waiting(self, queue: str) -> str | None:
        firsts, after = [], None
        while page := self._server.run(
            "find", states=[State.QUEUED], queues=[queue], oldest_first=True,
            limit=self._server.batch, after=after,
        ):  # fmt: skip
            after = str(page[-1][0])
            found = self._server.run("due_times", ids=[job_id for _, job_id in page])
            firsts += sorted((int(due), seq, job_id) for due, seq, job_id in found)[:1]
        return str(min(firsts)[2]) if firsts else None

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        found: set[str] = set()
        for ids in self._server.pages("ids_starting", prefix=prefix):
            found.update(ids)
            if len(found) >= limit:
                break
        return sorted(found)[:limit]

    def gates(self, keys: Sequence[str] | None, limit: int) -> list[GateRecord]:
        return [
            GateRecord(key, size, list(holders), _number(opens_at))
            for key, size, holders, opens_at in islice(self._gates(keys, limit), limit)
        ]

    def _gates(self, keys: Sequence[str] | None, limit: int) -> Iterator[Any]:
        if keys is not None:
            for some in batches(sorted(set(keys)), self._server.batch):
                yield from self._server.run("gates", keys=some, limit=limit)[1]
            return
        after = None
        while True:
            after, found = self._server.run("gates", after=after, limit=limit)
            yield from found
            if after is None:
                return

    def limit_settings(self, targets: Sequence[str] | None) -> list[LimitSettings]:
        found = list(self._scan("limit_settings")) if targets is None else []
        for some in batches(targets or (), self._server.batch):
            found += self._server.run("limit_settings", targets=some)[1]
        return sorted({
            LimitSettings._make((target, *map(_number, numbers), about))
            for target, *numbers, about in {fields[0]: fields for fields in found}.values()
        })  # fmt: skip

    def backlogs(self) -> list[Backlog]:
        found = {
            identity: Backlog(_gates(gates), jobs)
            for ordered in (False, True)
            for identity, gates, jobs in self._scan("backlogs", ordered=ordered)
        }
        return list(found.values())

    def _scan(self, script: str, **args: Any) -> Iterator[Any]:
        return chain.from_iterable(self._server.pages(script, **args))

    def first_in_line(self, key: str) -> str | None:
        job_id: str | None = self._server.run("first_in_line", key=key)
        return job_id

    def workers(self) -> list[WorkerRecord]:
        return sorted(
            WorkerRecord(worker, info, int(seen_at), int(expires_at))
            for worker, info, seen_at, expires_at in self._server.run("workers")
        )

    def queues(self) -> list[QueueRecord]:
        return sorted(
            QueueRecord(queue["name"], queue.get("paused", False), queue.get("concurrency"))
            for queue in self._server.run("queues")
        )

    def documents(self, kind: str, names: Sequence[str] | None) -> list[DocumentRecord]:
        found = list(self._scan("documents", kinds=[kind])) if names is None else []
        for some in batches(names or (), self._server.batch):
            found += self._server.run("documents", kinds=[kind], names=some)[1]
        return sorted({record.name: record for record in map(_document, found)}.values())

    def due_documents(
        self, kinds: Sequence[str], within: Micros, limit: int
    ) -> list[DocumentRecord]:
        _, found = self._server.run("documents", kinds=kinds, within=within, limit=limit)
        return list(map(_document, found))

    def listed_documents(self, kind: str, lists: Sequence[str], limit: int) -> list[DocumentRecord]:
        _, found = self._server.run("documents", kinds=[kind], lists=lists, limit=limit)
        return list(map(_document, found))

    def output(
        self, root: str, after: int, limit: int, *, step_id: str | None = None, last: bool = False
    ) -> list[OutputRow]:
        rows = self._server.run(
            "output", root=root, step_id=step_id, after=after, limit=limit, last=last
        )
        return list(map(OutputRow._make, rows))

    def events(
        self,
        after: str | None,
        limit: int,
        until: str | None = None,
        clues: Sequence[Clue] | None = None,
    ) -> tuple[list[EventEntry], str]:
        """A cursor is the batch, and the place in it, of the next event to read."""
        if after is None:
            return [], f"{self._server.run('events')[1] + 1}-0"
        cursor = re.fullmatch(r"([0-9]{1,15})-([0-9]{1,9})", after)
        if not cursor:
            raise bad_cursor(after)
        first, skip = int(cursor[1]), int(cursor[2])
        found: list[EventEntry] = []
        while True:
            trimmed, last, page = self._server.run("events", first=first, most=limit, clues=clues)
            if first > last + 1:
                raise bad_cursor(after)
            if first <= trimmed:
                raise cursor_expired(after)
            if until:
                last = min(last, batch_of(until) - 1)
            for time, events in page:
                if limit <= 0 or first > last:
                    break
                entries = entries_of(first, time, skip, events_in([events])[skip:])
                found += entries
                limit -= max(1, len(entries))
                first, skip = first + 1, 0
            if limit <= 0 or first > last:
                return found, f"{first}-{skip}"


def _page(query: Query, stop: int | None = None) -> dict[str, Any]:
    """What `groups.page` takes."""
    bounds = {"after": position_of(query.cursor), "stop": stop}
    return query._asdict() | {name: str(seq) for name, seq in bounds.items() if seq is not None}


def _gates(gates: Sequence[Any]) -> list[Gate]:
    return [Gate(key, size, int(interval), *rest) for key, size, interval, *rest in gates]


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)


def _document(fields: Sequence[Any]) -> DocumentRecord:
    raw: Any = DocumentRecord(*fields)
    record: DocumentRecord = raw._replace(
        due_at=_number(raw.due_at), position=_number(raw.position)
    )
    return record


def _record(fields: Sequence[Any]) -> Record:
    raw: Any = Record._make(fields)
    record: Record = raw._replace(
        enqueued_at=int(raw.enqueued_at),
        run_at=int(raw.run_at),
        started_at=_number(raw.started_at),
        finished_at=_number(raw.finished_at),
        upstreams=from_json(raw.upstreams or "[]"),
        gates=_gates(raw.gates),
        history=[
            PastAttempt(attempt, worker, int(started), int(finished), ending, error)
            for attempt, worker, started, finished, ending, error in from_json(raw.history or "[]")
        ],
    )
    return record
