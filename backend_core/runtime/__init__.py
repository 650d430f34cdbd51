"""Loads optimized networks, and runs them."""
