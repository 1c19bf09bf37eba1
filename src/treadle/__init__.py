"""Treadle: typed, durable background jobs and workflows."""
