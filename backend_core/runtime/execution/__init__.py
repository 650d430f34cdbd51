"""Runs a plan in a working memory, and observes such runs."""
