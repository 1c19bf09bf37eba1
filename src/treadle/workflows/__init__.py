"""Runs: laying out a graph, preparing its steps, gathering its result, and drawing it."""
