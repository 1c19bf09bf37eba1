"""Claiming jobs, running them, and keeping the store in order meanwhile."""
