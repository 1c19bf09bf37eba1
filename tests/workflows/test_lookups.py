"""A job that only looks things up in a shared table is spared a copy, and no other job is."""

import functools

import pytest

from treadle import each
from treadle.serialization.copying import lookup_copier
from treadle.workflows.lookups import only_looks_up

LOOKUPS = [
    "return 1",
    "return table[key]",
    "return table[str(key + 1)], table[f'{key}!'], table[key.name, -key]",
    "return table[key : key + 2], table[-1], table[1:3]",
    "return table[key % len(table)]",
    "return table.get(key, other) if key in table else key not in table",
    "table[key].append(1)",
]
OTHER_USES = [
    "table[key] = 1",
    "table[key] += 1",
    "table[key:] = []",
    "del table[key]",
    "table += [1]",
    "table |= other",
    "table.append(1)",
    "table.setdefault(key, 1)",
    "alias = table",
    "key = 1; alias = table; alias.clear()",
    "return table",
    "other(table)",
    "other(len, table)",
    "other(table, key)[key]",
    "other(key, table)",
    "other(table=table)",
    "(other if key else len)(table)",
    "(table if key else other).clear()",
    "(other if key else table).clear()",
    "other[table]",
    "table[table]",
    "table in other",
    "(table, key)[0].clear()",
    "[table][0].clear()",
    "(table + other)[0].clear()",
    "return lambda: table.clear()",
    "[table.pop() for _ in other]",
    "for row in table: row.clear()",
    "with table: pass",
    "locals()['table'].clear()",
]


def function_with(body, **names):
    exec(f"def function(table, key, other): {body}".replace(": ", ":\n ", 1), names)
    return names["function"]


@pytest.mark.parametrize("body", LOOKUPS + OTHER_USES)
def test_only_lookups_are_recognised(body):
    assert only_looks_up(function_with(body), "table") == (body in LOOKUPS)


def test_a_decorator_or_another_len_may_do_anything():
    @functools.wraps(function_with("return 1"))
    def swapped(key, table, other):
        key.clear()

    assert not only_looks_up(swapped, "table")
    assert not only_looks_up(function_with("len(table)", len=list.clear), "table")


def test_parts_are_copied_once_as_they_are_taken():
    rows, by_name = [[0], 1, [2]], {"a": [0], "b": 1}
    listed, named = lookup_copier(rows)(), lookup_copier(by_name)()
    listed[-1].append(3)
    named.get("a").append(1)

    assert (listed[1:], len(listed), [2, 3] in listed) == ([1, [2, 3]], 3, True)
    assert (named["a"], named["b"], named.get("c", 5), "c" in named) == ([0, 1], 1, 5, False)
    assert (rows, by_name) == ([[0], 1, [2]], {"a": [0], "b": 1})
    with pytest.raises(IndexError, match="list index"):
        listed[3]


@pytest.mark.stores("sqlite")
def test_an_item_that_changes_what_it_looked_up_changes_no_other(app):
    @app.job
    def spoil(n: int, rows: list[list[int]], names: dict[str, int]) -> list[int]:
        rows[0].append(n)
        return [*rows[0], names["a"]]

    @app.workflow
    def flow() -> list[list[int]]:
        return each(spoil, [1, 2, 3], rows=[[0]], names={"a": 7})

    assert flow.run() == [[0, n, 7] for n in (1, 2, 3)]
