"""Finding the servers that the tests start."""

import os
import shutil
import socket
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.support.waiting import eventually
from treadle.support.system import try_lock

TOOLS = Path(__file__).parents[2] / ".tools"


@cache
def find_binary(name, package):
    """The path of a program: an installed one, or else conda-forge's build of `package`.

    With neither, the test is skipped; in CI, where a skip would hide a gap, it fails.
    """
    if found := _installed(name) or _fetched(name, package):
        return found
    message = f"{name} is not installed; install the package {package}"
    return pytest.fail(message, pytrace=False) if os.environ.get("CI") else pytest.skip(message)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _installed(name):
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(
        name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *map(str, versions)])
    )


def _fetched(name, package):
    prefix = TOOLS / package
    installer = shutil.which("micromamba") or shutil.which("conda")
    if installer:
        TOOLS.mkdir(exist_ok=True)
        with (TOOLS / f"{package}.lock").open("w") as lock:
            # Test processes may get here together.
            eventually(lambda: try_lock(lock.fileno()), 600)
            if not (prefix / "bin" / name).exists():
                channel = ["--override-channels", "-c", "conda-forge"]
                subprocess.run([installer, "create", "-qy", "-p", prefix, *channel, package])
    return shutil.which(name, path=prefix / "bin")
