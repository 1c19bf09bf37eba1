"""Lists the jobs of a store in one way, and prints the peak memory of this process in MB."""

import contextlib
import os
import re
import sys
from pathlib import Path

from treadle import App

way, url, count = sys.argv[1:]
app = App(url)


def read_every_job():
    assert len({job.arguments["order"]["id"] for job in app.jobs.list()}) == int(count)


def search():
    assert len(app.jobs.list(text="bobbin")) == int(count)
    assert len(app.jobs.list(arguments={"order.id": 0})) == 1


def run_commands():
    from treadle import cli

    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        for flags in ([], ["--json"]):
            assert not cli.main(["jobs", "list", "--url", url, *flags])


def load_pages():
    import httpx

    from tests.dashboard.hosting import hosted
    from treadle.dashboard import create_dashboard

    with hosted(create_dashboard(app, authorize=lambda _: True), lifespan="off") as address:
        for page in ("/", "/jobs", "/jobs?text=bobbin", "/names", "/failures", "/limits"):
            httpx.get(address + page, timeout=600, trust_env=False).raise_for_status()


globals()[way]()
print(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6)
