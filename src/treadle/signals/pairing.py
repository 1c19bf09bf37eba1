"""Giving sends to waiting steps, oldest first on both sides.

One commit deletes the send and gives the step its result, and the store refuses it if the step has
ended. So a send is taken at most once, and never by a step that was cancelled or has timed out.

Whoever adds a send or a wait pairs *after* storing it, so of two that race, one sees the other. If
a step's worker dies in between, the step is claimed again. If a sender does, its receipt is due.
"""

from collections.abc import Sequence
from dataclasses import replace

from treadle.events.bus import announce
from treadle.model.documents import DocumentChange, DocumentRecord
from treadle.model.records import StoredEvent
from treadle.model.states import FINISHED, Kind, State
from treadle.signals.names import step_name
from treadle.signals.stored import SIGNAL, Channel, Send, Wait, removal
from treadle.stores import Store

_PAGE = 200


def firsts(store: Store, channel: Channel) -> tuple[DocumentRecord | None, DocumentRecord | None]:
    """The oldest send and the oldest wait."""
    lists = [channel.sends, channel.waits]
    found = {record.list_name: record for record in store.listed_documents(SIGNAL, lists, 1)}
    return found.get(lists[0]), found.get(lists[1])


def pair(store: Store, channel: Channel) -> None:
    """Go on until the key has no send or no wait."""
    refused = None
    while True:
        sent, waiting = firsts(store, channel)
        if not (sent and waiting):
            return
        send, wait = Send.load(sent), Wait.load(waiting)
        taking = removal(SIGNAL, sent.name, sent.revision)
        if send.expires_at is not None and send.expires_at < wait.ready_at:
            store.change_documents([taking])
        elif is_late(send, wait) or refused == (sent, waiting):
            unlist(store, [waiting])
        elif not give(store, send, waiting, taking):
            # Somebody else was first, or the step has ended. If the same two come again, it has.
            refused = sent, waiting
            _unlist_ended(store, channel)


def is_late(send: Send, wait: Wait) -> bool:
    """A step's timeout holds even while no worker runs to skip the step."""
    return wait.deadline is not None and wait.deadline < send.sent_at


def give(
    store: Store,
    send: Send,
    waiting: DocumentRecord,
    along: DocumentChange,
    *,
    new_work: bool = False,
) -> bool:
    """Finish a waiting step with the send's value, and make the change `along`; or do neither."""
    wait = replace(Wait.load(waiting), served_at=waiting.position, retention=send.retention)
    finishing = wait.saving(waiting.name, waiting.revision)._replace(result=send.value)
    given = all(store.change_documents([along, finishing], together=True, new_work=new_work))
    if given:
        name = step_name(send.channel.signal)
        announce([StoredEvent(State.SUCCEEDED, Kind.JOB, waiting.name, name, 0, wait.root)])
    return given


def unlist(store: Store, waits: Sequence[DocumentRecord]) -> None:
    """These take no send from now on, unless they have already."""
    if waits:
        store.change_documents([Wait.load(one).saving(one.name, one.revision) for one in waits])


def _unlist_ended(store: Store, channel: Channel) -> None:
    """A cancel knows nothing of signals, so it leaves its steps' waits in their lists."""
    waits = {one.name: one for one in store.listed_documents(SIGNAL, [channel.waits], _PAGE)}
    steps = store.endings(list(waits), 0)
    unlist(store, [waits[step.id] for step in steps if step.state in FINISHED])
