"""Treadle beside other queues, and against its own targets. Run `python -m benchmarks -h`."""
