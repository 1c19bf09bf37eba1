"""Getting lists of any length to Redis, in pieces that one script can handle."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic_core import to_json

from treadle.model.ids import new_id
from treadle.model.records import ClaimOutcome, NewJob, Verdict
from treadle.model.states import Protection
from treadle.stores.redis.refusals import OutOfMemory
from treadle.stores.redis.server import Server
from treadle.stores.support import dependents_of, short_success

T = TypeVar("T")

CHUNK_BYTES = 8 * 2**20
_STEP_BYTES = 1000
"""A step is at least as much work for a script as this much text."""


def chunks(
    items: Sequence[T], size: int, weigh: Callable[[T], int], most: int = CHUNK_BYTES
) -> list[Sequence[T]]:
    """One or more slices of at most `size` items. A slice ends early once it weighs `most`."""
    found: list[Sequence[T]] = []
    start = weight = 0
    for end, item in enumerate(items):
        if weight >= most or end - start == size:
            found.append(items[start:end])
            start, weight = end, 0
        weight += weigh(item)
    return [*found, items[start:]]


def job_bytes(job: NewJob) -> int:
    return len(job.payload) + len(job.options or "")


def outcome_bytes(outcome: ClaimOutcome) -> int:
    size = len(outcome.result or outcome.error or "") + len(outcome.payload or "")
    if outcome.expansion:
        size += len(outcome.expansion.plan)
        size += sum(_STEP_BYTES + job_bytes(step.job) for step in outcome.expansion.steps)
    return size


def stage(
    server: Server, script: str, pieces: Sequence[Sequence[object]], **args: Any
) -> dict[str, Any]:
    """Upload the chunks of a list, and return what stands for the list in a script."""
    name = new_id()
    try:
        for number, chunk in enumerate(pieces, 1):
            server.run(script, to_json(chunk), stage=name, number=number, **args)
    except OutOfMemory:
        server.run("abandon", stage=name)
        raise
    return {"stage": name, "chunks": len(pieces)}


def prepared(server: Server, outcome: ClaimOutcome) -> Sequence[object]:
    """An outcome as scripts take it: each step knows its dependents, and many steps are staged."""
    if outcome.verdict is Verdict.SUCCEEDED and not outcome.feedback:
        # Most are, and a plain tuple is quicker to encode.
        return short_success(outcome)
    if not outcome.expansion:
        return outcome
    steps, (after, _) = outcome.expansion.steps, dependents_of(outcome.expansion)
    dependents = ("".join(map("{:06x}".format, positions)) for positions in after)
    items = [(*step, positions) for step, positions in zip(steps, dependents, strict=True)]
    pieces = chunks(items, server.batch, lambda item: job_bytes(item[0]))
    listed = {"items": items} if len(pieces) == 1 else stage(server, "stage_steps", pieces)
    expansion: Any = {**outcome.expansion._asdict(), "steps": listed, "size": len(steps)}
    expansion["only_undos"] = all(step.protection == Protection.ALL for step in steps[:1])
    return outcome._replace(expansion=expansion)
