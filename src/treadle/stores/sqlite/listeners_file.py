"""The file beside a SQLite store in which listeners say where they can be reached.

It has a fixed number of *places*. It begins with a byte for each, which is the channel that the
place's listener wants now, or zero. An `Address` for each follows. Every process maps the file, so
finding that nobody listens takes no system call.

Nothing is locked. A listener checks and rewrites its place every few seconds, which mends any race.
"""

import mmap
import os
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.support import system

_PLACES = 512
_ADDRESS = struct.Struct("<H8sq")
_SIZE = _PLACES * (1 + _ADDRESS.size)
_KEPT_FOR = 10
"""Seconds after which a place that has not been rewritten is free: its listener was killed."""


class Address(NamedTuple):
    port: int
    secret: bytes
    """Each message begins with it, since any program on the machine can send to the port."""


class ListenersFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("r+b") as file:
            self._identity = os.fstat(file.fileno())
            if self._identity.st_size < _SIZE:
                file.seek(0, os.SEEK_END)  # Real zeros: filling a hole later could find no room.
                file.write(bytes(_SIZE - file.tell()))
                file.flush()
            self._map = mmap.mmap(file.fileno(), _SIZE)

    @classmethod
    def create(cls, path: Path, mode: int) -> "ListenersFile":
        """Whoever may use the database may wake its workers, whatever the umask."""
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
            path.chmod(mode)
        return cls(path)

    def is_in_place(self) -> bool:
        if not system.FILES_ARE_FRAGILE:  # There `stat` may not even tell which file it is.
            return True
        try:
            return os.path.samestat(self._path.stat(), self._identity)
        except OSError:
            return False

    def listeners(self, channel: bytes) -> Iterator[Address]:
        place = -1
        while (place := self._map.find(channel, place + 1, _PLACES)) >= 0:
            if address := self.holder(place):
                yield address
            else:
                self._map[place] = 0

    def holder(self, place: int) -> Address | None:
        port, secret, written_at = _ADDRESS.unpack_from(self._map, _offset(place))
        return Address(port, secret) if abs(time.time() - written_at) < _KEPT_FOR else None

    def free_place(self) -> int:
        """A random one, so that listeners which start together seldom clash. It raises if full."""
        return secrets.choice([place for place in range(_PLACES) if not self.holder(place)])

    def hold(self, place: int, address: Address, channel: bytes) -> None:
        self._map[_offset(place) : _offset(place + 1)] = _ADDRESS.pack(*address, int(time.time()))
        self._map[place] = ord(channel)

    def release(self, place: int) -> None:
        self._map[place] = 0
        self._map[_offset(place) : _offset(place + 1)] = bytes(_ADDRESS.size)

    def close(self) -> None:
        self._map.close()


def _offset(place: int) -> int:
    return _PLACES + place * _ADDRESS.size
