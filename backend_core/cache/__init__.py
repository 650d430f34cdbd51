"""Keeps what backends compile: in the automatic disk cache, and in a model's saved programs."""
