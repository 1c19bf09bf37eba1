"""The store of a child process, whose operations are done by its worker."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from threading import Event
from typing import Any, TypeVar, cast

from treadle.model.documents import DocumentChange
from treadle.model.records import NewJob
from treadle.stores import Store
from treadle.stores.contract import Opener, Writer
from treadle.stores.listener import Hear
from treadle.stores.transfer import Transfer

F = TypeVar("F", bound=Callable[..., Any])


def _remote(operation: F) -> F:
    """A method with the contract's own signature, which asks the worker to do the operation."""

    def ask(self: "RemoteStore", *args: object, **kwargs: object) -> Any:
        return self._ask(operation.__name__, *args, **kwargs)

    return cast(F, ask)


class RemoteStore(Store):
    """Arguments and results are pickled. What cannot be, such as a connection, stays with `own`,
    the store that the child's import of the app made."""

    def __init__(self, ask: Callable[..., Any], own: Store, location: str) -> None:
        self.location = location
        self.address = own.address if own.location == location else ""
        self._ask = ask
        self._own = own

    def enqueue_within(self, connection: object, jobs: Sequence[NewJob]) -> Any:
        return self._own.enqueue_within(connection, jobs)

    def create_documents_within(self, connection: object, changes: Sequence[DocumentChange]) -> Any:
        return self._own.create_documents_within(connection, changes)

    def listen(self, wake: Callable[[], None], idle: Event | None = None) -> Callable[[], None]:
        return self._own.listen(wake, idle)

    def watch(self, hear: Hear) -> Callable[[], None]:
        """The child's own import of the app may name another store than its worker uses."""
        return self._own.watch(hear) if self._own.location == self.location else lambda: None

    def is_held_by_this_thread(self) -> bool:
        return False

    def standby(self) -> None:
        return None

    def opener(self) -> Opener | None:
        """No other process can open this store, which is reached through the child's pipe."""
        return None

    def writing_through(self, writer: Writer) -> AbstractContextManager[None]:
        return nullcontext()

    def transfer(self) -> Transfer:
        return self._own.transfer()

    @property
    def native(self) -> Any:
        return self._own.native

    def close(self) -> None:
        self._own.close()

    enqueue = _remote(Store.enqueue)
    enqueue_promptly = _remote(Store.enqueue_promptly)
    require_durable = _remote(Store.require_durable)
    cancel_many = _remote(Store.cancel_many)
    wake = _remote(Store.wake)
    redrive_many = _remote(Store.redrive_many)
    reschedule = _remote(Store.reschedule)
    drain = _remote(Store.drain)
    exchange = _remote(Store.exchange)
    why_full = _remote(Store.why_full)
    fire_timers = _remote(Store.fire_timers)
    heartbeat = _remote(Store.heartbeat)
    renew = _remote(Store.renew)
    mark_stopping = _remote(Store.mark_stopping)
    retire = _remote(Store.retire)
    rescue = _remote(Store.rescue)
    acquire = _remote(Store.acquire)
    release = _remote(Store.release)
    now = _remote(Store.now)
    get = _remote(Store.get)
    endings = _remote(Store.endings)
    find = _remote(Store.find)
    scan = _remote(Store.scan)
    count_steps = _remote(Store.count_steps)
    find_steps = _remote(Store.find_steps)
    ahead = _remote(Store.ahead)
    counts = _remote(Store.counts)
    activity = _remote(Store.activity)
    activity_by_name = _remote(Store.activity_by_name)
    last_finished = _remote(Store.last_finished)
    longest_waiting = _remote(Store.longest_waiting)
    ids_starting = _remote(Store.ids_starting)
    gates = _remote(Store.gates)
    limit_settings = _remote(Store.limit_settings)
    backlogs = _remote(Store.backlogs)
    first_in_line = _remote(Store.first_in_line)
    set_limits = _remote(Store.set_limits)
    workers = _remote(Store.workers)
    queues = _remote(Store.queues)
    events = _remote(Store.events)
    output = _remote(Store.output)
    pause_queue = _remote(Store.pause_queue)
    limit_queue = _remote(Store.limit_queue)
    documents = _remote(Store.documents)
    due_documents = _remote(Store.due_documents)
    listed_documents = _remote(Store.listed_documents)
    change_documents = _remote(Store.change_documents)
    delete = _remote(Store.delete)
    prune = _remote(Store.prune)
    trim = _remote(Store.trim)
    migrate = _remote(Store.migrate)
    migration_sql = _remote(Store.migration_sql)
