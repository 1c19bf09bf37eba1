import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support.processes import Process
from treadle import UsageError
from treadle.dashboard import serve


@contextmanager
def served(options=""):
    code = (
        "import treadle, treadle.dashboard as d;"
        f"d.serve(treadle.App('memory://'), port=0, {options})"
    )
    with Process([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as child:
        try:
            printed = child.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", printed)[0]
            with httpx.Client(base_url=url, headers={"Origin": url}, timeout=30) as client:
                yield client, printed
            child.send_signal(signal.SIGINT)
            assert (child.stderr.read(), child.wait()) == ("", 0)
        finally:
            child.kill()


def link_in(printed):
    return re.search(r"http://\S+", printed)[0]


def test_on_loopback_only_the_printed_link_lets_anyone_in():
    with served() as (client, printed), served() as (_, other):
        token, others = (link_in(line).partition("?token=")[2] for line in (printed, other))
        for path in ("/", "/jobs", "/?token=", "/?token=é", f"/?token={others}"):
            assert client.get(path).status_code == 401, path
        assert client.post("/queues/pause?name=default").status_code == 401
        assert client.get("/", auth=("anyone", token)).status_code == 200

        page = client.get(f"/jobs?token={token}&state=failed", follow_redirects=True)
        assert (page.status_code, page.url.raw_path) == (200, b"/jobs?state=failed")
        assert client.post("/queues/pause?name=default").status_code == 303
        name = f"treadle-{client.base_url.port}"
        session = client.cookies[name]
        assert token not in session
        client.cookies.clear()
        assert client.get("/", headers={"cookie": f"{name}={session[1:]}"}).status_code == 401
        doubled = client.get(link_in(printed).replace("/?", "//jobs?"))
        assert doubled.headers["location"] == "/jobs"


def test_without_a_token_it_answers_only_to_loopback_names():
    with served("read_only=True") as (client, printed):
        client.headers["cookie"] = client.get(link_in(printed)).headers["set-cookie"].split(";")[0]
        for host in ("127.0.0.1:1", "localhost", "LOCALHOST:8321", "[::1]:8321"):
            assert client.get("/", headers={"host": host}).status_code == 200, host
        for host in ("other.example", "127.0.0.1.other.example", "localhost.other.example", "["):
            refused = client.get("/", headers={"host": host})
            assert refused.status_code == 400, host
            assert "start it with a token" in refused.text
        assert client.post("/queues/pause?name=default").text == "This dashboard is read-only."


def test_a_token_is_taken_as_a_password_or_as_a_bearer():
    with served("token=' s3:crét\\n'") as (client, printed):
        assert "s3:cr" not in printed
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
        ({"root_path": "https://ops.example/jobs"}, "is not a path"),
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


def test_a_browser_that_opens_the_link_stays_signed_in(browser):
    with served() as (client, printed), browser.new_context() as context:
        page = context.new_page()
        assert page.goto(link_in(printed)).ok
        assert "token" not in page.url
        assert page.goto(str(client.base_url.join("/jobs"))).ok
        assert page.evaluate("fetch('/').then(reply => reply.status)") == 200
        assert page.evaluate("document.cookie") == ""


def test_behind_a_proxy_every_address_has_the_prefix_that_it_strips():
    with served("root_path=' ops/jobs/'") as (client, printed):
        assert client.get(link_in(printed)).headers["location"] == "/ops/jobs/"
        assert 'href="/ops/jobs/static/frame.css"' in client.get("/limits").text


def test_a_page_that_updates_itself_gets_no_password_box():
    with served() as (client, _):
        refused = client.get("/", headers={"x-requested-with": "fetch"})
    assert refused.status_code == 401
    assert "www-authenticate" not in refused.headers
