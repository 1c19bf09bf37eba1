"""Putting a send into the store."""

import inspect
from contextlib import suppress
from typing import Any

from treadle.jobs.keys import digest
from treadle.model.documents import DocumentChange
from treadle.model.records import Document
from treadle.model.time import DAY, HOUR, Micros
from treadle.signals.pairing import firsts, give, is_late, pair
from treadle.signals.stored import Channel, Receipt, Send, Wait
from treadle.stores import Store
from treadle.support.documents import as_json
from treadle.support.errors import StoreUnavailable
from treadle.support.offloading import offload


class Sending:
    """A value on its way to a key. It is a `transactions.Write`."""

    def __init__(
        self,
        channel: Channel,
        value: Document,
        retention: Micros | None,
        idempotency_key: str | None,
    ) -> None:
        self._channel = channel
        self._value = value
        self._retention = retention
        self._idempotency_key = idempotency_key
        self.now: Micros | None = None
        """The store's time for `join`, if a caller that must not block has read it beforehand."""
        self.was_repeat = False
        """After `commit`, whether its idempotency key had been used, so that nothing was sent."""

    def commit(self, store: Store) -> None:
        send = self._send(store.now())
        sent, waiting = firsts(store, self._channel)
        if waiting and not sent and not is_late(send, Wait.load(waiting)):
            # The usual case takes one commit, and the send itself is never stored.
            receipt = receipt_for(send, self._idempotency_key, is_given=True)
            if give(store, send, waiting, receipt, new_work=True):
                return
        stored = store.change_documents(self._creations(send), together=True, new_work=True)
        self.was_repeat = not all(stored)
        with suppress(StoreUnavailable):  # It is stored, so a worker will pair it.
            pair(store, self._channel)

    async def acommit(self, store: Store) -> None:
        await offload(self.commit, store)

    def join(self, store: Store, connection: object) -> Any:
        """A worker pairs it after the commit, since pairing would lock a run until then."""
        send = self._send(self.now or store.now())
        writing = store.create_documents_within(connection, self._creations(send))
        return writing if inspect.isawaitable(writing) else None

    def _send(self, now: Micros) -> Send:
        return Send(self._channel, self._value, now, self._retention)

    def _creations(self, send: Send) -> list[DocumentChange]:
        return [receipt_for(send, self._idempotency_key), send.creation()]


def receipt_for(
    send: Send, idempotency_key: str | None = None, *, is_given: bool = False
) -> DocumentChange:
    """The creation of a send's receipt, which is refused if the send is a repeat."""
    kept_until: Micros | None
    if idempotency_key is None:  # It need only outlast the store's own repeats.
        name, kept_until = send.name, send.sent_at + HOUR
    else:
        name = f"key:{digest(as_json([send.channel.signal, idempotency_key]))}"
        kept_until = None if send.retention is None else send.sent_at + max(send.retention, DAY)
    receipt = Receipt(send.channel, send.name, None if is_given else send.expires_at, kept_until)
    return receipt.saving(name, None, kept_until if is_given else send.sent_at)
