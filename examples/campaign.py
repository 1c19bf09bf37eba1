"""A bulk send keeps to the mail provider's rate, and one urgent message overtakes it."""

from treadle import App, State, Throttle

app = App()
sent: list[str] = []


@app.job(throttle=Throttle(100, per=1, burst=10), priority="low")
async def send(to: str, subject: str) -> None:
    sent.append(subject)


def main() -> None:
    bulk = app.enqueue_many(send.bind(f"reader{n}@example.com", "Newsletter") for n in range(200))
    with app.worker() as worker:
        bulk[0].result(timeout=60)
        worker.pause()  # Only so that the count below is exact.
        started = len(bulk) - app.queue().stats()[State.QUEUED]
        urgent = send.using(priority="high").enqueue("reader0@example.com", "Reset your password")
        worker.resume()
        urgent.result(timeout=60)
        worker.wait_idle(timeout=60)

    place = sent.index("Reset your password")
    assert place == started
    assert len(sent) == 201
    print(f"The urgent message was enqueued last, and sent as number {place + 1} of {len(sent)}")


if __name__ == "__main__":
    main()
