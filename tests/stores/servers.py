"""What the tests of PostgreSQL's and Redis's servers share."""

import select
import socket
import traceback
from contextlib import suppress

from tests.stores.kit import job
from treadle.model.ids import new_id


class Proxy:
    """Loses the next reply that holds `doomed`. It then hangs up, or if `silent`, says no more."""

    def __init__(self, port):
        self.port, self.doomed, self.silent, self.deaf = port, None, False, False

    def __call__(self, client, *_):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as upstream:
            muted = False
            while data := (ready := select.select([client, upstream], [], [])[0][0]).recv(2**16):
                if ready is client:
                    upstream.sendall(data)
                elif self.doomed and self.doomed in data:
                    self.doomed, muted = None, True
                    if not self.silent:
                        return
                elif not (muted or self.deaf):
                    client.sendall(data)


def told_in_full(raised):
    return "".join(traceback.format_exception(raised.value))


def hears(store, heard):
    heard.clear()
    store.enqueue([job(new_id())])
    return heard.wait(0.05)
