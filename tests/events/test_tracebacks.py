"""A stored traceback reads as Python's own, although the text of each stack is made only once."""

import traceback

import pytest

from treadle.model.failures import describe


def plain(text):
    raise OSError(text)


def caused(text):
    try:
        {}[text]
    except KeyError as error:
        raise ValueError(text) from error


def during(text):
    try:
        caused(text)
    finally:
        plain(text)


def suppressed(text):
    try:
        plain(text)
    except OSError:
        raise LookupError(text) from None


def caught(function, text):
    try:
        function(text)
    except Exception as error:
        return error


def grouped(text):
    group = ExceptionGroup(text, [caught(during, text), ValueError(text)])
    group.add_note(f"a note on {text}")
    raise group


def circular(text):
    one, other = caught(plain, text), caught(caused, text)
    one.__cause__, other.__cause__ = other, one
    raise one


def on_one_line(text):
    return int(text) if text == "first" else float(text)


@pytest.mark.parametrize(
    "function", [plain, caused, during, suppressed, grouped, circular, on_one_line, eval]
)
def test_a_traceback_is_the_one_that_python_prints(function):
    for text in ("first", "second one", "first"):
        error = caught(function, text)
        assert describe(error).traceback == "".join(traceback.format_exception(error))


def test_equal_functions_in_two_files_are_told_apart():
    for file in ("one.py", "other.py"):
        error = caught(eval(compile("lambda text: 1 / 0", file, "eval")), "")
        assert file in describe(error).traceback
