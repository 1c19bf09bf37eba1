"""Events, the filters that select them, and their way to subscribers and logs."""
