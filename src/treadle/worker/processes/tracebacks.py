"""Carrying an exception and its stack from a child process to its worker's log handlers.

The exception is not pickled: many classes do not survive that, and no traceback does.
"""

import os
import re
from collections.abc import Iterator, Sequence
from traceback import walk_tb
from types import FunctionType, TracebackType
from typing import NamedTuple

from treadle.model.failures import describe_one, look_alike, users_frames
from treadle.support.errors import ErrorInfo

_MOST_ERRORS = 50
"""Of the causes and group members that travel with an error."""
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_ESCAPE = re.compile(r"\\(x[a-f][0-9a-f]|u(?!d[89a-f])[0-9a-f]{4}|U000[0-9a-f]{5})")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    module: str | None = None


class PackedError(NamedTuple):
    info: ErrorInfo
    frames: Sequence[Frame]
    notes: Sequence[str]
    cause: "PackedError | None"
    context: "PackedError | None"
    members: Sequence["PackedError"]

    def unpack(self) -> BaseException:
        error = look_alike(self.info, [member.unpack() for member in self.members])
        # These go round any `__setattr__`, which a frozen dataclass has.
        for name, linked in (("__context__", self.context), ("__cause__", self.cause)):
            if linked:
                BaseException.__setattr__(error, name, linked.unpack())
        if self.notes:
            BaseException.__setattr__(error, "__notes__", list(self.notes))
        return error.with_traceback(_traceback(self.frames))


def pack(error: BaseException | None, seen: set[int] | None = None) -> PackedError | None:
    seen = set() if seen is None else seen
    if error is None or id(error) in seen or len(seen) >= _MOST_ERRORS:
        return None
    seen.add(id(error))
    frames = [
        Frame(at.f_code.co_filename, line or 0, at.f_code.co_name, at.f_globals.get("__name__"))
        for at, line in walk_tb(users_frames(error.__traceback__))
    ]
    info, members = describe_one(error), []
    if isinstance(error, BaseExceptionGroup):
        info = ErrorInfo(info.type, error.message, "", info.bases)
        members = [packed for member in error.exceptions if (packed := pack(member, seen))]
    cause = pack(error.__cause__, seen)
    context = None if error.__suppress_context__ else pack(error.__context__, seen)
    given = vars(error).get("__notes__")  # `getattr` would run the error's own `__getattr__`.
    notes = [note for note in given if type(note) is str] if isinstance(given, list) else []
    return PackedError(info, frames, notes, cause, context, members)


def readable_dump(dump: str) -> str:
    """`faulthandler` writes only ASCII, so this puts the other characters back."""

    def unescaped(text: str) -> str:
        return _ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)), text)

    def frame(found: re.Match[str]) -> str:
        file, line, function = found.groups()
        # It does not escape backslashes, so a Windows folder such as `xfer` looks like an escape.
        file = file if os.access(file, os.F_OK) else unescaped(file)
        return f'File "{file}", line {line} in {unescaped(function)}'

    return _DUMPED_FRAME.sub(frame, dump)


def dumped_traceback(dump: str) -> TracebackType | None:
    """From lines that `faulthandler` wrote, outermost first."""
    found = _DUMPED_FRAME.findall(dump)
    return _traceback([Frame(file, int(line), function) for file, line, function in found])


def _traceback(frames: Sequence[Frame]) -> TracebackType | None:
    """Python cannot make a bare frame, but a generator that has not started has one."""
    traceback = None
    for file, line, function, module in reversed(frames):
        code = _blank.__code__.replace(co_filename=file, co_name=function, co_qualname=function)
        frame = FunctionType(code, {"__name__": module or ""})().gi_frame
        traceback = TracebackType(traceback, frame, -1, line)
    return traceback


def _blank() -> Iterator[None]:
    yield
