"""Telling from a function's bytecode that it only looks things up in a parameter.

Such a function cannot change the argument, nor hand it to code that could, so it needs no copy of
a large table. Whatever is not recognised here, in any version of Python, counts as another use.
"""

import dis
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any

_MARKS_OF_DECORATORS = frozenset({"__wrapped__", "__signature__"})
_SEES_LOCALS = frozenset({"locals", "vars", "eval", "exec", "f_locals", "breakpoint"})
_LOADS_LOCALS = frozenset({
    "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
})  # fmt: skip
_MAKES_KEYS = _LOADS_LOCALS | {
    "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD",
    "PUSH_NULL", "PRECALL", "CALL", "BINARY_OP", "BINARY_SUBSCR", "UNARY_NEGATIVE", "BUILD_TUPLE",
    "BUILD_SLICE", "BUILD_STRING", "FORMAT_VALUE", "FORMAT_SIMPLE",
}  # fmt: skip
"""Instructions that neither jump nor reorder the stack."""


@lru_cache(maxsize=512)
def only_looks_up(function: Callable[..., Any], name: str) -> bool:
    """Whether each use of the parameter is `x[key]`, `x.get(...)`, `key in x` or `len(x)`."""
    # A decorator's parameters may not be those of its signature.
    if type(function) is not FunctionType or vars(function).keys() & _MARKS_OF_DECORATORS:
        return False
    code = function.__code__
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if name not in named or name in code.co_cellvars or _SEES_LOCALS.intersection(code.co_names):
        return False
    instructions = list(dis.get_instructions(code))
    for at, use in enumerate(instructions):
        names = use.argval if isinstance(use.argval, tuple) else (use.argval,)
        if name not in names or not (use.opcode in dis.haslocal or "FAST" in use.opname):
            continue
        if use.opname not in _LOADS_LOCALS or names.count(name) > 1:
            return False
        is_measured = "len" not in function.__globals__ and _is_measured(instructions, at)
        if not (is_measured or _is_looked_into(instructions, at, names[::-1].index(name))):
            return False
    return True


def _is_measured(instructions: Sequence[dis.Instruction], at: int) -> bool:
    before, use, after = instructions[at - 1 : at + 2]
    follows_len = before.opname == "LOAD_GLOBAL" and before.argval == "len"
    is_alone = isinstance(use.argval, str) and after.arg == 1 and not use.is_jump_target
    return follows_len and is_alone and after.opname in ("PRECALL", "CALL")


def _is_looked_into(instructions: Sequence[dis.Instruction], at: int, above: int) -> bool:
    """Follow the value that was loaded `at`, with `above` others on top of it, to what takes it."""
    for instruction in instructions[at + 1 :]:
        match instruction.opname, above:
            case "CONTAINS_OP", 0:
                return True
            case "LOAD_ATTR" | "LOAD_METHOD", 0:
                return bool(instruction.argval == "get")
            case ("BINARY_SUBSCR", 1) | ("BINARY_SLICE", 2):
                return True
            case "BINARY_OP", 1:
                return instruction.argrepr == "[]"
            case opname, _ if opname not in _MAKES_KEYS:
                return False
        if (above := above + dis.stack_effect(instruction.opcode, instruction.arg)) < 1:
            return False
    return False
