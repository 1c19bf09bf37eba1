"""A job's checkpoint: one document, which the job owns and only its current claim can replace."""

import threading
from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any

from pydantic_core import from_json

from treadle.events.logs import logger
from treadle.model.documents import ANY_REVISION, DocumentChange
from treadle.model.exchanges import Claim
from treadle.model.ids import new_id
from treadle.model.records import Document
from treadle.model.states import SUSPECT_FROM
from treadle.runtime.running import RunningJob
from treadle.runtime.waiting import Wait
from treadle.serialization.inference import dump_unannotated, load_as
from treadle.serialization.values import Unfit
from treadle.stores import Store
from treadle.support.errors import InvalidArguments, JobCancelled, StoreUnavailable

KIND = "checkpoint"
_lock = threading.Lock()


def stored_checkpoint(store: Store, job_id: str) -> Document | None:
    return next((found.body for found in store.documents(KIND, [job_id])), None)


def dump_checkpoint(value: object) -> Document:
    try:
        return dump_unannotated(value)
    except Unfit as unfit:
        raise InvalidArguments(f"the checkpoint was not stored: {unfit.within('value')}") from None


def load_checkpoint(document: Document, annotation: Any) -> Any:
    try:
        return load_as(annotation, document)
    except Unfit as unfit:
        name = annotation.__name__ if isinstance(annotation, type) else annotation
        raise InvalidArguments(
            f"the job's checkpoint does not fit {name}: {unfit}; restore it as the type that was "
            "stored, or drop it with redrive(restart=True)"
        ) from None


def checkpoints_of(job: RunningJob) -> "Checkpoints | None":
    """`None` in a plain call of the function, which stores nothing."""
    with _lock:
        if job.claim and job.store and not job.checkpoints:
            job.checkpoints = Checkpoints(job, job.claim, job.store)
    found: Checkpoints | None = job.checkpoints
    return found


class Checkpoints:
    """The writes and reads of one execution. Each waits out an outage, until the job must stop."""

    def __init__(self, job: RunningJob, claim: Claim, store: Store) -> None:
        self._job, self._claim, self._store = job, claim, store
        self._writing = threading.Lock()
        self._numbers = count(1)
        self._written = 0
        self._warned = False

    def write(self, body: Document) -> Wait[list[bool]]:
        claim, number = self._claim, next(self._numbers)
        change = DocumentChange(
            KIND, claim.id, ANY_REVISION, new_id(), body, owner=claim.id, token=claim.token
        )

        def attempt() -> bool:
            # A job that resumes from here does not emit again what it emitted before.
            self._job.flush_output()
            # A cancelled `acheckpoint` leaves its write running, which must not undo a later one.
            with self._writing:
                if number > self._written and not self._save(change, body):
                    raise JobCancelled(
                        f"the checkpoint of {claim.name} ({claim.id}) was not stored: the job was "
                        "cancelled, or this attempt has lost its claim; let the attempt end"
                    )
                self._written = max(self._written, number)
            return True

        return self._persist(attempt)

    def _save(self, change: DocumentChange, body: Document) -> bool:
        """A new checkpoint shows progress, so it lowers the counts of deaths that lead to
        `WorkerLost`. The checkpoint with which the execution began puts them back."""
        claim = self._claim
        if claim.crashes or claim.suspicion:
            # A suspect stays one, since it may still be what kills its workers.
            cleared = 0, min(claim.suspicion, SUSPECT_FROM)
            stuck = _is_alike(body, self._began_with)
            change = change._replace(deaths=(claim.crashes, claim.suspicion) if stuck else cleared)
        return self._store.change_documents([change])[0]

    @cached_property
    def _began_with(self) -> Document:
        return stored_checkpoint(self._store, self._claim.id) or ""

    def read(self) -> Wait[list[Document | None]]:
        return self._persist(lambda: stored_checkpoint(self._store, self._claim.id))

    def _persist(self, attempt: Callable[[], Any]) -> Wait[list[Any]]:
        def look() -> list[Any]:
            try:
                return [attempt()]  # In a list, because `None` would mean "not yet".
            except StoreUnavailable as error:
                if self._job.cancelled:
                    raise JobCancelled(f"the job was stopped while it waited: {error}") from None
                if not self._warned:
                    self._warned = True
                    logger.warning("the checkpoint of job %s waits: %s", self._claim.id, error)
                raise

        return Wait(look, timeout=None, explain=lambda: "the store is unavailable")


def _is_alike(one: Document, other: Document) -> bool:
    """Order does not count, as each process writes a set in its own."""
    return len(one) == len(other) and _unordered(from_json(one)) == _unordered(from_json(other))


def _unordered(node: Any) -> str:
    if isinstance(node, dict):
        return ",".join(sorted(f"{key!r}:({_unordered(part)})" for key, part in node.items()))
    if isinstance(node, list):
        return ",".join(sorted(f"({_unordered(part)})" for part in node))
    return repr(node)
