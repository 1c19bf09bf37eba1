"""Give the time of day the 15.6 ms ticks that it has on Windows. Wine gives them only to
`time.monotonic`. `.ci/wine` installs this as `sitecustomize`."""

import time

_TICK = 15_625_000
_exact = time.time_ns

time.time_ns = lambda: _exact() // _TICK * _TICK
time.time = lambda: time.time_ns() / 1e9
