"""Holding the GIL, as a long call into C does, without using a core.

A function of a `PyDLL` keeps the GIL, and so does a loop that runs no bytecode.
"""

import ctypes
import os
import sys
from collections import deque
from functools import partial
from itertools import chain, repeat
from operator import call

_libc = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)


def sleeping(seconds):
    """A step for `holding`."""
    if sys.platform == "win32":
        return [partial(ctypes.PyDLL("kernel32").Sleep, round(seconds * 1000))]
    return [partial(_libc.poll, None, 0, round(seconds * 1000))]


def marking(file):
    """A step that adds a line to a file, so that a test can tell that the GIL is held."""
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    write = _libc._write if sys.platform == "win32" else _libc.write
    return [partial(write, descriptor, b"held\n", 5)]


def awaiting(file):
    """A step that ends once the file is there, and deletes it."""
    failures = iter(partial(_libc.remove, os.fsencode(file)), 0)
    return [partial(deque, zip(failures, map(call, repeat(*sleeping(0.01))), strict=False), 0)]


def holding(*steps):
    """Call the result to take the steps, with the GIL held from the first to the last."""
    return partial(deque, map(call, list(chain(*steps))), 0)
