"""Retries for a call that must succeed in this process, with no store."""
