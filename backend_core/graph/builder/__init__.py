"""`Network`, with which a graph is built one layer at a time."""
