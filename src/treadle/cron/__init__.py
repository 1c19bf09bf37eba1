"""Cron expressions, and the schedules that are made of them."""

from treadle.cron.expression import upcoming

__all__ = ["upcoming"]
