"""Nothing that only POSIX has is needed to import Treadle. `make wine` tries the rest."""

import subprocess
import sys

from tests.support.processes import ROOT

# Only the one module that knows the system sees these. Libraries have their own branches.
WITHOUT_POSIX = """
import builtins, sys, types

MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
NAMES = {
    "os": "fork getpgid getuid geteuid killpg mkfifo pread register_at_fork setsid sysconf uname",
    "signal": "SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGQUIT SIGSTOP SIGUSR1 SIGUSR2 alarm",
    "select": "epoll poll",
    "socket": "AF_UNIX MSG_DONTWAIT recv_fds send_fds",
}
usual = builtins.__import__

def as_on_windows(name, globals=None, locals=None, fromlist=(), level=0):
    importer = (globals or {}).get("__name__", "")
    module = usual(name, globals, locals, fromlist, level)
    if not importer.startswith("treadle") or importer == "treadle.support.system":
        return module
    if name in MODULES:
        raise ModuleNotFoundError(f"{importer} imports {name}")
    if name in NAMES:
        lacking = NAMES[name].split()
        return types.SimpleNamespace(**{k: v for k, v in vars(module).items() if k not in lacking})
    return module

builtins.__import__ = as_on_windows
exec(sys.argv[1], {"__name__": "treadle.probe"})
"""
IMPORT_ALL = """
import django.conf, importlib, pathlib, treadle
django.conf.settings.configure()
package = pathlib.Path(treadle.__file__).parent
for file in package.rglob("*.py"):
    if file.stem != "__main__":
        parts = file.relative_to(package.parent).with_suffix("").parts
        importlib.import_module(".".join(parts).removesuffix(".__init__"))
"""


def errors_without_posix(code):
    command = [sys.executable, "-c", WITHOUT_POSIX, code]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr


def test_every_module_imports_without_posix():
    assert errors_without_posix(IMPORT_ALL) == ""
    assert "imports fcntl" in errors_without_posix("import fcntl")
    assert "register_at_fork" in errors_without_posix("import os; os.register_at_fork")
