"""A section is a function that takes a `Venue` and yields a label, a unit and one measurement.

Its docstring is printed above its table.
"""

import statistics


def percentile(values, n):
    return statistics.quantiles(values, n=100, method="inclusive")[n - 1]
