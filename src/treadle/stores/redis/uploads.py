"""Getting lists of any length to Redis, in pieces that one script can handle."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pydantic_core import to_json

from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.ids import new_id
from treadle.model.records import Document, NewJob
from treadle.model.states import Protection
from treadle.stores.redis.refusals import OutOfMemory
from treadle.stores.redis.server import Server
from treadle.stores.support import dependents_of, short_success
from treadle.support.batching import weighed_batches

T = TypeVar("T")

CHUNK_BYTES = 8 * 2**20
_LARGE = 1024
_KIND = NewJob._fields.index("kind")
_DEFAULTS = tuple(NewJob._field_defaults[field] for field in NewJob._fields[_KIND + 1 :])
_SUCCEEDED = Verdict.SUCCEEDED


def chunks(
    items: Sequence[T], size: int, weigh: Callable[[T], int], most: int = CHUNK_BYTES
) -> list[list[T]]:
    """The items in pieces for one script each. No items make one empty piece."""
    return list(weighed_batches(items, size, weigh, most)) or [[]]


def job_bytes(job: NewJob) -> int:
    return len(job.payload) + len(job.options or "")


def stage(
    server: Server, script: str, pieces: Iterable[tuple[Sequence[object], list[bytes]]], **args: Any
) -> dict[str, Any]:
    """Upload a list's chunks with their attachments, and return what stands for it in a script."""
    name, number = new_id(), 0
    try:
        for number, (chunk, attached) in enumerate(pieces, 1):
            server.run(script, to_json(chunk), *attached, stage=name, number=number, **args)
    except OutOfMemory:
        server.run("abandon", stage=name)
        raise
    return {"stage": name, "chunks": number}


def _attach(text: Document | None, attached: list[bytes]) -> Any:
    """A large document goes beside the JSON, in which its number stands for it."""
    if text is None or len(text) <= _LARGE:
        return text
    attached.append(text.encode())
    return len(attached)


def ordinary(job: NewJob) -> tuple[object, ...] | None:
    """The job as `library/ordinary.lua` takes it, if it is ordinary."""
    if job[_KIND + 1 :] == _DEFAULTS and len(job.payload) + len(job.options or "") <= _LARGE:
        return (*job[:_KIND], str(job.kind))  # An enum takes longer to encode than all the rest.
    return None


def detached(jobs: Sequence[NewJob]) -> tuple[Sequence[object], list[bytes]]:
    """The jobs as scripts take them, and their attachments."""
    attached: list[bytes] = []
    return [ordinary(job) or _without_payload(job, attached) for job in jobs], attached


def _without_payload(job: NewJob, attached: list[bytes]) -> NewJob:
    is_large = len(job.payload) > _LARGE
    return job._replace(payload=_attach(job.payload, attached)) if is_large else job


def reports(server: Server, outcomes: Sequence[ClaimOutcome]) -> tuple[list[object], list[bytes]]:
    """The outcomes as scripts take them, and their attachments."""
    attached: list[bytes] = []
    return [_report(server, outcome, attached) for outcome in outcomes], attached


def _report(server: Server, outcome: ClaimOutcome, attached: list[bytes]) -> Sequence[object]:
    """In an expansion, each step is given its dependents, and many steps are staged."""
    result, payload = outcome.result, outcome.payload
    if (result and len(result) > _LARGE) or (payload and len(payload) > _LARGE):
        outcome = outcome._replace(
            result=_attach(result, attached), payload=_attach(payload, attached)
        )
    if outcome.verdict is _SUCCEEDED and not outcome.feedback:
        return short_success(outcome)  # Most are, and a plain tuple is quicker to encode.
    if not outcome.expansion:
        return outcome
    steps, (after, _) = outcome.expansion.steps, dependents_of(outcome.expansion)
    dependents = ("".join(map("{:06x}".format, positions)) for positions in after)
    items = [(*step, positions) for step, positions in zip(steps, dependents, strict=True)]
    pieces = chunks(items, server.batch, lambda item: job_bytes(item[0]))
    listed: dict[str, Any] = {"items": items}
    if len(pieces) > 1:
        listed = stage(server, "stage_steps", [(piece, []) for piece in pieces])
    expansion: Any = {**outcome.expansion._asdict(), "steps": listed, "size": len(steps)}
    expansion["only_undos"] = all(step.protection == Protection.ALL for step in steps[:1])
    return outcome._replace(expansion=expansion)
