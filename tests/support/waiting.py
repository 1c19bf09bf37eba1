import time


def eventually(condition, timeout=30):
    """Wait until `condition()` is true, and return what it gave."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.005)
    return value
