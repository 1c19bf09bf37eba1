"""Failed jobs stay in the store: group them by error, mend the cause, and redrive them."""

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

        [group] = app.jobs.errors(name=convert.name)
        print(f"{group.count} failed, the latest with {group.latest.error}")
        assert (group.count, group.type) == (2, "KeyError")

        rates["GBP"] = 1.2
        app.jobs.redrive(name=convert.name, error=KeyError)
        results = [handle.result(timeout=60) for handle in handles]

    assert results == [100, 120, 90, 120]
    print("after the redrive:", results)


if __name__ == "__main__":
    main()
