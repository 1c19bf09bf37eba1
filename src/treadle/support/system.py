"""All that must differ between Windows and POSIX systems. No other module asks which this is.

Both halves define the same names, and the POSIX half describes them. A *handle* is the number by
which a process inherits something: a file descriptor, or one of Windows' handles. Every
keeper loads this module, so what a keeper does not need is imported where it is used.
"""

import faulthandler
import os
import select
import shlex
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from io import FileIO, TextIOWrapper
from typing import IO, Any, TypeAlias
from weakref import WeakSet

Passed: TypeAlias = Sequence[socket.socket | int]
"""Sockets and handles for a new process."""


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # The program may have set a default timeout.
        if sys.platform == "win32":  # There it is TCP, which would hold back a message's last part.
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair


def wait_for_socket(handle: int, seconds: float, *, writing: bool) -> bool:
    """Whether it has become readable, or with `writing` either that or writable."""
    # `poll` takes a descriptor of any number, but Windows lacks it and eventlet removes it.
    if sys.platform != "win32" and hasattr(select, "poll"):
        poll = select.poll()
        poll.register(handle, select.POLLIN | select.POLLOUT * writing)
        return bool(poll.poll(seconds * 1000))
    return any(select.select([handle], [handle] * writing, [handle], seconds))


def share_bytes(descriptor: int, span: tuple[int, int]) -> None:
    """Hold a shared lock on these bytes. Only Linux ties such a lock to a descriptor."""
    if sys.platform == "linux":
        request = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, *span, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)


def holder_of_bytes(descriptor: int, span: tuple[int, int]) -> int | None:
    """The process that has locked these bytes, if the system tells."""
    process = 0
    if sys.platform == "linux":
        request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *span, 0)
        *_, process = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, request))
    return process if process > 0 else None


