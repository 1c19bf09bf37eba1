"""Pages of jobs in order of arrival, and searches in them."""

from bisect import bisect_left
from itertools import accumulate
from typing import Any

from treadle.model.queries import Candidate, Query, Scan, Scanned
from treadle.stores.contract import SCAN_BYTES
from treadle.stores.sqlite.statements import Session
from treadle.stores.support import position_of

_DOCUMENTS = ("payload", "plan", "options", "error")


def page(
    sql: Session, statement: str, query: Query, most: int, stop: int | None = None, **blanks: str
) -> Any:
    """Run a statement that begins with the fragment `page`."""
    start = position_of(query.cursor)
    if query.oldest_first:
        order, low, high = "ASC", start or 0, 2**62 if stop is None else stop + 1
    else:
        order, low, high = "DESC", (stop or 1) - 1, 2**62 if start is None else start
    return sql.filled(order=order, **blanks).json(
        statement, states=query.states, names=query.names, queues=query.queues,
        top_level=query.top_level, low=low, high=high, most=most,
    )  # fmt: skip


def scan_page(sql: Session, scan: Scan) -> Scanned:
    fields = [field for field in ("reason", "gates", *_DOCUMENTS) if field in scan.fields]
    lengths = [f"coalesce(octet_length({field}), 0)" for field in fields if field in _DOCUMENTS]
    limit = scan.query.limit
    seqs, sizes = page(sql, "weighed", scan.query, limit, scan.stop, bytes="+".join(lengths) or "0")
    most = min(limit, bisect_left(list(accumulate(sizes)), SCAN_BYTES) + 1)

    # Only the names of parameters go into the statement. The texts are bound to them.
    clues = [{f"clue_{n}_{m}": x for m, x in enumerate(clue)} for n, clue in enumerate(scan.clues)]
    tests = [" OR ".join(f"instr(text, :{name})" for name in clue) for clue in clues]
    found = sql.filled(
        fields=", ".join(fields if clues else ["''"]),
        documents=", ".join(field if field in fields else "NULL" for field in _DOCUMENTS),
        has_clues=" AND ".join(f"({test})" for test in tests) or "true",
    ).json(
        "candidates", seqs=seqs[:most], since=scan.since, until=scan.until,
        with_gates="gates" in fields,
        **{name: text for clue in clues for name, text in clue.items()},
    )  # fmt: skip
    return Scanned(list(map(Candidate._make, found)), seqs[most - 1] if len(seqs) >= most else None)
