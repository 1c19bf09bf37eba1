"""What workers do for sends: pair those that their senders could not, and drop the old."""

from collections.abc import Iterator, Sequence

from treadle.model.documents import DocumentChange, DocumentRecord
from treadle.model.time import Micros
from treadle.signals.pairing import pair
from treadle.signals.stored import RECEIPT, SIGNAL, Receipt, Wait, removal
from treadle.stores import Store
from treadle.support.documents import load_document

_BATCH = 200


def review(store: Store, due: Sequence[DocumentRecord], now: Micros) -> None:
    """Deal with receipts that are due. Any number of workers may, at once."""
    if not due:
        return
    receipts = {record: load_document(Receipt, record.body) for record in due}
    lists = list({receipt.channel.waits for receipt in receipts.values()})
    for waiting in store.listed_documents(SIGNAL, lists, 1):
        pair(store, Wait.load(waiting).channel)
    store.change_documents([change for one in receipts.items() for change in _next(*one, now)])


def review_due(store: Store) -> None:
    """Deal with those that are due now."""
    while due := store.due_documents([RECEIPT], 0, _BATCH):
        review(store, due, store.now())
        if len(due) < _BATCH:
            return


def _next(record: DocumentRecord, receipt: Receipt, now: Micros) -> Iterator[DocumentChange]:
    if receipt.expires_at is not None and receipt.expires_at <= now:
        yield removal(SIGNAL, receipt.send)
    later = [at for at in (receipt.expires_at, receipt.kept_until) if at is not None and at > now]
    if later or receipt.kept_until is None:
        yield receipt.saving(record.name, record.revision, later[0] if later else None)
    else:
        yield removal(RECEIPT, record.name, record.revision)