if sys.platform != "win32":
    import fcntl

    _FLOCK = struct.Struct("hhqqi0q")
    """Linux's `struct flock`: type, whence, start, length and process."""

    STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
    SIGNAL_CHECK = 0.5
    """Seconds for which the main thread may wait on a lock without looking for signals. One that
    the kernel gives to another thread does not end such a wait, and on Windows none does."""
    DEEPEST_VALUE = 100
    """The levels to which a value may nest."""
    FILES_ARE_FRAGILE = True
    """Whether closing any descriptor of a file drops its locks, and an open file can be deleted."""

    at_fork = os.register_at_fork

    def allow_any_output() -> None:
        """Have standard output and error take all text, where by default they would not."""

    def quoted(word: str) -> str:
        """A word as it must be typed in the system's shell."""
        return shlex.quote(word)

    def has_lost_backslash(path: str) -> bool:
        """Whether a separator in the path must have been read as an escape, such as a tab's."""
        return False

    def try_lock(descriptor: int) -> bool:
        """Take a lock on a file, unless another descriptor has it. It hinders no read or write."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def send_socket(door: socket.socket, sent: socket.socket, pid: int) -> None:
        """Give a socket to the process at the other end of `door`."""
        socket.send_fds(door, [b"."], [sent.fileno()])

    def receive_socket(door: socket.socket) -> socket.socket | None:
        """`None` once the other end has closed."""
        while (received := socket.recv_fds(door, 1, 1))[0]:
            if received[1]:  # At its limit on open files, a process gets none.
                return socket.socket(fileno=received[1][0])
        return None

    _lifelines: WeakSet[FileIO] = WeakSet()
    """This process's ends of the pipes whose closing kills a tied group."""

    def _drop_lifelines() -> None:
        """A process that a job forks would keep the groups running after their worker's death."""
        for lifeline in list(_lifelines):
            lifeline.close()

    at_fork(after_in_child=_drop_lifelines)

    class ProcessGroup(subprocess.Popen[bytes]):
        """A new Python process, and all that it starts. The terminal's Ctrl-C does not reach them.

        The process gets what is `passed`, and must call `lead_group` with the same `tied`. A tied
        group is killed when this process ends, however that happens.
        """

        def __init__(self, arguments: Sequence[str], passed: Passed, *, tied: bool) -> None:
            handles = [x if isinstance(x, int) else x.fileno() for x in passed]
            self._killed, self._lifeline, stdin = False, None, subprocess.DEVNULL
            with ExitStack() as kept, ExitStack() as given:
                if tied:
                    stdin, ours = os.pipe()
                    given.callback(os.close, stdin)
                    self._lifeline = kept.enter_context(FileIO(ours, "w"))
                    _lifelines.add(self._lifeline)
                command = [sys.executable, *arguments]
                super().__init__(command, stdin=stdin, pass_fds=handles, start_new_session=True)
                kept.pop_all()

        def kill_all(self) -> None:
            """Kill the process and all that it started, in its process group or out of it."""
            for pid in _descendants(self.pid) if self.poll() is None else ():
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            # The group's id cannot be reused while it has a member, such as its guard.
            if not self._killed:
                self._killed = True
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
            self.wait()
            if self._lifeline:
                self._lifeline.close()

    def _descendants(pid: int) -> list[int]:
        """Empty where there is no `/proc`."""
        from pathlib import Path

        found = [pid]
        for parent in found:
            with suppress(OSError):
                for listing in Path(f"/proc/{parent}/task").glob("*/children"):
                    found += map(int, listing.read_bytes().split())
        return found[1:]

    _guards: list[subprocess.Popen[bytes]] = []

    def lead_group(*, tied: bool) -> None:
        """What the first process of a `ProcessGroup` does before it runs users' code."""
        if tied:
            # Standard input is the lifeline. When its other end closes, this guard kills the group.
            # A thread could not, behind a job that holds the GIL.
            _guards.append(subprocess.Popen(["/bin/sh", "-c", "read _; kill -s KILL 0"]))
            with FileIO(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)

    def is_orphan(parent: int) -> bool:
        """Whether the parent has died, though a fork of it may still have its sockets open."""
        return os.getppid() != parent

    def passed_socket(handle: int) -> socket.socket:
        """Take the sockets in the order in which they were passed."""
        os.set_inheritable(handle, False)
        return socket.socket(fileno=handle)

    def send_stop_signal(process: ProcessGroup, line: socket.socket) -> None:
        """The process must answer each byte from `line` with `raise_stop_signal`."""
        process.terminate()

    def raise_stop_signal() -> None:
        os.kill(os.getpid(), signal.SIGTERM)

    def passed_pipe(handle: int) -> Any:
        """One end of a `multiprocessing.Pipe`."""
        from multiprocessing.connection import Connection

        os.set_inheritable(handle, False)
        return Connection(handle)

    def handle_of(file: IO[bytes]) -> int:
        return file.fileno()

    def offer_stacks(handle: int) -> Callable[[float | None], None]:
        """Let `read_stacks` see where this process is, even deep in C with the GIL held.

        Call the result with the seconds after which that may be wanted, or `None` for never.
        """
        os.set_inheritable(handle, False)
        faulthandler.register(signal.SIGUSR2, handle)
        return lambda seconds: None

    def ask_for_stacks(process: ProcessGroup) -> None:
        process.send_signal(signal.SIGUSR2)

    def read_stacks(file: IO[bytes]) -> bytes:
        """As much as the process has written so far."""
        return os.pread(file.fileno(), 2**16, 0)

