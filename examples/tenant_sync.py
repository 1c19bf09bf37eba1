"""Syncing many tenants, two pages at a time each, from an API that sometimes answers 429."""

import json
import threading
from collections import Counter
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

from treadle import App, Concurrency, Snooze

app = App()


@app.job(concurrency=Concurrency(2, by="tenant"), retry=2)
def sync_page(port: int, tenant: str, page: int) -> list[str]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", f"/{tenant}/{page}")
        response = connection.getresponse()
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            # Being told to wait is no failure: it spends no attempt and frees the tenant's slot.
            raise Snooze(float(response.headers["Retry-After"]))
        return list(json.load(response))


class Api(BaseHTTPRequestHandler):
    """Turns each of the big tenant's requests away the first three times."""

    requests: ClassVar[Counter[str]] = Counter()

    def do_GET(self) -> None:
        self.requests[self.path] += 1
        busy = self.path.startswith("/big/") and self.requests[self.path] <= 3
        self.send_response(HTTPStatus.TOO_MANY_REQUESTS if busy else HTTPStatus.OK)
        self.send_header("Retry-After", "0.05")
        self.end_headers()
        self.wfile.write(json.dumps([self.path]).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    pages = [("big", page) for page in range(10)] + [("small", 0)]
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server, app.worker():
        threading.Thread(target=server.serve_forever, daemon=True).start()
        handles = app.enqueue_many(sync_page.bind(server.server_port, *page) for page in pages)
        records = [handle.result(timeout=60) for handle in handles]
        server.shutdown()

    assert records == [[f"/{tenant}/{page}"] for tenant, page in pages]
    assert {handle.status().attempts for handle in handles} == {1}
    assert Api.requests.total() == 41
    print(f"{len(pages)} pages in {Api.requests.total()} requests, each on its first attempt")


if __name__ == "__main__":
    main()
