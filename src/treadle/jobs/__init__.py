"""What a job is, how its values are stored, and how it is followed and administered."""
