"""Failed jobs stay in the store: list them, mend the cause, and redrive them."""

from collections import Counter

from treadle import App

app = App()
rates = {"EUR": 1.0, "USD": 0.9}


@app.job
def convert(amount: float, currency: str) -> float:
    return round(amount * rates[currency], 2)


def main() -> None:
    handles = [convert.enqueue(100, currency) for currency in ("EUR", "GBP", "USD", "GBP")]
    with app.worker() as worker:
        worker.wait_idle(timeout=60)

        failed = app.jobs.list(state="failed", name=convert.name).items
        causes = Counter(str(job.error) for job in failed)
        print("failed:", dict(causes))
        assert causes == {"KeyError: 'GBP'": 2}

        rates["GBP"] = 1.2
        for job in failed:
            app.jobs.get(job.id).redrive()
        results = [handle.result(timeout=60) for handle in handles]

    assert results == [100, 120, 90, 120]
    print("after the redrive:", results)


if __name__ == "__main__":
    main()
