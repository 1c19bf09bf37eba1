"""What the tests, the benchmarks and the chaos run share."""
