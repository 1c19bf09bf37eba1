"""What an operator uses: searches and bulk actions, queues, limits, triggers, events, copies."""
