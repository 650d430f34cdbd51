"""Finds plugins, checks them against the hookspecs, and opens them for models."""
