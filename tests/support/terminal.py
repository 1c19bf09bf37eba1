"""A real terminal as a command's standard input and error: a pty, or one of Windows' consoles."""

import json
import os
import threading
from contextlib import suppress
from subprocess import PIPE

from tests.support.processes import ON_WINDOWS


class Pty:
    def __init__(self, processes, *arguments):
        self._ours, theirs = os.openpty()
        processes.environment["TERM"] = "xterm"
        self.process = processes.treadle(*arguments, stdin=theirs, stdout=PIPE, stderr=theirs)
        os.close(theirs)
        self._written = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def screen(self):
        if self.process.poll() is not None:
            self._reader.join(60)
        return self._written.decode(errors="replace")

    def type(self, text):
        os.write(self._ours, text.encode())

    def close(self):
        os.close(self._ours)

    def _read(self):
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while more := os.read(self._ours, 4096):
                self._written.extend(more)


# It owns the console. For each line of input it types that text, and prints the screen.
OWNER = r"""
import ctypes, json, msvcrt, os, signal, struct, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
kernel, count = ctypes.WinDLL("kernel32"), ctypes.pointer(ctypes.c_ulong())
keys, screen = (msvcrt.get_osfhandle(os.open(x, os.O_RDWR)) for x in ("CONIN$", "CONOUT$"))
for line in sys.stdin:
    for key in json.loads(line).replace("\n", "\r").encode():
        pressed = struct.pack("HiHHHHI", 1, True, 1, key if key == 13 else 0, 0, key, 0)
        assert kernel.WriteConsoleInputW(keys, pressed, 1, count)
    text = ctypes.create_unicode_buffer(8000)
    assert kernel.ReadConsoleOutputCharacterW(screen, text, len(text) - 1, 0, count)
    print(json.dumps(text.value), flush=True)
"""
ATTACHED = """
import ctypes, os, runpy, signal, sys
kernel = ctypes.WinDLL("kernel32")
assert kernel.FreeConsole() and kernel.AttachConsole(int(sys.argv.pop(1)))
os.dup2(os.open("CONIN$", os.O_RDWR), 0)
os.dup2(os.open("CONOUT$", os.O_RDWR), 2)
sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)
sys.stderr = sys.__stderr__ = open(2, "w", 1, encoding="utf-8", closefd=False)
runpy.run_module("treadle", run_name="__main__")
"""


class Console:
    def __init__(self, processes, *arguments):
        self._owner = processes.python("-c", OWNER, stdin=PIPE, stdout=PIPE)
        self.screen()
        self.process = processes.python("-c", ATTACHED, self._owner.pid, *arguments, stdout=PIPE)

    def screen(self):
        return self.type("")

    def type(self, text):
        print(json.dumps(text), file=self._owner.stdin, flush=True)
        return json.loads(self._owner.stdout.readline())

    def close(self):
        self._owner.kill()


Terminal = Console if ON_WINDOWS else Pty
