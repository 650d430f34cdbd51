"""Divides a graph among backends: placement, partitions, and the edges between them."""
