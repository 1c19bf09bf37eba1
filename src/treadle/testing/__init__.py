"""Testing jobs, workflows and schedules on a virtual clock."""

from treadle.testing.harness import Harness

__all__ = ["Harness"]
