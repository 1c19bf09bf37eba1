"""Changing documents, with the jobs, events and results that go with the changes."""

from collections.abc import Sequence

from treadle.model.documents import ANY_REVISION, DocumentChange
from treadle.model.states import Phase, State
from treadle.stores.sqlite.enqueue import enqueue
from treadle.stores.sqlite.lifecycle import Lifecycle


def change_all(life: Lifecycle, changes: Sequence[DocumentChange], together: bool) -> list[bool]:
    if not together:
        return [change_all(life, [change], True)[0] for change in changes]
    if any(_revision(life, change) == change.revision for change in changes):
        return [True] * len(changes)
    if allowed := all(_may_make(life, change) for change in changes):
        for change in changes:
            _make(life, change)
    return [allowed] * len(changes)


def _revision(life: Lifecycle, change: DocumentChange) -> object:
    return life.ledger.sql.value("document_revision", change.kind, change.name)


def _may_make(life: Lifecycle, change: DocumentChange) -> bool:
    if change.expected not in (ANY_REVISION, _revision(life, change)):
        return False
    if change.owner is None:
        return True
    if not (owner := life.ledger.find(change.owner)):
        return False
    if change.token is not None and (owner.state, owner.token) != (State.RUNNING, change.token):
        return False
    ready = owner.finished_at is None and owner.phase == Phase.PREPARE and not owner.blockers
    return change.result is None or ready


def _make(life: Lifecycle, change: DocumentChange) -> None:
    sql = life.ledger.sql
    if change.body is None:
        sql.run("drop_document", change.kind, change.name)
    else:
        back = sql.value("next_position") if change.list_name is not None else None
        sql.run(
            "save_document", kind=change.kind, name=change.name, revision=change.revision,
            due_at=change.due_at, owner=change.owner, list_name=change.list_name,
            position=change.position, back=back, body=change.body,
        )  # fmt: skip
    life.ledger.events += change.events
    if change.jobs:
        enqueue(life, change.jobs)
    if change.owner and change.result is not None:
        life.succeed(life.ledger[change.owner], change.result)
    if change.owner and change.deaths:
        owner = life.ledger[change.owner]
        owner.crashes, owner.suspicion = change.deaths
        life.ledger.touch(owner)
    life.flush()
