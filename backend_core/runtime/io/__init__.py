"""A run's inputs and outputs: checking them, and binding them to the caller's memory."""
