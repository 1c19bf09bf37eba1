"""Treadle under a storm of faults, and an audit of what became of every job."""
