"""The forms in which jobs, outcomes, claims and events cross the wire.

Most jobs are *plain*, as `sql/basics.sql` defines it. They cross as lists of the few fields in
which they differ, and their documents go beside the JSON, so that nobody escapes or parses them.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any

from treadle.model.records import Claim, ClaimOutcome, Expansion, NewJob, StoredEvent, Verdict
from treadle.stores.postgres.wire import encode, pack, unescaped
from treadle.stores.support import dependents_of, short_success

_new: Any = tuple.__new__
"""Makes a named tuple without running the Python of its constructor."""
_KIND = NewJob._fields.index("kind")
_NOTHING_SPECIAL = NewJob("", "", "", 0, "")[_KIND:]
_FIRST_CLAIM = (1, "job", "run", 1, 0, 0, (*[None] * 6, False, False, None, 1, 0, None))
"""What `start_chosen` would give as the `rest` of a plain job's claim."""


def plain_jobs(jobs: Sequence[NewJob]) -> bytes | None:
    """The jobs as `enqueue_plain` takes them, if it can take them all."""
    if not jobs or any(job[_KIND:] != _NOTHING_SPECIAL for job in jobs):
        return None
    ids, names, queues, priorities, payloads, options, *_ = zip(*jobs, strict=True)
    given = [one or "" for one in options]
    return pack([*ids, *names, *queues, *map(str, priorities), *payloads, *given])


def reports(outcomes: Sequence[ClaimOutcome]) -> tuple[list[Sequence[object]], bytes | None]:
    """The first outcome of each claim: those that go as JSON, and the successes of plain jobs."""
    firsts = {outcome[:2]: outcome for outcome in reversed(outcomes)}
    if len(firsts) < len(outcomes):
        outcomes = [firsts[key] for key in dict.fromkeys(outcome[:2] for outcome in outcomes)]
    results, others, succeeded = {}, [], Verdict.SUCCEEDED
    for outcome in outcomes:
        job_id, token, verdict, result, error = outcome[:5]
        # Only the id of a step has a dot.
        if token == 1 and verdict == succeeded and result and not error and "." not in job_id:
            results[job_id] = result
        else:
            others.append(outcome)
    packed = pack([*results, *results.values()]) if results else None
    return list(map(_report, others if packed else outcomes)), packed


def _report(outcome: ClaimOutcome) -> Sequence[object]:
    if outcome.verdict == Verdict.SUCCEEDED:
        return short_success(outcome)
    if outcome.expansion:
        return outcome._replace(expansion=_flattened(outcome.expansion))
    return outcome


def _flattened(expansion: Expansion) -> Any:
    """The expansion with each step as a `schema.FLAT_STEP`, and what `join_earlier` needs."""
    dependents, of_earlier = dependents_of(expansion)
    steps: Any = [
        (*s.job, *s[1:], after) for s, after in zip(expansion.steps, dependents, strict=True)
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
    texts = [payloads[a:b].decode() for a, b in pairwise(accumulate(sizes, initial=0))]
    if b"\1" in payloads:
        texts = list(map(unescaped, texts))
    columns = zip(ids, names, queues, priorities, due, texts, rests, strict=True)
    return [
        _new(Claim, (
            job_id, token, name, kind, phase, queue, priority, attempt, crashes, suspicion, run_at,
            payload, *more,
        ))
        for job_id, name, queue, priority, run_at, payload, rest in columns
        for token, kind, phase, attempt, crashes, suspicion, more in [rest or _FIRST_CLAIM]
    ]  # fmt: skip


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
