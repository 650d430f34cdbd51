"""The layer types, by family."""
