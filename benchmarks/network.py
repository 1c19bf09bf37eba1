"""A loopback proxy that makes a server seem to be on another machine."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from urllib.parse import urlsplit

DELAY = 0.001
"""Seconds that every byte takes, each way."""


@contextmanager
def far_away(url):
    """Gives the URL through which the server at `url` is that far."""
    port = urlsplit(url).port

    def serve(client, *_):
        with socket.create_connection(("127.0.0.1", port)) as server:
            replies = threading.Thread(target=_relay, args=(server, client), daemon=True)
            replies.start()
            _relay(client, server)
            replies.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as proxy:
        proxy.daemon_threads = True
        proxy.socket.listen(socket.SOMAXCONN)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield url.replace(f":{port}", f":{proxy.server_address[1]}")
        finally:
            proxy.shutdown()


def _relay(source, target):
    """Reading goes on while earlier bytes wait, so only the delay grows and not the cost."""
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    under_way = SimpleQueue()
    sender = threading.Thread(target=_deliver, args=(under_way, target), daemon=True)
    sender.start()
    with suppress(OSError):
        while data := source.recv(2**20):
            under_way.put((time.monotonic() + DELAY, data))
    under_way.put(None)
    sender.join()


def _deliver(under_way, target):
    with suppress(OSError):
        for due, data in iter(under_way.get, None):
            time.sleep(max(0, due - time.monotonic()))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
