"""Finds the fastest way to run each problem on a device, and remembers it."""

LEVELS = ("none", "rapid", "normal", "exhaustive")
