"""A report that tells how far it is, and one that hangs and is stopped by its timeout."""

import time

from treadle import App, JobTimeout, current

app = App()


@app.job(timeout=60)  # A `def` with a timeout runs in a child process, which can be killed.
def build_report(months: int, hang: bool = False) -> str:
    job = current()
    for month in range(1, months + 1):
        job.log.info("added up", month=month)
        job.progress(month, months, f"month {month}")
        if hang and month == 3:
            time.sleep(3600)  # A database that never answers.
    return f"{months} months"


def main() -> None:
    with app.worker():
        healthy = build_report.enqueue(12)
        assert healthy.result(timeout=60) == "12 months"
        print("healthy:", healthy.status().progress)

        hung = build_report.using(timeout=2).enqueue(12, hang=True)
        try:
            hung.result(timeout=60)
        except JobTimeout as timeout:
            print("hung:", hung.status().progress, timeout.error.traceback, sep="\n")

    status = hung.status()
    assert status.error and "in build_report" in status.error.traceback
    assert status.progress and status.progress.completed == 3


if __name__ == "__main__":
    main()
