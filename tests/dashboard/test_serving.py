import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from treadle import UsageError
from treadle.dashboard import serve


@contextmanager
def served(options=""):
    code = (
        "import treadle, treadle.dashboard as d;"
        f"d.serve(treadle.App('memory://'), port=0, {options})"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as child:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", child.stderr.readline())[0]
            with httpx.Client(base_url=url, headers={"Origin": url}, timeout=30) as client:
                yield client
            child.send_signal(signal.SIGINT)
            assert (child.stderr.read(), child.wait()) == ("", 0)
        finally:
            child.kill()


def test_without_a_token_it_answers_only_to_loopback_names():
    with served("read_only=True") as client:
        for host in ("127.0.0.1:1", "localhost", "LOCALHOST:8321", "[::1]:8321"):
            assert client.get("/", headers={"host": host}).status_code == 200, host
        for host in ("other.example", "127.0.0.1.other.example", "localhost.other.example", "["):
            refused = client.get("/", headers={"host": host})
            assert refused.status_code == 400, host
            assert "start it with a token" in refused.text
        assert client.post("/queues/pause?name=default").text == "This dashboard is read-only."


def test_a_token_is_taken_as_a_password_or_as_a_bearer():
    with served("token=' s3:crét\\n'") as client:
        for wrong in (b"", b"Bearer", b"Bearer s3", b"Basic !", b"Basic \xff", b"Bearer \xff"):
            refused = client.get("/", headers={"authorization": wrong})
            assert refused.status_code == 401, wrong
            assert refused.headers["www-authenticate"].startswith("Basic")
        assert client.get("/", auth=("s3", "crét")).status_code == 401
        assert client.get("/", auth=("anyone", "s3:crét")).status_code == 200
        bearer = {"authorization": "Bearer s3:crét".encode(), "host": "ops.example"}
        assert client.get("/", headers=bearer).status_code == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0"}, "give it a token"),
        ({"host": "0", "token": " "}, "give it a token"),
        ({"host": "::"}, "give it a token"),
        ({"host": "a..b"}, "is not an address"),
        ({"port": 70_000}, "is not a port"),
    ],
)
def test_an_open_or_impossible_address_is_refused(memory_app, options, message):
    with pytest.raises(UsageError, match=message):
        serve(memory_app, **{"port": 0} | options)


def test_a_port_in_use_is_refused(memory_app):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"port {port} .*already in use.*choose another"):
            serve(memory_app, port=port)


def test_without_the_extra_the_import_gives_the_install_command():
    code = "import sys; sys.modules['uvicorn'] = None; import treadle.dashboard"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "The dashboard needs uvicorn. Install Treadle's 'dashboard' extra" in ran.stderr