else:
    import ctypes
    import msvcrt

    STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGBREAK]
    SIGNAL_CHECK = 0.05
    DEEPEST_VALUE = 90  # Here pydantic stops short of 100.
    FILES_ARE_FRAGILE = False

    def at_fork(**hooks: Callable[[], object]) -> None:
        pass

    def allow_any_output() -> None:
        """Python writes to a file or a pipe in the code page, which lacks most characters."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, TextIOWrapper) and not os.environ.get("PYTHONIOENCODING"):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)

    def quoted(word: str) -> str:
        plain = shlex.quote(word.replace("\\", "/").replace("~", "/"))[0] != "'"
        # The space has the word quoted, and cmd and PowerShell both take double quotes.
        return word if plain else '"' + subprocess.list2cmdline([f" {word}"])[2:]

    def has_lost_backslash(path: str) -> bool:
        return any(character < " " for character in path)  # No name may have one of these.

    def try_lock(descriptor: int) -> bool:
        try:
            _lock_far_byte(descriptor, msvcrt.LK_NBLCK)
        except PermissionError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        _lock_far_byte(descriptor, msvcrt.LK_UNLCK)

    def _lock_far_byte(descriptor: int, mode: int) -> None:
        os.lseek(descriptor, 2**31 - 2, os.SEEK_SET)
        msvcrt.locking(descriptor, mode, 1)

    _SHARED_SOCKET_SIZE = 628
    """That of a `WSAPROTOCOL_INFOW`."""

    def send_socket(door: socket.socket, sent: socket.socket, pid: int) -> None:
        door.sendall(sent.share(pid))

    def receive_socket(door: socket.socket) -> socket.socket | None:
        with suppress(ConnectionError):
            if shared := door.recv(_SHARED_SOCKET_SIZE, socket.MSG_WAITALL):
                return socket.fromshare(shared)
        return None

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _EXTENDED_LIMITS = 9
    _KILL_ON_CLOSE = struct.pack("qqI2NIN2I6Q4N", 0, 0, 0x2000, *[0] * 16)
    """A `JOBOBJECT_EXTENDED_LIMIT_INFORMATION` with only `JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE`."""

    def _call(function: str, *arguments: Any) -> int:
        """A handle has 32 bits that count, so ctypes' default of `int` serves for one."""
        if not (result := getattr(_kernel, function)(*arguments)):
            raise ctypes.WinError(ctypes.get_last_error())
        return int(result)

    class ProcessGroup(subprocess.Popen[bytes]):
        """A job object holds the processes. Windows closes its handle when this process ends."""

        def __init__(self, arguments: Sequence[str], passed: Passed, *, tied: bool) -> None:
            handles = [x for x in passed if isinstance(x, int)]
            self._job = subprocess.Handle(_call("CreateJobObjectW", None, None))  # type: ignore[attr-defined]
            if tied:
                limits = (_EXTENDED_LIMITS, _KILL_ON_CLOSE, len(_KILL_ON_CLOSE))
                _call("SetInformationJobObject", self._job, *limits)
            for handle in handles:
                os.set_handle_inheritable(handle, True)
            # A virtual environment's python.exe only starts the real one, which has another id.
            super().__init__(
                [getattr(sys, "_base_executable", sys.executable), *arguments],
                env=os.environ | {"__PYVENV_LAUNCHER__": sys.executable},
                stdin=subprocess.PIPE,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            assert self.stdin
            try:
                with self.stdin:
                    _call("AssignProcessToJobObject", self._job, self._handle)  # type: ignore[attr-defined]
                    # A socket cannot be inherited reliably, so it is shared, through the input.
                    for each in passed:
                        if isinstance(each, socket.socket):
                            self.stdin.write(each.share(self.pid))
            except OSError:
                self.kill()
                raise

        def kill_all(self) -> None:
            _call("TerminateJobObject", self._job, 1)
            self.wait()

    def lead_group(*, tied: bool) -> None:
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)  # Ctrl-Break reaches every group.
        STOP_SIGNALS.remove(signal.SIGBREAK)

    def is_orphan(parent: int) -> bool:
        return False  # Nothing forks, so the closing of a socket tells.

    def passed_socket(handle: int) -> socket.socket:
        return socket.fromshare(sys.stdin.buffer.read(_SHARED_SOCKET_SIZE))

    def send_stop_signal(process: ProcessGroup, line: socket.socket) -> None:
        line.sendall(b".")

    def raise_stop_signal() -> None:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(4 * SIGNAL_CHECK)  # Two that the main thread found together would count as one.

    def passed_pipe(handle: int) -> Any:
        from multiprocessing.connection import PipeConnection

        os.set_handle_inheritable(handle, False)
        return PipeConnection(handle)

    def handle_of(file: IO[bytes]) -> int:
        return msvcrt.get_osfhandle(file.fileno())

    def offer_stacks(handle: int) -> Callable[[float | None], None]:
        """No signal can ask for them, so a timer writes them just after they come to be wanted."""
        os.set_handle_inheritable(handle, False)
        descriptor = msvcrt.open_osfhandle(handle, os.O_APPEND | os.O_NOINHERIT)

        def expect(seconds: float | None) -> None:
            faulthandler.cancel_dump_traceback_later()
            if seconds and seconds + 1 < threading.TIMEOUT_MAX:
                os.ftruncate(descriptor, 0)
                faulthandler.dump_traceback_later(seconds + 0.1, file=descriptor)

        return expect

    def ask_for_stacks(process: ProcessGroup) -> None:
        pass

    def read_stacks(file: IO[bytes]) -> bytes:
        file.seek(0)
        return file.read(2**16)
