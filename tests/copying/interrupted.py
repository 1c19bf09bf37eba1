"""Copies a store, and is killed before one of its writes to the target."""

import sys

from tests.support.processes import kill
from treadle.admin.copying import copy_store
from treadle.stores import open_store


def main(from_url, from_namespace, to_url, to_namespace, moment):
    """`moment` is the name of a part, or `finish`, before whose first write it dies."""
    source, target = open_store(from_url, from_namespace), open_store(to_url, to_namespace)
    transfer = target.transfer()

    def before(what):
        if what == moment:
            kill()

    add, finish = transfer.add, transfer.finish
    transfer.add = lambda records: before(records[0].part) or add(records)
    transfer.finish = lambda counters: before("finish") or finish(counters)
    target.transfer = lambda: transfer
    copy_store(source, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
