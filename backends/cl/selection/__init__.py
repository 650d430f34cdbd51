"""The registry of implementations, and the order in which they are tried."""
