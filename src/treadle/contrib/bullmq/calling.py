"""Treadle calls, Node runs.

Each attempt adds a BullMQ job as the only child of a *mailbox*, a parent that nobody runs. BullMQ
copies the child's result or failure into it. The child's own result would not do, since another
job's `removeOnComplete` can delete that before it is read.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from redis import RedisError

from treadle.contrib.bullmq.connection import Connection, old_version_refusal
from treadle.contrib.bullmq.dialects import loose_json, read_progress
from treadle.contrib.bullmq.routes import Route
from treadle.contrib.bullmq.wire import Wire
from treadle.jobs.options import JobOptions
from treadle.jobs.remote import Cancelled, Failed, Look, Pending, RemoteSpec, Returned
from treadle.model.documents import DocumentChange
from treadle.model.exchanges import Claim
from treadle.model.ids import new_id
from treadle.model.records import Document
from treadle.runtime.running import KEPT_LINES
from treadle.serialization.codec import MAX_VALUE
from treadle.serialization.signature import Arguments, Signature
from treadle.stores import Store
from treadle.support.text import clipped

_KIND, _IDENTITY = "bullmq", "identity"
_AT_ONCE, _FIRST_RETRY, _LONGEST_RETRY = 0.001, 0.25, 10.0

_identities: "WeakKeyDictionary[Store, str]" = WeakKeyDictionary()


def mailbox_keys(prefix: str, store: Store) -> str:
    """What the keys of a store's mailboxes start with.

    Each store has a queue of them, or workers would sweep away those of another app. Its name is
    random and is kept in the store, because machines may reach one store by different URLs.
    """
    while store not in _identities:
        if stored := store.documents(_KIND, [_IDENTITY]):
            _identities[store] = stored[0].revision
        else:
            store.change_documents([DocumentChange(_KIND, _IDENTITY, None, new_id(), "{}")])
    return f"{prefix}:treadle-{_identities[store]}:"


class _SendableSignature(Signature):
    """It refuses at `enqueue` what could not be sent later."""

    wire: Wire

    def dump(self, arguments: Arguments, limit: int = MAX_VALUE) -> tuple[Document, Arguments]:
        payload, valid = super().dump(arguments, limit)
        for name, value in valid.items():
            self.wire.write_argument(name, value)
        return payload, valid


class NodeSpec(RemoteSpec):
    """`sent` is told of the store of each call that is under way."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: JobOptions,
        *,
        connection: Connection,
        route: Route,
        node_name: str,
        whole: str | None,
        sent: Callable[[Store], None],
    ) -> None:
        super().__init__(function, options)
        self.signature = signature = _SendableSignature(function, self.name)
        self.wire = signature.wire = Wire(signature, self.name, whole)
        self._connection, self._route, self._sent = connection, route, sent
        self._node_name = node_name

    def new_call_id(self, claim: Claim, store: Store) -> str:
        """The key of its mailbox. A redrive repeats an attempt's number, but never a token."""
        return f"{mailbox_keys(self._route.prefix, store)}treadle-{claim.id}-{claim.token}"

    def look(self, look: Look) -> Returned | Failed | Cancelled | Pending:
        call, route, dialect = look.call, self._route, self._route.dialect
        boxes, _, child = call.id.rpartition(":")
        try:
            reply = self._connection.run(
                "look", boxes=f"{boxes}:", id=child, queue=route.keys, withdraw=look.withdraws,
                job=None if call.sent or look.withdraws else self._job(look),
                first_line=call.lines, most_lines=KEPT_LINES,
            )  # fmt: skip
        except RedisError as error:
            where, cause = self._connection.location, clipped(str(error), 200).rstrip(".")
            call.note = f"cannot reach BullMQ at {where} ({cause}), and keeps trying"
            call.misses += 1
            return Pending(min(_FIRST_RETRY * 2 ** min(call.misses, 10), _LONGEST_RETRY))
        if version := reply.get("old_version"):
            raise old_version_refusal(route.name, version)
        state = reply["state"]
        call.sent, call.lines, call.misses = state != "missing", reply.get("logged", 0), 0
        look.progress = read_progress(reply.get("progress"))
        look.lines = list(map(dialect.read_line, reply.get("lines", ())))
        self._sent(look.store)

        if state == "completed":
            return Returned(self.wire.read_result(reply["result"]))
        if state in ("failed", "removed"):
            reason = reply.get("reason", f"the BullMQ job {child} was removed before it had ended")
            trace = (loose_json(reply.get("traces")) or [""])[-1]
            cancelled = dialect.read_cancellation(reply.get("cancellation"))
            return cancelled or dialect.read_failure(reason, str(trace))
        place = f"the BullMQ queue {route.name!r}, as job {child}"
        if state == "started":
            call.note = f"has been started by a Node worker on {place}"
            return Pending()
        call.note = f"is in {place}, where no Node worker has started it"
        if look.withdraws:
            return Cancelled("")
        # If Redis has lost the call, the next claim sends it again. This one must not, as it may
        # be a stale claim of a job whose mailbox has been closed.
        return Pending(_AT_ONCE if state == "missing" else None)

    def _job(self, look: Look) -> dict[str, object]:
        dialect = self._route.dialect
        return {
            "id": look.claim.id, "token": look.claim.token, "name": self._node_name,
            "data": self.wire.write_data(look.arguments()), "enqiu": dialect.is_enqiu,
            "priority": dialect.write_priority(look.claim.priority),
        }  # fmt: skip
