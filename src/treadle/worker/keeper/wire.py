"""How a write and its answer cross between a worker and its keeper."""

import pickle
import socket
import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, TypeAlias

from treadle.model.exchanges import Exchanged, Scope

Answer: TypeAlias = tuple[Any, Exception | None]
"""What a write returned, and what it raised."""


class Channel:
    """One end of a socket, over which one write at a time is asked for and answered.

    Messages are pickled straight to and from the socket, so that a batch of large documents is
    never copied whole. After any error the channel is of no more use.
    """

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._incoming = connected.makefile("rb")
        self._scope = Scope(frozenset())
        """The last that crossed. One may have thousands of names, so only its changes are sent."""

    def send_request(self, operation: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        packed = [self._changes(x) if isinstance(x, Scope) else _packed(x) for x in args]
        self._send((operation, packed, kwargs))

    def read_request(self) -> tuple[str, list[Any], dict[str, Any]]:
        operation, packed, kwargs = _RequestReader(self._incoming).load()
        args = [self._changed(x) if isinstance(x, _ScopeChanges) else x for x in packed]
        return operation, args, kwargs

    def send_answer(self, result: object, error: Exception | None = None) -> None:
        if isinstance(result, Exchanged):
            result = Exchanged._make(map(_packed, result))
        self._send((_packed(result), error))

    def read_answer(self) -> Answer:
        answer: Answer = pickle.load(self._incoming)
        return answer

    def is_readable(self) -> bool:
        """Whether an answer has begun to arrive, or the other end has closed."""
        self._socket.setblocking(False)
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        finally:
            self._socket.setblocking(True)
        return True

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()

    def _send(self, message: object) -> None:
        pickle.dump(message, SimpleNamespace(write=self._socket.sendall))

    def _changes(self, scope: Scope) -> "_ScopeChanges":
        fields = zip(Scope._fields, scope, self._scope, strict=True)
        self._scope = scope
        return _ScopeChanges({field: new for field, new, old in fields if new is not old})

    def _changed(self, changes: "_ScopeChanges") -> Scope:
        if changes:
            self._scope = self._scope._replace(**changes)
        return self._scope


class _ScopeChanges(dict[str, Any]):
    """The fields of a scope that differ from those of the last."""


class _RequestReader(pickle.Unpickler):
    @staticmethod
    @cache
    def find_class(module: str, name: str) -> Any:
        """The keeper never imports the user's modules, as a script would run again."""
        package = module.partition(".")[0]
        if package != "treadle" and package not in sys.stdlib_module_names:
            raise pickle.UnpicklingError(module)
        return attrgetter(name)(import_module(module))


class _Records:
    """Named tuples of one type. They pickle several times faster as plain ones."""

    def __init__(self, records: list[Any]) -> None:
        self._records = records

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (type(self._records[0]), list(map(tuple, self._records)))


def _packed(value: Any) -> Any:
    records = isinstance(value, list) and value and isinstance(value[0], tuple)
    return _Records(value) if records and len(set(map(type, value))) == 1 else value


def _unpacked(kind: type[tuple[Any, ...]], rows: list[tuple[Any, ...]]) -> list[Any]:
    return list(map(partial(tuple.__new__, kind), rows))
