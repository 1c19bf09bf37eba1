"""What users hold: the app, its jobs and its workflows."""
