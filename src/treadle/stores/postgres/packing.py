"""The forms in which jobs, outcomes, claims and events cross the wire.

Most jobs are *plain*, as `sql/basics.sql` defines it. They cross as lists of the few fields in
which they differ. Their documents, and the large ones of other jobs, go beside the JSON, so that
nobody escapes or parses them.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from treadle.model.exchanges import Claim, ClaimOutcome, Verdict
from treadle.model.records import Document, Ending, Expansion, NewJob, StoredEvent
from treadle.stores.postgres.wire import MOST_PACKED, SEPARATOR, cut, encode, pack
from treadle.stores.support import dependents_of, short_success

_new: Any = tuple.__new__
"""Makes a named tuple without running the Python of its constructor."""
_LARGE = 2000
"""Characters. A smaller document is escaped and parsed about as fast as it is looked up."""
_RESULT, _RESULT_SIZE = map(Ending._fields.index, ("result", "result_size"))
_KIND = NewJob._fields.index("kind")
_NOTHING_SPECIAL = NewJob("", "", "", 0, "")[_KIND:]
_FIRST_CLAIM = (1, "job", "run", 1, 0, 0, (*[None] * 6, False, False, None, 1, 0, None))
"""What `start_chosen` would give as the `rest` of a plain job's claim."""


class Attachments:
    """The documents that go beside the JSON of one request."""

    def __init__(self) -> None:
        self.size = 0
        self._count = 0
        self._pieces: list[bytes] = []

    def add(self, documents: Sequence[Document]) -> bool:
        """False if they must go in the JSON after all."""
        if not (piece := pack(documents)) or self.size + len(piece) > MOST_PACKED:
            return False
        self._pieces.append(piece)
        self._count += len(documents)
        self.size += len(piece)
        return True

    def field_for(self, document: Document | None) -> Any:
        """What the JSON is to have: the document, or if that is large, its place here."""
        attached = document and len(document) >= _LARGE and self.add([document])
        return self._count if attached else document

    def packed(self) -> bytes | None:
        return SEPARATOR.encode().join(self._pieces) or None


def plain_jobs(jobs: Sequence[NewJob]) -> tuple[bytes, bytes] | None:
    """The jobs as `enqueue_plain` takes them, if it can take them all."""
    if {job[_KIND:] == _NOTHING_SPECIAL for job in jobs} != {True}:
        return None
    ids, names, queues, priorities, payloads, options, *_ = zip(*jobs, strict=True)
    fields = pack([*ids, *names, *queues, *map(str, priorities), *[x or "" for x in options]])
    packed = pack(payloads)
    return (fields, packed) if fields and packed else None


def any_job(job: NewJob, attachments: Attachments) -> NewJob:
    if len(job.payload) < _LARGE:
        return job
    return job._replace(payload=attachments.field_for(job.payload))


def reports(outcomes: Sequence[ClaimOutcome], attachments: Attachments) -> dict[str, object]:
    """The first outcome of each claim: the successes for `settle_plain`, and the others."""
    firsts: dict[tuple[str, int], ClaimOutcome] = {}
    for outcome in outcomes:
        firsts.setdefault(outcome[:2], outcome)
    results, others, succeeded = {}, [], Verdict.SUCCEEDED
    for outcome in firsts.values():
        job_id, token, verdict, result, error = outcome[:5]
        # The id of a step has a dot.
        if token == 1 and verdict == succeeded and result and not error and job_id.isalnum():
            results[job_id] = result
        else:
            others.append(outcome)
    if not attachments.add(list(results.values())):
        results, others = {}, list(firsts.values())
    return {"succeeded": " ".join(results), "outcomes": [_report(x, attachments) for x in others]}


def _report(outcome: ClaimOutcome, attachments: Attachments) -> Sequence[object]:
    if outcome.expansion:
        return outcome._replace(expansion=_flattened(outcome.expansion, attachments))
    if len(outcome.result or "") + len(outcome.payload or "") >= _LARGE:
        result, payload = map(attachments.field_for, (outcome.result, outcome.payload))
        outcome = outcome._replace(result=result, payload=payload)
    return short_success(outcome) if outcome.verdict == Verdict.SUCCEEDED else outcome


def _flattened(expansion: Expansion, attachments: Attachments) -> Any:
    """The expansion with each step as a `schema.FLAT_STEP`, and what `join_earlier` needs."""
    dependents, of_earlier = dependents_of(expansion)
    steps: Any = [
        (*any_job(step.job, attachments), *step[1:], after)
        for step, after in zip(expansion.steps, dependents, strict=True)
    ]
    return (*expansion._replace(steps=steps), of_earlier)


@lru_cache(maxsize=16)
def names_in_scope(names: frozenset[str], caps: tuple[frozenset[str], ...]) -> bytes:
    """Each name with the number of its cap. They are in jsonb's own order, which spares a sort."""
    numbers = {name: number for number, capped in enumerate(caps, 1) for name in capped}
    return encode({x: numbers.get(x) for x in sorted(names, key=lambda x: (len(x), x))})


def claims_in(batches: list[list[list[Any]]] | None, payloads: bytes) -> list[Claim]:
    """From the batches of `start_chosen`, and all their payloads end to end."""
    if not batches:
        return []
    ids, names, queues, priorities, due, sizes, rests = map(
        chain.from_iterable, zip(*batches, strict=True)
    )
    columns = zip(ids, names, queues, priorities, due, cut(payloads, sizes), rests, strict=True)
    return [
        _new(Claim, (
            job_id, token, name, kind, phase, queue, priority, attempt, crashes, suspicion, run_at,
            payload, *more,
        ))
        for job_id, name, queue, priority, run_at, payload, rest in columns
        for token, kind, phase, attempt, crashes, suspicion, more in [rest or _FIRST_CLAIM]
    ]  # fmt: skip


def endings_in(rows: list[list[Any]], results: bytes) -> list[Ending]:
    """From the reply of `read_endings`."""
    texts = iter(cut(results, [row[_RESULT_SIZE] for row in rows if row[_RESULT]]))
    for row in rows:
        row[_RESULT] = next(texts) if row[_RESULT] else None
    return [_new(Ending, row) for row in rows]


def events_in(batch: list[list[Any]] | dict[str, Any]) -> list[StoredEvent]:
    """A batch of `record` is a list of events, and one of `record_plain` is an object."""
    if isinstance(batch, dict):
        what, kind = batch["what"], batch["kind"]
        attempt = int(what != "enqueued")
        return [
            _new(StoredEvent, (what, kind, job_id, name, attempt, None, None, None))
            for job_id, name in zip(batch["ids"], batch["names"], strict=True)
        ]
    for fields in batch:
        fields[4] = int(fields[4])  # The attempt, which crosses as text.
    return [_new(StoredEvent, fields) for fields in batch]
