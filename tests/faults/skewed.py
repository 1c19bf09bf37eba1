"""`treadle` on a machine whose clock is off by the seconds given as the first argument."""

import datetime
import sys
import time

skew = int(sys.argv.pop(1))
true_ns = time.time_ns
time.time_ns = lambda: true_ns() + skew * 10**9
time.time = lambda: time.time_ns() / 10**9


class Skewed(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)


if __name__ == "__main__":
    from treadle.cli import main

    # Only Treadle's own modules get the subclass: pydantic knows the real one by identity.
    for name, module in list(sys.modules.items()):
        if name.startswith("treadle") and getattr(module, "datetime", None) is datetime.datetime:
            module.datetime = Skewed
    main()
