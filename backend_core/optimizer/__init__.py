"""The optimizer: rewrites a network, and divides it into partitions for the backends."""
