"""Putting a script together with the library modules that it requires.

In Lua, `$NAME` stands for one of `stores.constants`, and is filled in here.
"""

import hashlib
import re
from functools import cache
from typing import NamedTuple

from treadle.stores.constants import constants
from treadle.stores.support import sources

_CONSTANTS = constants(1, lambda members: "{" + ", ".join(f"[{x}] = true" for x in members) + "}")

_KEY = r"(?m)^  (\w+) = .*, +--.*\n"
"""A line of the table in `library/keys.lua`."""

# Redis gives scripts no `require`. This one runs a module when it is first asked for, and keeps
# it in `loaded`.
_REQUIRE = """\
local modules, loaded = {}, {}
local function require(name)
  if not loaded[name] then loaded[name] = modules[name]() end
  return loaded[name]
end
"""


class Script(NamedTuple):
    name: str
    text: bytes
    sha: bytes
    writes: bool


@cache
def script(name: str, needs_room: bool = False, read_only: bool = False) -> Script:
    """With `needs_room`, the script loses its `allow-oom` flag.

    It keeps a `no-writes` flag only with `read_only`. Without that flag a replica refuses it, and
    so a primary that a failover has demoted gives no late answers.
    """
    flags, _, body = _folder("scripts")[name].partition("\n")
    writes = "no-writes" not in flags
    if needs_room:
        flags = flags.removesuffix(" flags=allow-oom")
    if not read_only:
        flags = flags.replace("no-writes", "allow-oom")
    modules = _needed_by(body)
    definitions = [f"function modules.{key}()\n{text}end\n" for key, text in modules.items()]
    text = "".join([flags, "\n", _REQUIRE, *definitions, body]).encode()
    sha = hashlib.sha1(text, usedforsecurity=False).hexdigest().encode()
    return Script(name, text, sha, writes)


def _needed_by(body: str) -> dict[str, str]:
    """The modules that a script requires, less the functions and keys that it never names.

    Redis runs a module anew in every call, and each of those would cost it an allocation or two.
    """
    library = _folder("library")
    while True:
        modules = _gather(body, library, {})
        named = set(
            re.findall(r"(?m)^function \w+\.\w+|\.(\w+)", "".join([body, *modules.values()]))
        )
        library = {name: _with_only(named, name, text) for name, text in modules.items()}
        if library == modules:
            return modules


def _with_only(named: set[str], module: str, text: str) -> str:
    exports = text.rpartition("return ")[2].strip()
    function = rf"(?m)^function {exports}\.(\w+)\(.*\n(?:(?: .*)?\n)+end\n"
    part = _KEY if module == "keys" else function
    return re.sub(part, lambda found: found[0] if found[1] in named else "", text)


def _gather(text: str, library: dict[str, str], modules: dict[str, str]) -> dict[str, str]:
    for name in re.findall(r"require\('(\w+)'\)", text):
        if name not in modules:
            modules[name] = library[name]
            _gather(modules[name], library, modules)
    return modules


@cache
def _folder(name: str) -> dict[str, str]:
    return {
        file: re.sub(r"\$([A-Z]\w*(?:\.\w+)?)", lambda blank: _CONSTANTS[blank[1]], text)
        for file, text in sources("treadle.stores.redis", name)
    }
