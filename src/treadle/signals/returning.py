"""Taking sends back from steps that are about to be replaced."""

from collections.abc import Iterator, Sequence

from treadle.model.documents import ANY_REVISION, DocumentChange
from treadle.model.exchanges import Claim
from treadle.model.ids import new_id, step_id
from treadle.model.records import Ending
from treadle.model.states import Kind, State
from treadle.model.time import DAY
from treadle.signals.names import is_signal
from treadle.signals.pairing import pair
from treadle.signals.sending import receipt_for
from treadle.signals.stored import SIGNAL, Send, Wait, removal
from treadle.stores import Store
from treadle.support.batching import batches

FRONT = -(2**50)
"""Added to a position, it puts a document ahead of all that the store has placed."""
_RESTART = "signal-restart"
"""The kind of a document that marks an expansion whose sends are being returned."""
_PAGE = 1000


def return_sends(store: Store, steps: Sequence[Ending]) -> None:
    """Return to the front of their keys the sends that these steps, and any below them, took.

    It is safe to repeat. Call it just before the steps are deleted or replaced, since what a step
    took is known only while the step exists.
    """
    _return(store, [*_signal_steps(steps), *_below(store, _runs(steps))])


def begin_restart(store: Store, run: Claim) -> bool:
    """Return the sends of all the steps of a run that starts again. False if the claim is lost.

    The new steps are stored in a later commit, which a cancel can prevent. So the old ones are
    first marked as replaced, or a redrive could resume them with values that were given back.
    """
    if not (ids := list(_below(store, [run.id]))):
        return True
    old = run.expansion_id or ""
    still_claimed = removal(_RESTART, run.id)._replace(owner=run.id, token=run.token)
    mark = DocumentChange(_RESTART, old, ANY_REVISION, new_id(), "null", owner=step_id(old, 0))
    if marked := all(store.change_documents([still_claimed, mark], together=True)):
        _return(store, ids)
    return marked


def has_begun_restart(store: Store, run: Claim) -> bool:
    """Whether a run that is to be resumed must start again instead."""
    return bool(store.documents(_RESTART, [run.expansion_id or ""]))


def _return(store: Store, ids: Sequence[str]) -> None:
    channels = set()
    for page in batches(ids, _PAGE):
        for record in store.documents(SIGNAL, page):
            wait = Wait.load(record)
            for step in store.endings([record.name]):
                # The new step may take long to become ready, however short the retention is.
                retention = None if wait.retention is None else max(wait.retention, DAY)
                send = Send(wait.channel, step.result or "null", store.now(), retention)
                # Waits were served in the order of their positions, so their sends keep theirs.
                creation = send.creation(FRONT + (wait.served_at or 0))
                changes = [removal(SIGNAL, step.id, record.revision), receipt_for(send), creation]
                store.change_documents(changes, together=True)
                channels.add(wait.channel)
    for channel in channels:
        pair(store, channel)


def _signal_steps(steps: Sequence[Ending]) -> list[str]:
    return [step.id for step in steps if is_signal(step.name) and step.state == State.SUCCEEDED]


def _runs(steps: Sequence[Ending]) -> list[str]:
    return [step.id for step in steps if step.kind != Kind.JOB]


def _below(store: Store, runs: list[str]) -> Iterator[str]:
    """The signal steps, at any depth, that took a send."""
    if not (runs and any(is_signal(count.name) for count in store.counts())):
        return  # This spares an app that has no signals a walk through all its nested runs.
    while runs:
        for run in store.get([runs.pop()]):
            for page in batches(range(run.size), _PAGE):
                steps = store.endings([step_id(run.expansion_id or "", at) for at in page], 0)
                if run.kind == Kind.EACH and not _runs(steps):  # Its items are all plain jobs.
                    break
                yield from _signal_steps(steps)
                runs += _runs(steps)
